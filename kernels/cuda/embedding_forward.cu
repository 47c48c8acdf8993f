// The forward pass of embedding bags.
//
//     output[sample][:] = sum over the bag's ids of id_weight * weights[id][:]
//     output[at][:] = weights[ids[at]][:], if the lookup is unpooled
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

// A thread group copies IN_FLIGHT rows at a time. Neighbouring groups take neighbouring ids, so a
// warp's reads of the ids and its writes of the output are coalesced, however narrow the rows are.
template <typename T, unsigned V>
struct Gather {
    __device__ static void run(const Table &table, const BlockRange<Lookup> &range, int *faulted)
    {
        const as_bag_lookup lookup = range.owner;
        const ThreadGroup group(range, table.lanes);
        const uint32_t dim = table.dim, rows = static_cast<uint32_t>(table.rows);
        const T *weights = static_cast<const T *>(table.weights);
        bool valid = true;

        for (uint32_t first = group.first; first < lookup.count; first += IN_FLIGHT * group.step) {
            uint32_t ids[IN_FLIGHT]; // one that is not below `rows` is skipped
            for (unsigned i = 0, at = first; i < IN_FLIGHT; i++, at += group.step) {
                ids[i] = at < lookup.count ? __ldg(lookup.ids + at) : rows;
                valid &= ids[i] < rows || at >= lookup.count;
            }
            for (uint32_t column = group.lane * V; column < dim; column += group.lanes * V) {
                Packed<T, V> loaded[IN_FLIGHT] = {};
                for (unsigned i = 0; i < IN_FLIGHT; i++)
                    if (ids[i] < rows)
                        loaded[i] =
                            Packed<T, V>::load_readonly(weights + size_t{ids[i]} * dim + column);
                for (unsigned i = 0, at = first; i < IN_FLIGHT; i++, at += group.step)
                    if (ids[i] < rows)
                        Slice<V>::unpack(loaded[i]).store(lookup.output + at * lookup.stride +
                                                          column);
            }
        }
        if (!valid)
            *faulted = 1;
    }
};

// Unpooled lookups have a kernel of their own, so that neither needs the other's registers.
__global__ void __launch_bounds__(BLOCK) gather_rows(BagsCall call)
{
    const BlockRange<Lookup> range = find_range(call.lookups, call.nlookups, GATHER);
    dispatch<Gather>(call.tables[range.owner.table], range, call.faulted);
}

__global__ void __launch_bounds__(BLOCK) pool_bags(BagsCall call)
{
    const BlockRange<Lookup> range = find_range(call.lookups, call.nlookups, POOL);
    dispatch<Pool>(call.tables[range.owner.table], range, call.faulted);
}

} // namespace

bool forward(as_bound_bags *bound, as_error *err)
{
    const BoundBags &b = *reinterpret_cast<BoundBags *>(bound);
    const uint32_t *blocks = b.lookups[b.call.nlookups].first_block;
    const Device *device = set_device(bound->backend, err);
    return device && launch(*device, "pool_bags", pool_bags, blocks[POOL], err, b.call) &&
           launch(*device, "gather_rows", gather_rows, blocks[GATHER], err, b.call);
}

} // namespace as
