// The forward pass: a team of lanes pools one bag.
#include "kernels/cuda/subwarp.cuh"

namespace as
{
namespace
{

template <typename T, unsigned V>
struct Pool {
    __device__ static void run(const Table &table, const Place<Lookup> &place, int *faulted)
    {
        const as_bag_lookup lookup = place.owner;
        const Team team(place, table.lanes);
        const uint32_t dim = table.dim, rows = static_cast<uint32_t>(table.rows);
        const T *weights = static_cast<const T *>(table.weights);
        bool sound = true;

        for (uint32_t sample = team.first; sample < lookup.samples; sample += team.step) {
            const uint32_t first = __ldg(lookup.offsets + sample);
            const uint32_t end = __ldg(lookup.offsets + sample + 1);
            if (!is_sound(lookup, sample, first, end)) {
                sound = false;
                continue;
            }
            for (uint32_t column = team.lane * V; column < dim; column += team.lanes * V) {
                Slice<V> sum;
                accumulate<T>(sum, first, end, [&](uint32_t at) {
                    const uint32_t id = __ldg(lookup.ids + at);
                    sound &= id < rows;
                    return Term<T>{id < rows ? weights + size_t{id} * dim + column : nullptr,
                                   lookup.id_weights ? __ldg(lookup.id_weights + at) : 1.0F};
                });
                if (lookup.pooling == AS_MEAN && end > first) {
                    const float share = 1 / static_cast<float>(end - first);
                    for (float &value : sum.at)
                        value *= share;
                }
                sum.store(lookup.output + sample * lookup.stride + column);
            }
        }
        if (!sound)
            *faulted = 1;
    }
};

__global__ void __launch_bounds__(BLOCK) pool_bags(Call call)
{
    const Place<Lookup> place = locate(call.lookups, call.nlookups, FORWARD);
    dispatch<Pool>(call.tables[place.owner.table], place, call.faulted);
}

} // namespace

bool forward(as_bound_bags *bound, as_error *err)
{
    const Bound &b = *reinterpret_cast<Bound *>(bound);
    const Device *device = enter(bound->backend, err);
    return device && launch(*device, "pool_bags", pool_bags,
                            b.lookups[b.call.nlookups].first_block[FORWARD], err, b.call);
}

} // namespace as
