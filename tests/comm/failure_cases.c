/* Things that go wrong on one rank, the victim. tests/commands/comm/comm.bats checks how the job
 * ends. */
#include "comm_tests.h"

#include "comm/job.h"
#include "comm/nccl_api.h"
#include "comm/heartbeat.h"
#include "core/machine.h"

#include <dlfcn.h>
#include <signal.h>

enum { COUNT = 16 };

static bool is_victim;
static struct as_buffer buffer; /* of two spans' blocks for every rank */

static struct as_span span(void)
{
    return (struct as_span){buffer.data, COUNT, AS_FP32};
}

static bool reduce(void)
{
    return as_comm_all_reduce(world, span(), &err);
}

static bool suffers(int number)
{
    return !is_victim || raise(number) == 0;
}

static bool stop(void)
{
    return suffers(SIGSTOP) && reduce();
}

static bool stop_at_the_end(void)
{
    return suffers(SIGSTOP);
}

static bool stop_in_a_part(void)
{
    struct as_comm *part = as_comm_split(world, rank % 2, &err);
    const bool ok = part && suffers(SIGSTOP) && as_comm_barrier(part, &err);
    as_comm_free(part);
    return as_comm_agree(world, ok, &err) || as_fail_at(&err, "measuring");
}

static bool die(void)
{
    return suffers(SIGKILL) && reduce();
}

/* Rank 0 waits for input that comes late, or with the victim's death never. */
static bool read_slowly(bool is_fatal)
{
    struct as_strbuf text = {0};
    if (is_fatal)
        suffers(SIGKILL);
    if (rank == 0)
        as_sleep(is_fatal ? 600 : 3);
    const bool ok = as_comm_broadcast_text(world, &text, true, &err);
    as_strbuf_free(&text);
    return ok;
}

static bool slow_input(void)
{
    return read_slowly(false);
}

static bool die_while_others_listen(void)
{
    return read_slowly(true);
}

/* The victim works for longer than the deadline, and shows it. */
static bool toil(void)
{
    struct as_heartbeat vigil;
    const struct as_observer *observer = as_heartbeat_start(&vigil, world, NULL);
    for (int tenth = 0; is_victim && tenth < 30; tenth++) {
        as_sleep(0.1);
        as_progress(observer, "toiling", 0);
    }
    return as_heartbeat_end(&vigil, true, &err) && reduce();
}

static bool never_done(struct as_backend *self, bool *done, struct as_error *why)
{
    (void)self, (void)why;
    *done = false;
    return true;
}

static bool stuck_device(void)
{
    const struct as_backend_ops *real = backend->ops;
    struct as_backend_ops stuck = *real;
    stuck.poll = never_done;
    backend->ops = is_victim ? &stuck : real;
    const bool ok = reduce();
    backend->ops = real;
    return ok;
}

static bool fails_with(enum as_code code)
{
    return !is_victim || as_fail(&err, code, "the disk is full");
}

static bool fail_alone(void)
{
    return fails_with(AS_IO) && reduce();
}

static bool fail_agreed(void)
{
    return as_comm_agree(world, fails_with(AS_USAGE), &err) || as_fail_at(&err, "saving");
}

static bool fail_in_a_part(void)
{
    struct as_comm *part = as_comm_split(world, rank % 2, &err);
    const bool ok = part && as_comm_agree(part, fails_with(AS_IO), &err);
    as_comm_free(part);
    return ok && reduce();
}

static bool fail_out_of_step(void)
{
    return as_comm_agree(world, fail_alone(), &err);
}

static bool close_alone(void)
{
    return fails_with(AS_CLOSED) && reduce();
}

static bool close_agreed(void)
{
    return as_comm_agree(world, fails_with(AS_CLOSED), &err);
}

static bool other_call(void)
{
    const struct as_span spans[] = {span()};
    return is_victim ? as_comm_all_gather(world, spans, 1, &err) : reduce();
}

static bool other_count(void)
{
    struct as_peer_buffer *sent = check_alloc(2 * (size_t)ranks, sizeof *sent), *received = sent + ranks;
    for (int r = 0; r < ranks; r++) {
        sent[r] = (struct as_peer_buffer){(float *)buffer.data + r, is_victim && r != rank ? 0 : 1};
        received[r] = (struct as_peer_buffer){(float *)buffer.data + ranks + r, 1};
    }
    return as_comm_all_to_all(world, sent, received, &err) && as_comm_barrier(world, &err);
}

