/* The all-to-alls of the pooled embeddings and of their gradients. The rows of `pooled` that
 * belong to one rank's local batch are contiguous, so they are sent without packing. */
#include "sharding/alltoall/alltoall.h"

/* Describes the messages on the shard owner's side and on the local batch's side. This rank's
 * own samples stay in `pooled`. */
static void describe_messages(const struct as_alltoall *x, const float *pooled,
                              struct as_peer_buffer *owner_side, struct as_peer_buffer *local_side)
{
    const struct as_alltoall_peer *self = &x->peers[x->rank];
    for (int r = 0; r < x->plan->ndevices; r++) {
        const struct as_alltoall_peer *peer = &x->peers[r];
        const int64_t theirs = peer == self ? 0 : as_range_size(peer->samples),
                      ours = peer == self ? 0 : as_range_size(self->samples);
        owner_side[r] =
            (struct as_peer_buffer){.data = (float *)pooled + peer->samples.first * self->width,
                                    .words = (size_t)(theirs * self->width)};
        local_side[r] =
            (struct as_peer_buffer){.data = peer->values, .words = (size_t)(ours * peer->width)};
    }
}

/* The copy from a route's received embeddings to their columns of the local output. */
static struct as_matrix_copy output_copy(const struct as_alltoall *x,
                                         const struct as_alltoall_route *route, const float *pooled,
                                         struct as_matrix local)
{
    const struct as_alltoall_peer *self = &x->peers[x->rank],
                                  *owner = &x->peers[route->shard->device];
    const struct as_range cols = route->shard->cols;
    const float *rows = owner == self ? pooled + self->samples.first * self->width : owner->values;
    const struct as_matrix received = as_matrix_at(rows, AS_FP32, local.rows, owner->width);
    return (struct as_matrix_copy){
        .to = as_submatrix(local, 0, x->features[route->feature].column + cols.first, local.rows,
                           as_range_size(cols)),
        .from = as_submatrix(received, 0, route->column, local.rows, as_range_size(cols)),
        .row_scales = route->mean_scales,
        .accumulate = route->round > 0,
    };
}

bool as_alltoall_pooled(struct as_alltoall *x, const float *pooled, struct as_matrix local,
                        struct as_error *err)
{
    if (x->nroutes == 0)
        return true;
    describe_messages(x, pooled, x->sent, x->received);
    if (!as_comm_all_to_all(x->comm, x->sent, x->received, err))
        return false;
    for (size_t first = 0, end = 0; first < x->nroutes; first = end) {
        for (; end < x->nroutes && x->by_round[end]->round == x->by_round[first]->round; end++)
            x->moves[end] = output_copy(x, x->by_round[end], pooled, local);
        x->dense->ops->copy(x->dense, x->moves + first, end - first);
    }
    return true;
}

bool as_alltoall_gradients(struct as_alltoall *x, struct as_matrix local, float *pooled,
                           struct as_error *err)
{
    if (x->nroutes == 0)
        return true;
    for (size_t i = 0; i < x->nroutes; i++) {
        const struct as_matrix_copy forward = output_copy(x, &x->routes[i], pooled, local);
        x->moves[i] = (struct as_matrix_copy){
            .to = forward.from, .from = forward.to, .row_scales = forward.row_scales};
    }
    x->dense->ops->copy(x->dense, x->moves, x->nroutes);
    describe_messages(x, pooled, x->received, x->sent);
    return as_comm_all_to_all(x->comm, x->sent, x->received, err);
}
