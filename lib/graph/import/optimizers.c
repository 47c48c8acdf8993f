/* Expands the table of optimizers. */
#include "graph/import/optimizers.h"

#define NAME(enumerator, name, slots) name,
const char *const as_graph_optimizer_names[] = {AS_GRAPH_OPTIMIZERS(NAME) NULL};

#define SLOTS(enumerator, name, slots) slots,
static const int64_t slots_of[] = {AS_GRAPH_OPTIMIZERS(SLOTS)};

int64_t as_graph_optimizer_slots(enum as_graph_optimizer optimizer)
{
    return slots_of[optimizer];
}
