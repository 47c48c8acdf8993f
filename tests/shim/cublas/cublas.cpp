// Emulates cuBLAS, and is built as a library of that name. Matrices are column-major. It refuses
// what cuBLAS refuses, and also what cuBLAS would run out of order or on the wrong memory: a handle
// with no stream, and a stream or matrix of another device than the current one.
#include <cublas_v2.h>

extern "C" {
#include "kernels/scalar.h"
}

#include <vector>

struct cublasContext {
    cudaStream_t stream;
    cublasMath_t math;
};

namespace
{

// An operand as the GEMM sees it, which may be the transpose of what is stored.
struct Operand {
    const void *data;
    cudaDataType type;
    size_t rows, cols, leading;
    bool transposed;

    as_dtype dtype() const
    {
        return type == CUDA_R_32F ? AS_FP32 : type == CUDA_R_16F ? AS_FP16 : AS_BF16;
    }

    size_t at(size_t row, size_t col) const
    {
        return transposed ? col + row * leading : row + col * leading;
    }

    bool is_on_device(cudaStream_t stream) const
    {
        const size_t size = as_dtype_bytes(dtype());
        const size_t elements = rows > 0 && cols > 0 ? at(rows - 1, cols - 1) + 1 : 0;
        return reinterpret_cast<uintptr_t>(data) % size == 0 &&
               shim::call(stream, data, elements * size) == cudaSuccess;
    }

    std::vector<float> columns() const
    {
        std::vector<float> values(rows * cols);
        for (size_t col = 0; col < cols; col++)
            for (size_t row = 0; row < rows; row++)
                values[row + col * rows] = as_load_element(data, at(row, col), dtype());
        return values;
    }
};

void gemm(float alpha, const Operand &a, const Operand &b, float beta, const Operand &c)
{
    const std::vector<float> left = a.columns(), right = b.columns();
    for (size_t col = 0; col < c.cols; col++) {
        std::vector<float> sums(c.rows);
        for (size_t k = 0; k < a.cols; k++)
            for (size_t row = 0; row < c.rows; row++)
                sums[row] += left[row + k * a.rows] * right[k + col * b.rows];
        for (size_t row = 0; row < c.rows; row++) {
            const size_t at = c.at(row, col);
            const float kept = beta == 0 ? 0 : beta * as_load_element(c.data, at, c.dtype());
            as_store_element(const_cast<void *>(c.data), at, alpha * sums[row] + kept, c.dtype());
        }
    }
}

} // namespace

cublasStatus_t cublasCreate_v2(cublasHandle_t *handle)
{
    *handle = new cublasContext{};
    return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasDestroy_v2(cublasHandle_t handle)
{
    if (!handle)
        return CUBLAS_STATUS_NOT_INITIALIZED;
    delete handle;
    return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasSetStream_v2(cublasHandle_t handle, cudaStream_t stream)
{
    if (!handle || shim::call(stream) != cudaSuccess)
        return CUBLAS_STATUS_NOT_INITIALIZED;
    handle->stream = stream;
    return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasSetMathMode(cublasHandle_t handle, cublasMath_t mode)
{
    if (!handle)
        return CUBLAS_STATUS_NOT_INITIALIZED;
    handle->math = mode;
    return CUBLAS_STATUS_SUCCESS;
}

const char *cublasGetStatusString(cublasStatus_t status)
{
    return status == CUBLAS_STATUS_SUCCESS           ? "success"
           : status == CUBLAS_STATUS_NOT_INITIALIZED ? "the library was not initialized"
           : status == CUBLAS_STATUS_INVALID_VALUE   ? "invalid value"
           : status == CUBLAS_STATUS_NOT_SUPPORTED   ? "not supported"
                                                     : "execution failed";
}

cublasStatus_t cublasGemmEx(cublasHandle_t handle, cublasOperation_t transa,
                            cublasOperation_t transb, int m, int n, int k, const void *alpha,
                            const void *a, cudaDataType a_type, int lda, const void *b,
                            cudaDataType b_type, int ldb, const void *beta, void *c,
                            cudaDataType c_type, int ldc, cublasComputeType_t compute,
                            cublasGemmAlgo_t algorithm)
{
    const bool a_transposed = transa == CUBLAS_OP_T, b_transposed = transb == CUBLAS_OP_T;
    if (!handle || !handle->stream)
        return CUBLAS_STATUS_NOT_INITIALIZED;
    if (m < 0 || n < 0 || k < 0)
        return CUBLAS_STATUS_INVALID_VALUE;
    if (!alpha || !beta)
        return CUBLAS_STATUS_INVALID_VALUE;
    if (lda < AS_MAX(a_transposed ? k : m, 1) || ldb < AS_MAX(b_transposed ? n : k, 1) ||
        ldc < AS_MAX(m, 1))
        return CUBLAS_STATUS_INVALID_VALUE;
    const bool types_match = a_type == b_type && (c_type == a_type || c_type == CUDA_R_32F);
    if (!types_match || compute != CUBLAS_COMPUTE_32F || algorithm != CUBLAS_GEMM_DEFAULT)
        return CUBLAS_STATUS_NOT_SUPPORTED;
    // Only in this mode does cuBLAS promise the fp32 sums that are made here.
    if (handle->math != CUBLAS_MATH_DISALLOW_REDUCED_PRECISION_REDUCTION)
        return CUBLAS_STATUS_NOT_SUPPORTED;

    const size_t rows = m, cols = n, depth = k;
    const Operand left = {a, a_type, rows, depth, static_cast<size_t>(lda), a_transposed};
    const Operand right = {b, b_type, depth, cols, static_cast<size_t>(ldb), b_transposed};
    const Operand result = {c, c_type, rows, cols, static_cast<size_t>(ldc), false};
    if (!left.is_on_device(handle->stream) || !right.is_on_device(handle->stream) ||
        !result.is_on_device(handle->stream))
        return CUBLAS_STATUS_EXECUTION_FAILED;
    gemm(*static_cast<const float *>(alpha), left, right, *static_cast<const float *>(beta),
         result);
    return CUBLAS_STATUS_SUCCESS;
}
