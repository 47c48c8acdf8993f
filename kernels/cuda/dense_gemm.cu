// Products, by cuBLAS. Loading it takes a tenth of a second and 200 MB, and a host may lack it, so
// it is not linked but loaded by the first product.
#include "kernels/cuda/dense.cuh"

#include <cublas_v2.h>

#include <climits>
#include <cstdio>
#include <cstdlib>
#include <dlfcn.h>

namespace as
{

// In C++ the header overloads this one. The cast below checks that it has this form.
using Gemm = cublasStatus_t(cublasHandle_t, cublasOperation_t, cublasOperation_t, int, int, int,
                            const void *, const void *, cudaDataType, int, const void *,
                            cudaDataType, int, const void *, void *, cudaDataType, int,
                            cublasComputeType_t, cublasGemmAlgo_t);

struct Blas {
    decltype(&cublasCreate_v2) create;
    decltype(&cublasDestroy_v2) destroy;
    decltype(&cublasSetStream_v2) set_stream;
    decltype(&cublasSetMathMode) set_math;
    decltype(&cublasGetStatusString) explain;
    decltype(static_cast<Gemm *>(cublasGemmEx)) gemm;
    cublasHandle_t handle;

    bool check(cublasStatus_t status, const char *what, as_error *err) const
    {
        return status == CUBLAS_STATUS_SUCCESS ||
               as_fail(err, status == CUBLAS_STATUS_ALLOC_FAILED ? AS_TOO_LARGE : AS_DEVICE,
                       "cuBLAS: %s: %s", what, explain(status));
    }
};

namespace
{

template <typename Function>
bool find(void *library, const char *name, Function *&function)
{
    function = reinterpret_cast<Function *>(dlsym(library, name));
    return function != nullptr;
}

// Never closed, as the plug-in is not.
bool load_library(Blas &blas, as_error *err)
{
    char name[32];
    snprintf(name, sizeof name, "libcublas.so.%d", CUBLAS_VER_MAJOR);
    void *library = dlopen(name, RTLD_NOW | RTLD_LOCAL);
    return (library && find(library, "cublasCreate_v2", blas.create) &&
            find(library, "cublasDestroy_v2", blas.destroy) &&
            find(library, "cublasSetStream_v2", blas.set_stream) &&
            find(library, "cublasSetMathMode", blas.set_math) &&
            find(library, "cublasGetStatusString", blas.explain) &&
            find(library, "cublasGemmEx", blas.gemm)) ||
           as_fail(err, AS_DEVICE,
                   "cannot load cuBLAS: %s; install that of CUDA %d, or add its folder to "
                   "LD_LIBRARY_PATH",
                   dlerror(), CUBLAS_VER_MAJOR);
}

// The default mode never uses TF32, but would add up the parts of a split sum in c's precision.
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
    const int64_t most = AS_MAX(AS_MAX(m.rows, m.cols), m.stride);
    return most <= INT_MAX ||
           as_fail(err, AS_TOO_LARGE,
                   "a matrix has a side or stride of %" PRId64 ", and cuBLAS takes up to %d", most,
                   INT_MAX);
}

// cuBLAS wants a stride of at least the width, even for one row.
int stride_of(const as_matrix &m)
{
    return static_cast<int>(AS_MAX(m.stride, m.cols));
}

cublasOperation_t turned(bool transposed)
{
    return transposed ? CUBLAS_OP_T : CUBLAS_OP_N;
}

// cuBLAS reads columns where we have rows, and so sees every matrix transposed: c' = b' x a'.
bool gemm(const Blas &blas, const as_gemm &p, as_error *err)
{
    static const char *const names[] = {"a product in fp16", "a product in fp32",
                                        "a product in bf16, which needs sm_80 or later"};
    static const cudaDataType types[] = {CUDA_R_16F, CUDA_R_32F, CUDA_R_16BF};
    const cudaDataType type = types[p.c.dtype];
    const float one = 1, kept = p.adds ? 1 : 0;
    return blas.check(blas.gemm(blas.handle, turned(p.b_transposed), turned(p.a_transposed),
                                static_cast<int>(p.c.cols), static_cast<int>(p.c.rows),
                                static_cast<int>(as_gemm_k(&p)), &one, p.b.data, type,
                                stride_of(p.b), p.a.data, type, stride_of(p.a), &kept, p.c.data,
                                type, stride_of(p.c), CUBLAS_COMPUTE_32F, CUBLAS_GEMM_DEFAULT),
                      names[p.c.dtype], err);
}

} // namespace

void multiply(const as_dense *dense, const as_gemm *p)
{
    if (as_matrix_is_empty(p->c) || as_gemm_k(p) == 0) {
        const as_matrix_copy nothing = {p->c, {}, nullptr, p->adds};
        move(dense, &nothing, 1);
        return;
    }
    attempt(dense, [&](const Device &device, as_error *err) {
        Blas *&blas = state_of(dense).blas;
        return check_size(p->a, err) && check_size(p->b, err) && check_size(p->c, err) &&
               (blas || (blas = open_blas(device, err))) && gemm(*blas, *p, err);
    });
}

void close_blas(Blas *blas)
{
    if (blas && blas->handle)
        blas->destroy(blas->handle);
    free(blas);
}

} // namespace as
