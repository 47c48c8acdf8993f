// Moves. A launch takes as many as fit its arguments, and each owns a range of its blocks.
#include "kernels/cuda/dense.cuh"

namespace as
{
namespace
{

struct Batch {
    static constexpr uint32_t MOST = 40;
    as_matrix_copy moves[MOST];
    uint32_t first_block[MOST + 1];
    bool is_wide[MOST];
};
static_assert(sizeof(Batch) <= 4096, "a kernel's arguments may take 4 KiB");

template <typename T, unsigned V>
__device__ void copy_bits(const as_matrix_copy &m, Worker worker)
{
    worker.for_slices<V>(m.to.rows, m.to.cols, [&](int64_t row, int64_t col) {
        Packed<T, V>::load(static_cast<const T *>(m.from.data) + row * m.from.stride + col)
            .store(static_cast<T *>(m.to.data) + row * m.to.stride + col);
    });
}

template <unsigned V>
__device__ void convert(const as_matrix_copy &m, Worker worker)
{
    worker.for_slices<V>(m.to.rows, m.to.cols, [&](int64_t row, int64_t col) {
        Slice<V> result = m.adds ? load<V>(m.to, row, col) : Slice<V>{};
        if (m.from.data)
            result.add(m.factors ? m.factors[row] : 1, load<V>(m.from, row, col));
        store(m.to, row, col, result);
    });
}

template <unsigned V>
__device__ void move_one(const as_matrix_copy &m, Worker worker)
{
    if (!m.from.data || m.from.dtype != m.to.dtype || m.factors || m.adds)
        convert<V>(m, worker);
    else if (m.to.dtype == AS_FP32)
        copy_bits<uint32_t, V>(m, worker);
    else
        copy_bits<uint16_t, V>(m, worker);
}

__global__ void __launch_bounds__(BLOCK) move_batch(const __grid_constant__ Batch batch)
{
    uint32_t i = 0;
    while (batch.first_block[i + 1] <= blockIdx.x)
        i++;
    const uint32_t first = batch.first_block[i], end = batch.first_block[i + 1];
    const Worker worker = {(blockIdx.x - first) * BLOCK + threadIdx.x, (end - first) * BLOCK};
    if (batch.is_wide[i])
        move_one<WIDE>(batch.moves[i], worker);
    else
        move_one<1>(batch.moves[i], worker);
}

void put(Batch &batch, uint32_t i, as_matrix_copy m)
{
    m.from.cols = m.to.cols;
    m.from.rows = m.to.rows;
    if (as_copy_is_contiguous(&m)) {
        m.to = as_matrix_flatten(m.to);
        m.from = as_matrix_flatten(m.from);
    }
    batch.moves[i] = m;
    batch.is_wide[i] = allows_wide(m.to) && allows_wide(m.from);
    batch.first_block[i + 1] =
        batch.first_block[i] + blocks_for(m.to.rows * m.to.cols / (batch.is_wide[i] ? WIDE : 1));
}

template <unsigned V>
__global__ void __launch_bounds__(BLOCK) add_listed_rows(as_matrix to, as_row_gradient from)
{
    Worker::of_grid().for_slices<V>(*from.count, to.cols, [&](int64_t number, int64_t col) {
        Slice<V> sum = load<V>(to, from.rows[number], col);
        sum.add(1, Slice<V>::load(from.values + number * to.cols + col));
        store(to, from.rows[number], col, sum);
    });
}

} // namespace

void move(const as_dense *dense, const as_matrix_copy *moves, size_t count)
{
    for (size_t first = 0; first < count; first += Batch::MOST) {
        const auto taken = static_cast<uint32_t>(AS_MIN(count - first, size_t{Batch::MOST}));
        Batch batch = {};
        for (uint32_t i = 0; i < taken; i++)
            put(batch, i, moves[first + i]);
        attempt(dense, [&](const Device &device, as_error *err) {
            return launch(device, "move_batch", move_batch, batch.first_block[taken], err, batch);
        });
    }
}

void add_rows(const as_dense *dense, as_matrix to, const as_row_gradient *from)
{
    const as_matrix_copy whole = {to, as_matrix_at(from->values, AS_FP32, to.rows, to.cols), nullptr,
                           true};
    if (!from->rows)
        move(dense, &whole, 1);
    else
        run_slices(dense, "add_listed_rows", allows_wide(to) && allows_wide(whole.from),
                   add_listed_rows<WIDE>, add_listed_rows<1>,
                   AS_MIN(from->capacity, to.rows) * to.cols, to, *from);
}

} // namespace as
