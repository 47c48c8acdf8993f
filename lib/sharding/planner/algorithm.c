/* The registry of sharding algorithms. */
#include "sharding/planner/algorithm.h"

#include "core/names.h"

/* clang-format off */
#define EACH_ALGORITHM(X) \
    X(random) \
    X(dim_greedy) \
    X(size_greedy) \
    X(lookup_greedy) \
    X(size_lookup_greedy) \
    X(autoshard) \
    X(neuroshard) \
    X(search) \
    /* in the order of --help */
/* clang-format on */

#define DECLARE(name) extern const struct as_algorithm as_algorithm_##name;
#define LIST(name) &as_algorithm_##name,
EACH_ALGORITHM(DECLARE)
const struct as_algorithm *const as_algorithms[] = {EACH_ALGORITHM(LIST) NULL};

const struct as_algorithm *as_algorithm_find(const char *name, struct as_error *err)
{
    const char *names[AS_COUNT(as_algorithms)] = {0};
    int found;
    for (size_t i = 0; as_algorithms[i]; i++)
        names[i] = as_algorithms[i]->name;
    return as_parse_choice(name, "--alg", names, &found, err) ? as_algorithms[found] : NULL;
}

void as_algorithm_list(struct as_strbuf *help)
{
    for (size_t i = 0; as_algorithms[i]; i++)
        as_strbuf_printf(help, "%s%s (%s)", i ? ", " : "", as_algorithms[i]->name,
                         as_algorithms[i]->summary);
}
