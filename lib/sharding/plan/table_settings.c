/* Reads and writes the settings that a task gives to its tables, and applies them to a table. */
#include "sharding/plan/task.h"

#include "core/json_writer.h"
#include "sharding/plan/spelling.h"

const char *const as_precision_names[] = {"fp32", "fp16", "bf16", "fp8", "int8", "mx4", NULL};
static const double precision_bytes[] = {4, 2, 2, 1, 1, 0.5 + 1.0 / 32};

static const char *const precision_keys[AS_QCOMMS] = {"forward_precision", "backward_precision",
                                                      "reduce_scatter_forward_precision",
                                                      "reduce_scatter_backward_precision"};

struct as_table_settings as_table_settings_unset(void)
{
    return (struct as_table_settings){.dtype = AS_UNSET,
                                      .pooling = AS_UNSET,
                                      .optimizer = AS_UNSET,
                                      .weighted = AS_UNSET,
                                      .precisions = {AS_UNSET, AS_UNSET, AS_UNSET, AS_UNSET}};
}

static bool read_choice(const cJSON *object, const char *key, const char *const *choices, int *out,
                        struct as_error *err)
{
    const char *text = NULL;
    return as_json_string(object, key, &text, err) &&
           (!text || as_parse_spelling(text, key, choices, out, err));
}

bool as_table_settings_read(const cJSON *object, struct as_table_settings *settings,
                            struct as_error *err)
{
    bool weighted = false;
    if (!as_json_bool(object, "weighted", &weighted, err))
        return false;
    if (as_json_get(object, "weighted"))
        settings->weighted = weighted;
    for (int q = 0; q < AS_QCOMMS; q++)
        if (!read_choice(object, precision_keys[q], as_precision_names, &settings->precisions[q],
                         err))
            return false;
    return read_choice(object, "dtype", as_table_dtype_names, &settings->dtype, err) &&
           read_choice(object, "pooling", as_pooling_names, &settings->pooling, err) &&
           read_choice(object, "optimizer", as_optimizer_names, &settings->optimizer, err);
}

void as_table_settings_emit(struct as_table_settings settings, struct as_strbuf *out)
{
    if (settings.dtype != AS_UNSET)
        as_json_put_string(out, "dtype", as_table_dtype_names[settings.dtype]);
    if (settings.pooling != AS_UNSET)
        as_json_put_string(out, "pooling", as_pooling_names[settings.pooling]);
    if (settings.weighted != AS_UNSET)
        as_json_put_bool(out, "weighted", settings.weighted);
    if (settings.optimizer != AS_UNSET)
        as_json_put_string(out, "optimizer", as_optimizer_names[settings.optimizer]);
    for (int q = 0; q < AS_QCOMMS; q++)
        if (settings.precisions[q] != AS_UNSET)
            as_json_put_string(out, precision_keys[q], as_precision_names[settings.precisions[q]]);
}

/* A reduce-scatter adds values on the way, so TorchRec gives it at least 16 bits by default. */
static void apply_precisions(const int precisions[AS_QCOMMS], struct as_table *table)
{
    for (int q = 0; q < AS_QCOMMS; q++) {
        const int all_to_all = precisions[q % AS_QCOMM_REDUCE_SCATTER_FORWARD];
        const int half =
            q == AS_QCOMM_REDUCE_SCATTER_FORWARD ? AS_PRECISION_FP16 : AS_PRECISION_BF16;
        const int precision = precisions[q] != AS_UNSET        ? precisions[q]
                              : all_to_all > AS_PRECISION_BF16 ? half
                                                               : all_to_all;
        if (precision != AS_UNSET) {
            table->precisions[q] = (enum as_precision)precision;
            table->qcomm_bytes[q] = precision_bytes[precision];
        }
    }
}

void as_table_settings_apply(struct as_table_settings settings, struct as_table *table)
{
    const bool is_quantized = settings.dtype >= AS_INT8;
    table->dtype =
        settings.dtype == AS_UNSET || is_quantized ? AS_FP16 : (enum as_dtype)settings.dtype;
    table->quantized_bits = is_quantized ? 8 >> (settings.dtype - AS_INT8) : 0;
    table->pooling = settings.pooling == AS_UNSET ? AS_SUM : (enum as_pooling)settings.pooling;
    table->has_optimizer = settings.optimizer != AS_UNSET;
    table->optimizer = table->has_optimizer ? (unsigned)settings.optimizer : AS_SGD;
    table->weighted = settings.weighted == true;
    apply_precisions(settings.precisions, table);
}
