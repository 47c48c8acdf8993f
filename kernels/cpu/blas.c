/* Loads OpenBLAS, works around its threading and memory limits, and calls its GEMM. */
#include "kernels/cpu/blas.h"

#include "core/machine.h"

#include <cblas.h>
#include <dlfcn.h>
#include <limits.h>
#include <semaphore.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/resource.h>

#define LIBRARY "libopenblas.so.0"

static __typeof__(cblas_sgemm) *sgemm;
static __typeof__(cblas_sgemv) *sgemv;

/* A semaphore limits the number of concurrent GEMMs, where that is needed. */
static bool is_throttled;
static sem_t gemm_slots;

/* OpenBLAS reads both variables when it is loaded. It detects processors by model number, and
 * treats one that is newer than itself as a Pentium 4. */
void as_blas_prepare(void)
{
    static bool is_prepared;
    if (is_prepared)
        return;
    is_prepared = true;
    setenv("OPENBLAS_NUM_THREADS", "1", true);
#ifdef __x86_64__
    if (__builtin_cpu_supports("avx512bw") && __builtin_cpu_supports("avx512vl") &&
        __builtin_cpu_supports("avx512dq"))
        setenv("OPENBLAS_CORETYPE", "SkylakeX", false);
    else if (__builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma"))
        setenv("OPENBLAS_CORETYPE", "Haswell", false);
#endif
}

/* OpenBLAS maps a buffer for each concurrent GEMM and keeps it. If the mapping fails, it retries
 * for ever. So under ulimit -v or -d the buffers are mapped in advance, and threads wait for a free
 * one. */
#define BUFFER_BYTES (129 * AS_MIB)
enum { MAX_BUFFERS = 32 };

static rlim_t mapping_limit(void)
{
    struct rlimit space, data;
    getrlimit(RLIMIT_AS, &space);
    getrlimit(RLIMIT_DATA, &data);
    return AS_MIN(space.rlim_cur, data.rlim_cur);
}

static bool can_map_buffer(void)
{
    void *probe =
        mmap(NULL, BUFFER_BYTES, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    return probe != MAP_FAILED && munmap(probe, BUFFER_BYTES) == 0;
}

/* Returns how many it has mapped. All but the first must fit in an eighth of the limit. */
static unsigned map_buffers(void *library, rlim_t limit)
{
    void *(*acquire)(int) = dlsym(library, "blas_memory_alloc"), *buffers[MAX_BUFFERS];
    void (*release)(void *) = dlsym(library, "blas_memory_free");
    const rlim_t threads = (rlim_t)AS_MIN(as_machine_cores(), MAX_BUFFERS);
    unsigned count = 0;
    if (!acquire || !release) /* not every build exports them */
        return can_map_buffer();
    while (count < AS_MIN(1 + limit / 8 / BUFFER_BYTES, threads) && can_map_buffer())
        buffers[count++] = acquire(0);
    for (unsigned i = 0; i < count; i++)
        release(buffers[i]);
    return count;
}

/* The system chooses among OpenBLAS's builds, and the serial one is not thread-safe. */
static bool limit_concurrency(void *library, bool is_serial, struct as_error *err)
{
    const rlim_t limit = mapping_limit();
    const unsigned buffers = limit == RLIM_INFINITY ? 1 : map_buffers(library, limit);
    if (buffers == 0)
        return as_fail(err, AS_TOO_LARGE,
                       "out of memory for the 128 MiB that OpenBLAS maps; raise ulimit -v or -d");
    is_throttled = is_serial || limit != RLIM_INFINITY;
    sem_init(&gemm_slots, false, is_serial ? 1 : buffers);
    return true;
}

static bool find_symbols(void *library, void (**set_threads)(int), int (**get_parallel)(void))
{
    return (*set_threads = dlsym(library, "openblas_set_num_threads")) &&
           (*get_parallel = dlsym(library, "openblas_get_parallel")) &&
           (sgemv = dlsym(library, "cblas_sgemv")) && (sgemm = dlsym(library, "cblas_sgemm"));
}

bool as_blas_load(struct as_error *err)
{
    static bool is_ready;
    void (*set_threads)(int);
    int (*get_parallel)(void);
    if (is_ready)
        return true;
    as_blas_prepare();
    void *library = dlopen(LIBRARY, RTLD_NOW | RTLD_LOCAL);
    if (!library || !find_symbols(library, &set_threads, &get_parallel))
        return as_fail(err, AS_DEVICE,
                       "cannot load OpenBLAS, which Debian names libopenblas0-pthread: %s",
                       dlerror());
    set_threads(1); /* the OpenMP build ignores OPENBLAS_NUM_THREADS */
    return is_ready = limit_concurrency(library, get_parallel() == 0, err);
}

static bool fits_int(struct as_matrix m)
{
    return AS_MAX(AS_MAX(m.rows, m.cols), m.stride) <= INT_MAX;
}

bool as_blas_supports(const struct as_gemm *p)
{
    return p->a.dtype == AS_FP32 && fits_int(p->a) && fits_int(p->b) && fits_int(p->c);
}

/* BLAS wants a stride of at least the width, even for one row. */
static int leading_dim(struct as_matrix m)
{
    return (int)AS_MAX(m.stride, m.cols);
}

/* BLAS's increment: the distance between the elements of a row or column vector. */
static int increment(struct as_matrix vector)
{
    return vector.rows == 1 ? 1 : leading_dim(vector);
}

static enum CBLAS_TRANSPOSE blas_op(bool transposed)
{
    return transposed ? CblasTrans : CblasNoTrans;
}

/* y += m x. This is faster than sgemm, which would first pack all of m. */
static void gemv(struct as_matrix y, struct as_matrix m, bool transposed, struct as_matrix x)
{
    sgemv(CblasRowMajor, blas_op(transposed), (int)m.rows, (int)m.cols, 1, m.data, leading_dim(m),
          x.data, increment(x), 1, y.data, increment(y));
}

void as_blas_gemm(const struct as_gemm *p)
{
    while (is_throttled && sem_wait(&gemm_slots) != 0)
        continue; /* interrupted by a signal */
    if (p->c.rows == 1)
        gemv(p->c, p->b, !p->b_transposed, p->a);
    else if (p->c.cols == 1)
        gemv(p->c, p->a, p->a_transposed, p->b);
    else
        sgemm(CblasRowMajor, blas_op(p->a_transposed), blas_op(p->b_transposed), (int)p->c.rows,
              (int)p->c.cols, (int)as_gemm_k(p), 1, p->a.data, leading_dim(p->a), p->b.data,
              leading_dim(p->b), 1, p->c.data, leading_dim(p->c));
    if (is_throttled)
        sem_post(&gemm_slots);
}
