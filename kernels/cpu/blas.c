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

/* Whether only so many threads may multiply at once. */
static bool takes_turns;
static sem_t turns;

/* OpenBLAS reads both variables as it loads. It knows processors by model number, and takes one
 * that is newer than itself for a Pentium 4. */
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

/* OpenBLAS maps a buffer for each thread that is multiplying, and keeps it. Where it cannot, it
 * tries for ever. So under ulimit -v or -d the buffers are mapped beforehand, and shared. */
#define BUFFER_BYTES (129 * AS_MIB)
enum { MOST_BUFFERS = 32 };

static rlim_t mapping_limit(void)
{
    struct rlimit space, data;
    getrlimit(RLIMIT_AS, &space);
    getrlimit(RLIMIT_DATA, &data);
    return AS_MIN(space.rlim_cur, data.rlim_cur);
}

static bool has_room_for_buffer(void)
{
    void *room =
        mmap(NULL, BUFFER_BYTES, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    return room != MAP_FAILED && munmap(room, BUFFER_BYTES) == 0;
}

/* Returns how many it has mapped. All but the first must fit in an eighth of the limit. */
static unsigned map_buffers(void *library, rlim_t limit)
{
    void *(*take)(int) = dlsym(library, "blas_memory_alloc"), *buffers[MOST_BUFFERS];
    void (*give_back)(void *) = dlsym(library, "blas_memory_free");
    const rlim_t threads = (rlim_t)AS_MIN(as_machine_cores(), MOST_BUFFERS);
    unsigned count = 0;
    if (!take || !give_back) /* not every build exports them */
        return has_room_for_buffer();
    while (count < AS_MIN(1 + limit / 8 / BUFFER_BYTES, threads) && has_room_for_buffer())
        buffers[count++] = take(0);
    for (unsigned i = 0; i < count; i++)
        give_back(buffers[i]);
    return count;
}

/* The system chooses among OpenBLAS's flavours, and the serial one is not thread-safe. */
static bool arrange_turns(void *library, bool is_serial, struct as_error *err)
{
    const rlim_t limit = mapping_limit();
    const unsigned buffers = limit == RLIM_INFINITY ? 1 : map_buffers(library, limit);
    if (buffers == 0)
        return as_fail(err, AS_TOO_LARGE,
                       "out of memory for the 128 MiB that OpenBLAS maps; raise ulimit -v or -d");
    takes_turns = is_serial || limit != RLIM_INFINITY;
    sem_init(&turns, false, is_serial ? 1 : buffers);
    return true;
}

bool as_blas_load(struct as_error *err)
{
    static bool is_ready;
    void (*set_threads)(int);
    int (*flavour)(void);
    if (is_ready)
        return true;
    as_blas_prepare();
    void *library = dlopen(LIBRARY, RTLD_NOW | RTLD_LOCAL);
    if (!library || !(set_threads = dlsym(library, "openblas_set_num_threads")) ||
        !(flavour = dlsym(library, "openblas_get_parallel")) ||
        !(sgemv = dlsym(library, "cblas_sgemv")) || !(sgemm = dlsym(library, "cblas_sgemm")))
        return as_fail(err, AS_DEVICE,
                       "cannot load OpenBLAS, which Debian names libopenblas0-pthread: %s",
                       dlerror());
    set_threads(1); /* the OpenMP flavour ignores the variable */
    return is_ready = arrange_turns(library, flavour() == 0, err);
}

static bool fits(struct as_matrix m)
{
    return AS_MAX(AS_MAX(m.rows, m.cols), m.stride) <= INT_MAX;
}

bool as_blas_supports(const struct as_gemm *p)
{
    return p->c.dtype == AS_FP32 && fits(p->a) && fits(p->b) && fits(p->c);
}

/* BLAS wants a stride of at least the width, even for one row. */
static int stride_of(struct as_matrix m)
{
    return (int)AS_MAX(m.stride, m.cols);
}

/* From one element of a row or a column to the next. */
static int step_of(struct as_matrix vector)
{
    return vector.rows == 1 ? 1 : stride_of(vector);
}

static enum CBLAS_TRANSPOSE turned(bool transposed)
{
    return transposed ? CblasTrans : CblasNoTrans;
}

/* y += m x. For this, sgemm would first pack all of m. */
static void add_to_vector(struct as_matrix y, struct as_matrix m, bool transposed,
                          struct as_matrix x)
{
    sgemv(CblasRowMajor, turned(transposed), (int)m.rows, (int)m.cols, 1, m.data, stride_of(m),
          x.data, step_of(x), 1, y.data, step_of(y));
}

void as_blas_gemm(const struct as_gemm *p)
{
    while (takes_turns && sem_wait(&turns) != 0)
        continue; /* a signal came */
    if (p->c.rows == 1)
        add_to_vector(p->c, p->b, !p->b_transposed, p->a);
    else if (p->c.cols == 1)
        add_to_vector(p->c, p->a, p->a_transposed, p->b);
    else
        sgemm(CblasRowMajor, turned(p->a_transposed), turned(p->b_transposed), (int)p->c.rows,
              (int)p->c.cols, (int)as_gemm_k(p), 1, p->a.data, stride_of(p->a), p->b.data,
              stride_of(p->b), 1, p->c.data, stride_of(p->c));
    if (takes_turns)
        sem_post(&turns);
}
