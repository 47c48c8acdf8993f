#include "graph/import/updates.h"

#define NAME(enumerator, name, slots) name,
const char *const as_update_names[] = {AS_UPDATE_TABLE(NAME) NULL};

#define SLOTS(enumerator, name, slots) slots,
static const int64_t slots_of[] = {AS_UPDATE_TABLE(SLOTS)};

int64_t as_update_slots(enum as_update update)
{
    return slots_of[update];
}