static bool other_length(void)
{
    const double mine[2] = {0};
    void *all = check_alloc((size_t)ranks, sizeof mine);
    return as_comm_all_gather_bytes(world, mine, all, is_victim ? sizeof *mine : sizeof mine, &err) &&
           as_comm_barrier(world, &err);
}

static bool other_type(void)
{
    return as_comm_all_reduce(
        world, (struct as_span){buffer.data, COUNT, is_victim ? AS_BF16 : AS_FP16}, &err);
}

static bool host_pointer(void)
{
    float values[COUNT] = {0};
    return is_victim ? as_comm_all_reduce(world, (struct as_span){values, COUNT, AS_FP32}, &err)
                     : reduce();
}

#define MEMBER(result, name, ...) result (*name)(__VA_ARGS__);
static struct {
    AS_NCCL_FUNCTIONS(MEMBER)
} nccl;

static enum as_nccl_result settle(struct as_nccl_comm *comm, enum as_nccl_result state)
{
    while (state == AS_NCCL_IN_PROGRESS)
        nccl.CommGetAsyncError(comm, &state);
    return state;
}

/* lib/comm cannot be made to do this, so here NCCL is called directly: a ring, plus one call. */
static bool unmatched(bool is_send)
{
    void *library = dlopen("libnccl.so.2", RTLD_NOW), *stream = backend->stream;
#define FIND(result, name, ...) nccl.name = dlsym(library, "nccl" #name);
    AS_NCCL_FUNCTIONS(FIND)
    struct as_nccl_config config = {sizeof config, AS_NCCL_MAGIC, AS_NCCL_VERSION, false, INT_MIN};
    struct as_nccl_id id, *ids = check_alloc((size_t)ranks, sizeof id);
    struct as_nccl_comm *comm;
    nccl.GetUniqueId(&id);
    if (!as_comm_all_gather_bytes(world, &id, ids, sizeof id, &err))
        return false;
    const enum as_nccl_result started = nccl.CommInitRankConfig(&comm, ranks, *ids, rank, &config);
    if (settle(comm, started) != AS_NCCL_SUCCESS)
        return as_fail(&err, AS_DEVICE, "%s", nccl.GetLastError(NULL));

    float *words = buffer.data;
    const int next = (rank + 1) % ranks, previous = (rank + ranks - 1) % ranks;
    nccl.GroupStart();
    for (int i = 0; i <= (is_victim && is_send); i++)
        nccl.Send(words, 1, AS_NCCL_FP32, next, comm, stream);
    for (int i = 0; i <= (is_victim && !is_send); i++)
        nccl.Recv(words + 1 + i, 1, AS_NCCL_FP32, previous, comm, stream);
    const bool ok = settle(comm, nccl.GroupEnd()) == AS_NCCL_SUCCESS ||
                    as_fail(&err, AS_DEVICE, "%s", nccl.GetLastError(NULL));
    nccl.CommAbort(comm);
    return as_comm_agree(world, ok, &err);
}

static bool unmatched_send(void)
{
    return unmatched(true);
}

static bool unmatched_receive(void)
{
    return unmatched(false);
}

bool play_mishap(const char *name, int victim)
{
#define MISHAP(function)                                                                           \
    {                                                                                              \
        .name = #function, .play = (function)                                                      \
    }
    static const struct {
        const char *name;
        bool (*play)(void);
    } mishaps[] = {
        {"none", reduce},          MISHAP(stop),         MISHAP(stop_at_the_end),
        MISHAP(stop_in_a_part),    MISHAP(die),          MISHAP(die_while_others_listen),
        MISHAP(slow_input),        MISHAP(toil),         MISHAP(stuck_device),
        MISHAP(fail_alone),        MISHAP(fail_agreed),  MISHAP(fail_in_a_part),
        MISHAP(fail_out_of_step),  MISHAP(close_alone),  MISHAP(close_agreed),
        MISHAP(other_call),        MISHAP(other_count),  MISHAP(other_length),
        MISHAP(other_type),        MISHAP(host_pointer), MISHAP(unmatched_send),
        MISHAP(unmatched_receive),
    };
    is_victim = rank == victim;
    for (size_t i = 0; i < AS_COUNT(mishaps); i++) {
        if (strcmp(name, mishaps[i].name) != 0)
            continue;
        const size_t bytes = 2 * (size_t)ranks * COUNT * sizeof(float);
        const bool ok = as_buffer_allocate(backend, &buffer, bytes, &err) && mishaps[i].play();
        as_buffer_free(backend, &buffer);
        as_mem_arena_clear(&arena);
        return ok;
    }
    return as_comm_agree(world, as_fail(&err, AS_USAGE, "there is no mishap %s", name), &err);
}
