/* Pooled outputs on their way home, and their gradients on the way back. The rows of `pooled` that
 * one rank is home to lie together, so they travel as they are. */
#include "sharding/alltoall/alltoall.h"

/* Sets the parcels at the owner's end and at home. Our own samples never leave `pooled`. */
static void address(const struct as_alltoall *x, const float *pooled, struct as_parcel *at_owner,
                    struct as_parcel *at_home)
{
    const struct as_alltoall_peer *self = &x->peers[x->rank];
    for (int r = 0; r < x->plan->ndevices; r++) {
        const struct as_alltoall_peer *peer = &x->peers[r];
        const int64_t theirs = peer == self ? 0 : as_range_size(peer->samples),
                      ours = peer == self ? 0 : as_range_size(self->samples);
        at_owner[r] = (struct as_parcel){(float *)pooled + peer->samples.first * self->width,
                                         (size_t)(theirs * self->width)};
        at_home[r] = (struct as_parcel){peer->values, (size_t)(ours * peer->width)};
    }
}

/* From where a route's values for our samples arrive, to their place at home. */
static struct as_move homeward(const struct as_alltoall *x, const struct as_alltoall_route *route,
                               const float *pooled, struct as_matrix home)
{
    const struct as_alltoall_peer *self = &x->peers[x->rank], *owner = &x->peers[route->shard->device];
    const struct as_range cols = route->shard->cols;
    const float *rows = owner == self ? pooled + self->samples.first * self->width : owner->values;
    const struct as_matrix arrived = as_matrix_at(rows, AS_FP32, home.rows, owner->width);
    return (struct as_move){
        as_matrix_part(home, 0, x->features[route->feature].column + cols.first, home.rows,
                       as_range_size(cols)),
        as_matrix_part(arrived, 0, route->column, home.rows, as_range_size(cols)),
        route->shares,
        .adds = route->round > 0,
    };
}

bool as_alltoall_pooled(struct as_alltoall *x, const float *pooled, struct as_matrix home,
                         struct as_error *err)
{
    if (x->nroutes == 0)
        return true;
    address(x, pooled, x->sent, x->received);
    if (!as_comm_all_to_all(x->comm, x->sent, x->received, err))
        return false;
    for (size_t first = 0, end = 0; first < x->nroutes; first = end) {
        for (; end < x->nroutes && x->by_round[end]->round == x->by_round[first]->round; end++)
            x->moves[end] = homeward(x, x->by_round[end], pooled, home);
        x->dense->ops->move(x->dense, x->moves + first, end - first);
    }
    return true;
}

bool as_alltoall_gradients(struct as_alltoall *x, struct as_matrix home, float *pooled,
                           struct as_error *err)
{
    if (x->nroutes == 0)
        return true;
    for (size_t i = 0; i < x->nroutes; i++) {
        const struct as_move there = homeward(x, &x->routes[i], pooled, home);
        x->moves[i] = (struct as_move){there.from, there.to, there.factors};
    }
    x->dense->ops->move(x->dense, x->moves, x->nroutes);
    address(x, pooled, x->received, x->sent);
    return as_comm_all_to_all(x->comm, x->sent, x->received, err);
}
