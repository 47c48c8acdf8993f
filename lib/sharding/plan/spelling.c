/* Reduces a Python name to its last part, and looks that up among the choices and their aliases. */
#include "sharding/plan/spelling.h"

#include "core/names.h"
#include "formats/csv_cells.h"

#include <ctype.h>
#include <string.h>

/* clang-format off */
/* What may stand before the first dot. */
static const char *const prefixes[] = {
    "torch", "torchrec", "fbgemm_gpu", "optim", "trec_optim", "numpy", "np", "DataType",
    "SparseType", "CommType", "PoolingType", "PoolingMode", "OptimType", "EmbOptimType",
    "ShardingType", "EmbeddingComputeKernel", NULL};

/* Our name, and then those that differ from it by more than letter case and punctuation. */
static const char *const aliases[][5] = {
    {"fp16", "float16", "half"}, {"fp32", "float32", "float"}, {"bf16", "bfloat16"},
    {"fp8", "float8_e4m3fn"}, {"int8", "qint8", "quint8", "uint8"}, {"int4", "quint4x2"},
    {"int2", "quint2x4"},
    {"sum", "0"}, {"mean", "1", "avg", "average"}, {"none", "2"}, /* PoolingMode is an IntEnum */
    {"sgd", "exact_sgd"}, {"adagrad", "exact_adagrad"}, {"lars_sgd", "lars"},
    {"rowwise_adagrad", "exact_rowwise_adagrad"},
    {"fused", "quant"}, {"fused_uvm", "quant_uvm"}, {"fused_uvm_caching", "quant_uvm_caching"}};
/* clang-format on */

/* Removes what repr puts around a class or a member of an enum, and then a known prefix. */
static const char *last_part(char *text)
{
    if (*text == '<') {
        text += strncmp(text, "<class '", 8) == 0 ? 8 : 1;
        text[strcspn(text, ":'>")] = '\0';
    }
    char *first_dot = strchr(text, '.'), *last_dot = strrchr(text, '.');
    if (!first_dot)
        return text;
    *first_dot = '\0';
    return as_column_name_in(text, prefixes) ? last_dot + 1 : "";
}

static bool is_alias(const char *name, const char *choice)
{
    for (size_t a = 0; a < AS_COUNT(aliases); a++)
        if (strcmp(aliases[a][0], choice) == 0)
            return as_column_name_in(name, aliases[a]);
    return false;
}

bool as_parse_spelling(const char *text, const char *what, const char *const *choices, int *index,
                       struct as_error *err)
{
    char copy[128];
    const bool fits = snprintf(copy, sizeof copy, "%s", text) < (int)sizeof copy;
    const char *name = fits ? last_part(copy) : "";
    /* Only a pooling mode may be a number, although "none" is an optimizer too. */
    const bool may_match = isalpha((unsigned char)*name) ||
                           (isdigit((unsigned char)*name) && strcmp(choices[0], "sum") == 0);
    for (int i = 0; may_match && choices[i]; i++)
        if (as_column_name_equal(name, choices[i]) || is_alias(name, choices[i]))
            text = choices[i];
    return as_parse_choice(text, what, choices, index, err);
}
