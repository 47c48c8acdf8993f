// The forward pass of embedding bags.
//
//     output[sample][:] = sum over the bag's ids of id_weight * weights[id][:]
//
// Each lookup owns a range of blocks. Within it, a thread group pools one bag at a time, and each
// lane sums its own V columns of every row in registers. Lanes never combine their sums, so the
// kernel needs no shuffle or shared memory. It is bound by the bandwidth of reading rows.
#include "kernels/cuda/subwarp.cuh"

namespace as
{
namespace
{

template <typename T, unsigned V>
struct Pool {
    __device__ static void run(const Table &table, const BlockRange<Lookup> &range, int *faulted)
    {
        const as_bag_lookup lookup = range.owner;
        const ThreadGroup group(range, table.lanes);
        const uint32_t dim = table.dim, rows = static_cast<uint32_t>(table.rows);
        const T *weights = static_cast<const T *>(table.weights);
        bool valid = true;

        for (uint32_t sample = group.first; sample < lookup.samples; sample += group.step) {
            const uint32_t first = __ldg(lookup.offsets + sample);
            const uint32_t end = __ldg(lookup.offsets + sample + 1);
            if (!bag_is_valid(lookup, sample, first, end)) {
                valid = false;
                continue;
            }
            for (uint32_t column = group.lane * V; column < dim; column += group.lanes * V) {
                Slice<V> sum;
                sum_rows<T>(sum, first, end, [&](uint32_t at) {
                    const uint32_t id = __ldg(lookup.ids + at);
                    valid &= id < rows;
                    return Term<T>{id < rows ? weights + size_t{id} * dim + column : nullptr,
                                   lookup.id_weights ? __ldg(lookup.id_weights + at) : 1.0F};
                });
                if (lookup.pooling == AS_MEAN && end > first) {
                    const float mean_scale = 1 / static_cast<float>(end - first);
                    for (float &value : sum.at)
                        value *= mean_scale;
                }
                sum.store(lookup.output + sample * lookup.stride + column);
            }
        }
        if (!valid)
            *faulted = 1;
    }
};

__global__ void __launch_bounds__(BLOCK) pool_bags(BagsCall call)
{
    const BlockRange<Lookup> range = find_range(call.lookups, call.nlookups, FORWARD);
    dispatch<Pool>(call.tables[range.owner.table], range, call.faulted);
}

} // namespace

bool forward(as_bound_bags *bound, as_error *err)
{
    const BoundBags &b = *reinterpret_cast<BoundBags *>(bound);
    const Device *device = set_device(bound->backend, err);
    return device && launch(*device, "pool_bags", pool_bags,
                            b.lookups[b.call.nlookups].first_block[FORWARD], err, b.call);
}

} // namespace as
