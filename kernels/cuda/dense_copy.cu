// Batched copies between matrices, and the sum of a sparse gradient into a dense one.
//
// A step has many small copies, so one launch takes as many as fit in its 4 KiB of arguments. Each
// copy owns a range of the blocks, and within it one thread takes each slice.
#include "kernels/cuda/dense.cuh"

namespace as
{
namespace
{

struct CopyBatch {
    static constexpr uint32_t MAX_COPIES = 34;
    as_matrix_copy copies[MAX_COPIES];
    uint32_t first_block[MAX_COPIES + 1];
    bool is_wide[MAX_COPIES];
};
static_assert(sizeof(CopyBatch) <= 4096, "a kernel's arguments may take 4 KiB");

// Copies without converting to float, so that NaN payloads, and ids stored as floats, survive.
template <typename T, unsigned V>
__device__ void copy_bits(const as_matrix_copy &m, GridStride self)
{
    self.for_slices<V>(m.to.rows, m.to.cols, [&](int64_t row, int64_t col) {
        Packed<T, V>::load(static_cast<const T *>(m.from.data) + row * m.from.stride + col)
            .store(static_cast<T *>(m.to.data) + row * m.to.stride + col);
    });
}

template <unsigned V>
__device__ void convert(const as_matrix_copy &m, GridStride self)
{
    self.for_slices<V>(m.to.rows, m.to.cols, [&](int64_t row, int64_t col) {
        const int64_t to = m.to_rows ? m.to_rows[row] : row;
        const int64_t from = m.from_rows ? m.from_rows[row] : row;
        Slice<V> result = m.accumulate ? load<V>(m.to, to, col) : Slice<V>{};
        if (m.from.data)
            result.add(m.row_scales ? m.row_scales[row] : 1, load<V>(m.from, from, col));
        store(m.to, to, col, result);
    });
}

template <unsigned V>
__device__ void copy_one(const as_matrix_copy &m, GridStride self)
{
    if (!m.from.data || m.from.dtype != m.to.dtype || m.row_scales || m.accumulate || m.to_rows ||
        m.from_rows)
        convert<V>(m, self);
    else if (m.to.dtype == AS_FP32)
        copy_bits<uint32_t, V>(m, self);
    else
        copy_bits<uint16_t, V>(m, self);
}

__global__ void __launch_bounds__(BLOCK) run_copies(const __grid_constant__ CopyBatch batch)
{
    uint32_t i = 0;
    while (batch.first_block[i + 1] <= blockIdx.x)
        i++;
    const uint32_t first = batch.first_block[i], end = batch.first_block[i + 1];
    const GridStride self = {(blockIdx.x - first) * BLOCK + threadIdx.x, (end - first) * BLOCK};
    if (batch.is_wide[i])
        copy_one<WIDE>(batch.copies[i], self);
    else
        copy_one<1>(batch.copies[i], self);
}

void add_to_batch(CopyBatch &batch, uint32_t i, as_matrix_copy m)
{
    m.from.cols = m.to.cols;
    m.from.rows = m.to.rows;
    if (as_copy_is_contiguous(&m)) {
        m.to = as_matrix_flatten(m.to);
        m.from = as_matrix_flatten(m.from);
    }
    batch.copies[i] = m;
    batch.is_wide[i] = allows_wide(m.to) && allows_wide(m.from);
    batch.first_block[i + 1] =
        batch.first_block[i] + blocks_for(m.to.rows * m.to.cols / (batch.is_wide[i] ? WIDE : 1));
}

// One thread for each slice of the gradient. Its rows are distinct, so no atomics are needed.
template <unsigned V>
__global__ void __launch_bounds__(BLOCK) add_listed_rows(as_matrix to, as_row_gradient from)
{
    GridStride::of_grid().for_slices<V>(*from.count, to.cols, [&](int64_t number, int64_t col) {
        Slice<V> sum = load<V>(to, from.rows[number], col);
        sum.add(1, Slice<V>::load(from.values + number * to.cols + col));
        store(to, from.rows[number], col, sum);
    });
}

} // namespace

void copy_batch(const as_dense *dense, const as_matrix_copy *copies, size_t count)
{
    for (size_t first = 0; first < count; first += CopyBatch::MAX_COPIES) {
        const auto taken =
            static_cast<uint32_t>(AS_MIN(count - first, size_t{CopyBatch::MAX_COPIES}));
        CopyBatch batch = {};
        for (uint32_t i = 0; i < taken; i++)
            add_to_batch(batch, i, copies[first + i]);
        with_device(dense, [&](const Device &device, as_error *err) {
            return launch(device, "run_copies", run_copies, batch.first_block[taken], err, batch);
        });
    }
}

void add_rows(const as_dense *dense, as_matrix to, const as_row_gradient *from)
{
    const as_matrix_copy whole = {.to = to,
                                  .from = as_matrix_at(from->values, AS_FP32, to.rows, to.cols),
                                  .accumulate = true};
    if (!from->rows)
        copy_batch(dense, &whole, 1);
    else
        launch_slices(dense, "add_listed_rows", allows_wide(to) && allows_wide(whole.from),
                      add_listed_rows<WIDE>, add_listed_rows<1>,
                      AS_MIN(from->capacity, to.rows) * to.cols, to, *from);
}

} // namespace as
