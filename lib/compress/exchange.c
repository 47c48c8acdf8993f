#include "compress/compress.h"

#include "core/alloc.h"

#include <stdlib.h>

void as_compressed_exchange_free(struct as_compressed_exchange *swap)
{
    for (int r = 0; swap->messages && r < as_comm_place(swap->comm)->ranks; r++)
        as_text_free(&swap->messages[r]);
    free(swap->messages);
    free(swap->unread);
    as_reducer_free(&swap->reducer);
}

/* All ranks kept the same positions, so only the values travel, and they are added on the way. */
static bool add_up(struct as_compressed_exchange *swap, const struct as_gradient *gradient, float scale,
                   struct as_reduction_stats *reduction, struct as_error *err)
{
    const size_t bytes = reduction->kept * sizeof(float);
    struct as_matrix values;
    reduction->size = (struct as_message_size){bytes, .value_bytes = bytes};
    return as_reducer_stage_values(&swap->reducer, &values, err) &&
           as_comm_all_reduce(swap->comm,
                              (struct as_span){values.data, (size_t)values.cols, AS_FP32}, err) &&
           as_reducer_scatter_values(&swap->reducer, gradient,
                                  scale / (float)as_comm_place(swap->comm)->ranks, err);
}

bool as_compressed_exchange_run(struct as_compressed_exchange *swap, const struct as_gradient *gradients, size_t count,
                       struct as_gradient_scales scales, int64_t step, struct as_reduction_stats *reductions,
                       struct as_error *err)
{
    const struct as_place *place = as_comm_place(swap->comm);
    const enum as_communicator communicator = swap->reducer.grace->communicator;
    if (!swap->unread &&
        !(AS_NEW(swap->messages, place->ranks, err) && AS_NEW(swap->unread, place->ranks, err)))
        return false;
    struct as_text *own = &swap->messages[place->rank];
    for (size_t i = 0; i < count; i++) {
        if (i == 0 || communicator == AS_ALLREDUCE)
            as_text_cut(own, 0);
        if (!as_reducer_encode(&swap->reducer, &gradients[i], scales.before, step, own,
                               &reductions[i], err) ||
            (communicator == AS_ALLREDUCE &&
             !add_up(swap, &gradients[i], scales.after, &reductions[i], err)))
            return false;
    }
    if (communicator == AS_ALLREDUCE)
        return true;

    if (!as_comm_share(swap->comm, swap->messages, communicator == AS_BROADCAST, err))
        return false;
    for (int r = 0; r < place->ranks; r++)
        swap->unread[r] = (struct as_byte_view){swap->messages[r].data, swap->messages[r].length};
    for (size_t i = 0; i < count; i++)
        if (!as_reducer_average(&swap->reducer, &gradients[i], scales.after, swap->unread,
                                place->ranks, &reductions[i], err))
            return false;
    return true;
}
