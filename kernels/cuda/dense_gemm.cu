// GEMM, by cuBLAS. Loading cuBLAS takes a tenth of a second and 200 MB, and a host may lack it, so
// it is not linked but loaded by the first GEMM.
#include "kernels/cuda/dense.cuh"

#include <cublas_v2.h>

#include <climits>
#include <cstdio>
#include <cstdlib>
#include <dlfcn.h>

namespace as
{

// In C++ the header overloads cublasGemmEx. The cast below checks that it has this signature.
using Gemm = cublasStatus_t(cublasHandle_t, cublasOperation_t, cublasOperation_t, int, int, int,
                            const void *, const void *, cudaDataType, int, const void *,
                            cudaDataType, int, const void *, void *, cudaDataType, int,
                            cublasComputeType_t, cublasGemmAlgo_t);

struct Blas {
    decltype(&cublasCreate_v2) create;
    decltype(&cublasDestroy_v2) destroy;
    decltype(&cublasSetStream_v2) set_stream;
    decltype(&cublasSetMathMode) set_math;
    decltype(&cublasGetStatusString) status_string;
    decltype(static_cast<Gemm *>(cublasGemmEx)) gemm;
    cublasHandle_t handle;

    bool check(cublasStatus_t status, const char *what, as_error *err) const
    {
        return status == CUBLAS_STATUS_SUCCESS ||
               as_fail(err, status == CUBLAS_STATUS_ALLOC_FAILED ? AS_TOO_LARGE : AS_DEVICE,
                       "cuBLAS: %s: %s", what, status_string(status));
    }
};

namespace
{

template <typename Function>
bool find_symbol(void *library, const char *name, Function *&function)
{
    function = reinterpret_cast<Function *>(dlsym(library, name));
    return function != nullptr;
}

// Like the plug-in itself, the library is never unloaded.
bool load_library(Blas &blas, as_error *err)
{
    char name[32];
    snprintf(name, sizeof name, "libcublas.so.%d", CUBLAS_VER_MAJOR);
    void *library = dlopen(name, RTLD_NOW | RTLD_LOCAL);
    return (library && find_symbol(library, "cublasCreate_v2", blas.create) &&
            find_symbol(library, "cublasDestroy_v2", blas.destroy) &&
            find_symbol(library, "cublasSetStream_v2", blas.set_stream) &&
            find_symbol(library, "cublasSetMathMode", blas.set_math) &&
            find_symbol(library, "cublasGetStatusString", blas.status_string) &&
            find_symbol(library, "cublasGemmEx", blas.gemm)) ||
           as_fail(err, AS_DEVICE,
                   "cannot load cuBLAS: %s; install cuBLAS %d, or add its folder to "
                   "LD_LIBRARY_PATH",
                   dlerror(), CUBLAS_VER_MAJOR);
}

// The default math mode never uses TF32, but would reduce a split-k sum in c's precision.
Blas *open_blas(const Device &device, as_error *err)
{
    const auto math = static_cast<cublasMath_t>(CUBLAS_DEFAULT_MATH |
                                                CUBLAS_MATH_DISALLOW_REDUCED_PRECISION_REDUCTION);
    auto *blas = static_cast<Blas *>(as_alloc(1, sizeof(Blas), err));
    if (blas && load_library(*blas, err) &&
        blas->check(blas->create(&blas->handle), "cublasCreate", err) &&
        blas->check(blas->set_stream(blas->handle, device.stream), "cublasSetStream", err) &&
        blas->check(blas->set_math(blas->handle, math), "cublasSetMathMode", err))
        return blas;
    close_blas(blas);
    return nullptr;
}

bool check_size(const as_matrix &m, as_error *err)
{
    const int64_t largest = AS_MAX(AS_MAX(m.rows, m.cols), m.stride);
    return largest <= INT_MAX ||
           as_fail(err, AS_TOO_LARGE,
                   "a matrix has a side or stride of %" PRId64 ", and cuBLAS takes up to %d",
                   largest, INT_MAX);
}

// cuBLAS wants a stride of at least the width, even for one row.
int leading_dim(const as_matrix &m)
{
    return static_cast<int>(AS_MAX(m.stride, m.cols));
}

cublasOperation_t blas_op(bool transposed)
{
    return transposed ? CUBLAS_OP_T : CUBLAS_OP_N;
}

// cuBLAS is column-major, so it sees every matrix transposed, and computes c' = b' x a'.
bool call_gemm(const Blas &blas, const as_gemm &p, as_error *err)
{
    static const char *const names[] = {"a GEMM in fp16", "a GEMM in fp32",
                                        "a GEMM in bf16, which needs sm_80 or later"};
    static const cudaDataType types[] = {CUDA_R_16F, CUDA_R_32F, CUDA_R_16BF};
    const cudaDataType type = types[p.a.dtype];
    const float alpha = 1, beta = p.accumulate ? 1 : 0;
    return blas.check(blas.gemm(blas.handle, blas_op(p.b_transposed), blas_op(p.a_transposed),
                                static_cast<int>(p.c.cols), static_cast<int>(p.c.rows),
                                static_cast<int>(as_gemm_k(&p)), &alpha, p.b.data, type,
                                leading_dim(p.b), p.a.data, type, leading_dim(p.a), &beta, p.c.data,
                                types[p.c.dtype], leading_dim(p.c), CUBLAS_COMPUTE_32F,
                                CUBLAS_GEMM_DEFAULT),
                      names[p.a.dtype], err);
}

} // namespace

void gemm(const as_dense *dense, const as_gemm *p)
{
    if (as_matrix_is_empty(p->c) || as_gemm_k(p) == 0) {
        const as_matrix_copy zeros = {.to = p->c, .accumulate = p->accumulate};
        copy_batch(dense, &zeros, 1);
        return;
    }
    with_device(dense, [&](const Device &device, as_error *err) {
        Blas *&blas = state_of(dense).blas;
        if (!check_size(p->a, err) || !check_size(p->b, err) || !check_size(p->c, err))
            return false;
        if (!blas)
            blas = open_blas(device, err);
        return blas && call_gemm(*blas, *p, err);
    });
}

void close_blas(Blas *blas)
{
    if (blas && blas->handle)
        blas->destroy(blas->handle);
    free(blas);
}

} // namespace as
