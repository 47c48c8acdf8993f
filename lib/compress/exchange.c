/* Exchanges compressed gradients over a communicator, by all-reduce, all-gather or broadcast. */
#include "compress/compress.h"

#include "core/alloc.h"

#include <stdlib.h>

void as_compressed_exchange_free(struct as_compressed_exchange *exchange)
{
    for (int r = 0; exchange->messages && r < as_comm_rank_info(exchange->comm)->ranks; r++)
        as_strbuf_free(&exchange->messages[r]);
    free(exchange->messages);
    free(exchange->unread);
    as_reducer_free(&exchange->reducer);
}

/* All ranks kept the same indices, so only the values are sent, and the all-reduce sums them. */
static bool all_reduce_values(struct as_compressed_exchange *exchange,
                              const struct as_gradient *gradient, float scale,
                              struct as_reduction_stats *stats, struct as_error *err)
{
    const size_t bytes = stats->kept * sizeof(float);
    struct as_matrix values;
    stats->size = (struct as_message_size){.bytes = bytes, .value_bytes = bytes};
    if (!as_reducer_stage_values(&exchange->reducer, &values, err))
        return false;
    const struct as_span span = {
        .data = values.data, .count = (size_t)values.cols, .dtype = AS_FP32};
    return as_comm_all_reduce(exchange->comm, span, err) &&
           as_reducer_scatter_values(&exchange->reducer, gradient,
                                     scale / (float)as_comm_rank_info(exchange->comm)->ranks, err);
}

bool as_compressed_exchange_run(struct as_compressed_exchange *exchange,
                                const struct as_gradient *gradients, size_t count,
                                struct as_gradient_scales scales, int64_t step,
                                struct as_reduction_stats *stats, struct as_error *err)
{
    const struct as_rank_info *rank_info = as_comm_rank_info(exchange->comm);
    const enum as_communicator communicator = exchange->reducer.grace->communicator;
    if (!exchange->unread && !(AS_NEW(exchange->messages, rank_info->ranks, err) &&
                               AS_NEW(exchange->unread, rank_info->ranks, err)))
        return false;
    struct as_strbuf *own = &exchange->messages[rank_info->rank];
    for (size_t i = 0; i < count; i++) {
        if (i == 0 || communicator == AS_ALLREDUCE)
            as_strbuf_truncate(own, 0);
        if (!as_reducer_encode(&exchange->reducer, &gradients[i], scales.before, step, own,
                               &stats[i], err))
            return false;
        if (communicator == AS_ALLREDUCE &&
            !all_reduce_values(exchange, &gradients[i], scales.after, &stats[i], err))
            return false;
    }
    if (communicator == AS_ALLREDUCE)
        return true;

    if (!as_comm_all_gather_texts(exchange->comm, exchange->messages, communicator == AS_BROADCAST,
                                  err))
        return false;
    for (int r = 0; r < rank_info->ranks; r++)
        exchange->unread[r] = (struct as_byte_view){.bytes = exchange->messages[r].data,
                                                    .length = exchange->messages[r].length};
    for (size_t i = 0; i < count; i++)
        if (!as_reducer_average(&exchange->reducer, &gradients[i], scales.after, exchange->unread,
                                rank_info->ranks, &stats[i], err))
            return false;
    return true;
}
