/* Checks every collective against its definition. All ranks use the same seed, so they draw the
 * same sizes. */
#include "comm_tests.h"

#include "comm/job.h"
#include "core/machine.h"
#include "kernels/scalar.h"

#include <stdlib.h>

#include <sys/resource.h>
#include <unistd.h>

#define GUARD 64 /* bytes after every array, which must stay as they were */

static const enum as_dtype dtypes[] = {AS_FP32, AS_FP16, AS_BF16};

/* An array in host memory, with a GPU copy from to_device until to_host. */
struct guarded_array {
    void *host_data;
    size_t bytes;
    struct as_buffer buffer;
};

static struct guarded_array new_array(size_t bytes)
{
    return (struct guarded_array){.host_data =
                                      memset(check_alloc(bytes + GUARD, 1), 0x5a, bytes + GUARD),
                                  .bytes = bytes + GUARD};
}

static void *to_device(struct guarded_array *array)
{
    if (as_backend_is_host(backend))
        return array->host_data;
    CHECK_OK(
        as_buffer_allocate(backend, &array->buffer, array->bytes, &err) &&
        backend->ops->upload(backend, array->buffer.data, array->host_data, array->bytes, &err));
    return array->buffer.data;
}

static void *to_host(struct guarded_array *array)
{
    const size_t bytes = array->bytes;
    if (array->buffer.data)
        CHECK_OK(
            backend->ops->download(backend, array->host_data, array->buffer.data, bytes, &err));
    as_buffer_free(backend, &array->buffer);
    for (size_t i = bytes - GUARD; i < bytes; i++)
        CHECK(((const char *)array->host_data)[i] == 0x5a);
    return array->host_data;
}

/* Small integers, whose sums are exact in every type. */
static float value(int of_rank, size_t salt, size_t at)
{
    return (float)((((uint32_t)(at + salt * 977) * 8 + (uint32_t)of_rank) * 0x9e3779b9U) >> 28) - 7;
}

static float total(int over_ranks, size_t salt, size_t at)
{
    float sum = 0;
    for (int r = 0; r < over_ranks; r++)
        sum += value(r, salt, at);
    return sum;
}

static struct guarded_array new_values(size_t count, enum as_dtype dtype, int of_rank, size_t salt)
{
    struct guarded_array array = new_array(count * as_dtype_bytes(dtype));
    for (size_t i = 0; i < count; i++)
        as_store_element(array.host_data, i, value(of_rank, salt, i), dtype);
    return array;
}

static void check_all_reduce(struct as_comm *comm, size_t count, enum as_dtype dtype, size_t salt)
{
    const struct as_rank_info *rank_info = as_comm_rank_info(comm);
    check_context("%zu of type %d", count, dtype);
    struct guarded_array array = new_values(count, dtype, rank_info->rank, salt);
    CHECK_OK(as_comm_all_reduce(
        comm, (struct as_span){.data = to_device(&array), .count = count, .dtype = dtype}, &err));
    const void *sums = to_host(&array);
    for (size_t i = 0; i < count; i++)
        CHECK_EQUAL(as_load_element(sums, i, dtype), total(rank_info->ranks, salt, i));
}

static void check_same_everywhere(const void *local_data, size_t bytes)
{
    char *all = check_alloc((size_t)ranks, bytes);
    CHECK_OK(as_comm_all_gather_bytes(world, local_data, all, bytes, &err));
    for (size_t r = 0; r < (size_t)ranks; r++)
        CHECK(memcmp(all + r * bytes, local_data, bytes) == 0);
}

TEST(rank_info_and_transport_match_the_launcher)
{
    const struct as_rank_info *rank_info = as_comm_rank_info(world);
    CHECK(ranks == as_comm_world_size() && rank_info->local_rank == rank &&
          rank_info->local_ranks == ranks);
    CHECK(rank_info->host == 0 && rank_info->hosts == 1);
    CHECK(rank_info->shares_cores || ranks <= sysconf(_SC_NPROCESSORS_ONLN));
    CHECK_TEXT(as_comm_transport_name(world), !as_backend_is_host(backend) ? "nccl"
                                              : ranks > 1                  ? "mpi"
                                                                           : "none");
}

TEST(all_reduce_sums_every_type_and_size)
{
    static const size_t counts[] = {0, 1, 3, 1000, 8193, 40001, 600011};
    for (size_t t = 0; t < AS_COUNT(dtypes); t++) {
        for (size_t c = 0; c < AS_COUNT(counts); c++)
            check_all_reduce(world, counts[c], dtypes[t], c);
    }
}

TEST(rounded_sums_are_the_same_on_every_rank_and_keep_what_is_not_finite)
{
    for (size_t t = 0; t < 2 * AS_COUNT(dtypes); t++) {
        const enum as_dtype dtype = dtypes[t / 2];
        const size_t count = t % 2 ? 50001 : 100;
        const float most = dtype == AS_FP16 ? 65504 : 3e38F;
        const float specials[] = {rank == ranks - 1 ? INFINITY : 1, rank == 0 ? NAN : 1,
                                  rank == 0 ? -INFINITY : INFINITY, most};
        struct guarded_array array = new_array(count * as_dtype_bytes(dtype));
        for (size_t i = 0; i < count; i++) {
            const float x = i < AS_COUNT(specials) ? specials[i] : value(rank, t, i) / 7.3F;
            as_store_element(array.host_data, i, x, dtype);
        }
        CHECK_OK(as_comm_all_reduce(
            world, (struct as_span){.data = to_device(&array), .count = count, .dtype = dtype},
            &err));
        const void *sums = to_host(&array);
        check_same_everywhere(sums, count * as_dtype_bytes(dtype));
        CHECK(as_load_element(sums, 0, dtype) == INFINITY &&
              isnan(as_load_element(sums, 1, dtype)));
        CHECK(ranks == 1 ||
              (isnan(as_load_element(sums, 2, dtype)) && isinf(as_load_element(sums, 3, dtype))));
        for (size_t i = AS_COUNT(specials); i < count; i++)
            CHECK_NEAR(as_load_element(sums, i, dtype), total(ranks, t, i) / 7.3F,
                       ranks * ranks *
                           (dtype == AS_FP32   ? 1e-6
                            : dtype == AS_FP16 ? 1e-3
                                               : 1e-2));
    }
}

/* Mostly tiny, some of a few pages, and a few of more than a round. */
static size_t draw_count(size_t at, size_t nspans)
{
    const int64_t kind = nspans > 100 ? 9 : random_in(0, 9);
    return (size_t)(at == 3    ? random_in(140000, 280000)
                    : kind < 1 ? 0
                    : kind < 4 ? random_in(4000, 9000)
                               : random_in(1, 300));
}

TEST(reduce_scatter_and_all_gather_take_many_spans)
{
    static const size_t lengths[] = {0, 1, 10, 70, 300};
    for (size_t trial = 0; trial < 2 * AS_COUNT(lengths); trial++) {
        const size_t nspans = lengths[trial / 2];
        const bool gathers = trial % 2;
        struct as_span *spans = check_alloc(nspans, sizeof *spans);
        struct guarded_array *arrays = check_alloc(nspans, sizeof *arrays);
        for (size_t s = 0; s < nspans; s++) {
            spans[s].count = draw_count(s, nspans);
            spans[s].dtype = dtypes[random_in(0, 2)];
            arrays[s] = new_values(spans[s].count * (size_t)ranks, spans[s].dtype, rank, s);
            spans[s].data = to_device(&arrays[s]);
        }
        CHECK_OK(
            (gathers ? as_comm_all_gather : as_comm_reduce_scatter)(world, spans, nspans, &err));
        for (size_t s = 0; s < nspans; s++) {
            check_context("trial %zu, span %zu", trial, s);
            const void *result = to_host(&arrays[s]);
            const size_t count = spans[s].count;
            for (int r = gathers ? 0 : rank; r < (gathers ? ranks : rank + 1); r++) {
                for (size_t i = (size_t)r * count; i < (size_t)(r + 1) * count; i++)
                    CHECK_EQUAL(as_load_element(result, i, spans[s].dtype),
                                gathers ? value(r, s, i) : total(ranks, s, i));
            }
        }
    }
}

static size_t message_words(int trial, int from, int to)
{
    /* The sizes, in words, at which lib/comm/host.c splits a buffer. */
    const size_t head = 16 * (size_t)AS_KIB, slice = head + (size_t)AS_MIB;
    switch (trial) {
    case 0:
        return 0;
    case 1: /* a rank with nothing to do */
        return from == 1 || to == 1 ? 0 : (size_t)(1 + 700 * from + 5 * to);
    case 3: /* more bytes than an int counts */
        return from == 0 && to == 1 ? ((size_t)1 << 29) + 3 : 1;
    default:
        return from > 0             ? head - 1 + (size_t)to
               : to == 1            ? slice
               : to == 0 || to == 2 ? slice + 3
                                    : 9;
    }
}

static void check_all_to_all(struct as_comm *comm, int trial)
{
    const int own = as_comm_rank_info(comm)->rank, count = as_comm_rank_info(comm)->ranks;
    struct as_peer_buffer *sent = check_alloc(2 * (size_t)count, sizeof *sent),
                          *received = sent + count;
    struct guarded_array *out = check_alloc(2 * (size_t)count, sizeof *out), *in = out + count;
    for (int r = 0; r < count; r++) {
        sent[r].words = message_words(trial, own, r);
        received[r].words = message_words(trial, r, own);
        out[r] = new_values(sent[r].words, AS_FP32, own, (size_t)r);
        in[r] = new_array(received[r].words * sizeof(float));
        void *from = to_device(&out[r]), *to = to_device(&in[r]);
        sent[r].data = sent[r].words ? from : NULL;
        received[r].data = received[r].words ? to : NULL;
    }
    CHECK_OK(as_comm_all_to_all(comm, sent, received, &err));
    for (int r = 0; r < count; r++) {
        const float *words = to_host(&in[r]);
        to_host(&out[r]);
        for (size_t i = 0; i < received[r].words; i++)
            CHECK_EQUAL(words[i], value(r, (size_t)own, i));
    }
}

TEST(all_to_all_delivers_buffers_of_any_size)
{
    for (int trial = 0; trial < 3; trial++)
        check_all_to_all(world, trial);
}

TEST(all_to_all_takes_buffers_above_2_gib)
{
    if (!getenv("AS_TEST_LARGE") || !as_backend_is_host(backend))
        check_skip("AS_TEST_LARGE=1 runs it on CPUs, with 2 GiB for each of two ranks");
    check_all_to_all(world, 3);
}

TEST(host_doubles_are_summed_and_bytes_gathered)
{
    const size_t count = 70001, bytes = (size_t)(4 * AS_MIB + 5);
    double *values = check_alloc(count, sizeof *values);
    for (size_t i = 0; i < count; i++)
        values[i] = value(rank, 0, i) + 0.1 * rank + 1e-10;
    CHECK_OK(as_comm_sum(world, values, count, &err) && as_comm_sum(world, NULL, 0, &err));
    for (size_t i = 0; i < count; i++)
        CHECK_NEAR(values[i], total(ranks, 0, i) + 0.05 * ranks * (ranks - 1) + ranks * 1e-10,
                   1e-12);
    check_same_everywhere(values, count * sizeof *values);

    char *all = check_alloc((size_t)ranks, bytes), *local_data = all + (size_t)rank * bytes;
    memset(local_data, 'a' + rank, bytes);
    CHECK_OK(as_comm_all_gather_bytes(world, local_data, all, bytes, &err));
    for (size_t r = 0; r < (size_t)ranks; r++)
        CHECK(all[r * bytes] == (char)('a' + r) &&
              memcmp(all + r * bytes, all + r * bytes + 1, bytes - 1) == 0);
}

TEST(broadcast_replaces_the_other_ranks_text)
{
    static const size_t lengths[] = {0, 5, 5000000, 1, 0};
    struct as_strbuf text = {0};
    for (size_t i = 0; i < AS_COUNT(lengths); i++) {
        char *expected = memset(check_alloc(lengths[i] + 1, 1), 'a' + (int)i, lengths[i]);
        as_strbuf_truncate(&text, 0);
        if (i > 0)
            as_strbuf_puts(&text, rank == 0 ? expected : "stale");
        CHECK_OK(as_comm_broadcast_text(world, &text, i % 2, &err));
        CHECK(text.length == lengths[i] && strcmp(as_strbuf_cstr(&text), expected) == 0);
    }
    as_strbuf_free(&text);
}

TEST(texts_of_any_length_are_gathered)
{
    struct as_strbuf *texts = check_alloc((size_t)ranks, sizeof *texts);
    for (int round = 0; round < 4; round++) {
        const int unit = round < 2 ? 300000 : 3;
        as_strbuf_truncate(&texts[rank], 0);
        for (int i = 0; i < rank * unit; i++)
            as_strbuf_putc(&texts[rank], (char)('a' + rank + round));
        CHECK_OK(as_comm_all_gather_texts(world, texts, round % 2, &err));
        for (int r = 0; r < ranks; r++)
            CHECK(texts[r].length == (size_t)(r * unit) &&
                  strspn(as_strbuf_cstr(&texts[r]), (char[]){(char)('a' + r + round), 0}) ==
                      texts[r].length);
    }
    for (int r = 0; r < ranks; r++)
        as_strbuf_free(&texts[r]);
}

TEST(ranks_agree_on_the_first_failure_and_go_on)
{
    char expected[64];
    as_error_set(&err, rank == 1 ? AS_NO_FIT : AS_IO, "trouble %d", rank);
    CHECK(as_comm_agree(world, rank == 0, &err) == (ranks == 1));
    CHECK(ranks == 1 || (err.code == AS_NO_FIT && strcmp(err.message, "rank 1: trouble 1") == 0));

    CHECK(!as_comm_agree(world, as_fail(&err, AS_USAGE, "alike"), &err) && err.code == AS_USAGE);
    CHECK_TEXT(err.message, "alike");

    as_error_set(&err, AS_IO, "trouble %d", rank);
    snprintf(expected, sizeof expected, "%strouble 0", ranks > 1 ? "rank 0: " : "");
    for (int again = 0; again < 2; again++) {
        CHECK(!as_comm_agree(world, false, &err));
        CHECK_TEXT(err.message, expected);
    }
    CHECK_OK(as_comm_agree(world, true, &err));
}

TEST(subgroups_run_concurrently)
{
    struct as_comm *subgroup = as_comm_split(world, rank % 2 ? -5 : 7, &err);
    CHECK_OK(subgroup);
    const struct as_rank_info *rank_info = as_comm_rank_info(subgroup);
    CHECK(rank_info->rank == rank / 2 && rank_info->ranks == (ranks + 1 - rank % 2) / 2);
    CHECK(rank_info->local_rank == rank_info->rank && rank_info->local_ranks == rank_info->ranks);
    CHECK_OK(as_comm_attach(subgroup, backend, false, &err));
    CHECK(rank_info->ranks > 1 || strcmp(as_comm_transport_name(subgroup), "none") == 0);
    for (int turn = 0; turn <= rank % 2; turn++)
        check_all_reduce(subgroup, 30000, AS_FP32, (size_t)rank % 2);
    check_all_reduce(world, 10, AS_FP16, 0);
    check_all_to_all(subgroup, 1);

    as_error_set(&err, AS_IO, "trouble");
    const bool ok = as_comm_agree(subgroup, rank != 2, &err);
    CHECK(ok == (ranks < 3 || rank % 2 == 1));
    as_comm_free(subgroup);
    CHECK(as_comm_agree(world, ok, &err) == (ranks < 3));
    CHECK_TEXT(err.message, ranks < 3 ? "trouble" : "rank 2: trouble");
    CHECK_OK(as_comm_agree(world, true, &err));
}

TEST(waiting_is_timed_apart_from_communicating)
{
    double sum = 1;
    const struct as_comm_times start = as_comm_times(world);
    as_sleep(rank == 0 ? 0.002 : 0);
    CHECK_OK(as_comm_sum(world, &sum, 1, &err));
    const struct as_comm_times after_sum = as_comm_times(world);
    CHECK(after_sum.waiting == start.waiting && after_sum.communicating >= start.communicating);
    CHECK_OK(as_comm_barrier(world, &err));
    const struct as_comm_times after_barrier = as_comm_times(world);
    CHECK(after_barrier.communicating == after_sum.communicating);
    as_comm_time_waits(world, true);
    CHECK_OK(as_comm_sum(world, &sum, 1, &err));
    as_comm_time_waits(world, false);
    const struct as_comm_times after_both = as_comm_times(world);
    CHECK(sum == ranks * ranks);
    CHECK(ranks == 1 || (after_barrier.waiting > after_sum.waiting &&
                         after_both.waiting > after_barrier.waiting &&
                         after_both.communicating > after_barrier.communicating));
}

static int64_t peak_bytes(void)
{
    struct rusage usage;
    getrusage(RUSAGE_SELF, &usage);
    return usage.ru_maxrss * AS_KIB;
}

TEST(a_count_beyond_32_bits_needs_no_more_memory)
{
    const size_t count = ((size_t)1 << 31) + 12345, bytes = count * sizeof(uint16_t);
    if (!getenv("AS_TEST_LARGE") || !as_backend_is_host(backend))
        check_skip("AS_TEST_LARGE=1 runs it on CPUs, with 4 GiB for each rank");
    uint16_t *halves = check_alloc(count, sizeof *halves);
    for (size_t i = 0; i < count; i++)
        halves[i] = as_float_to_bf16(value(rank, i >> 31, i));
    const int64_t before = peak_bytes();
    CHECK(before > (int64_t)bytes);
    CHECK_OK(as_comm_all_reduce(
        world, (struct as_span){.data = halves, .count = count, .dtype = AS_BF16}, &err));
    CHECK(peak_bytes() - before < 16 * AS_MIB);
    for (size_t i = count - 1; i < count; i -= 1 + i / 4096)
        CHECK_EQUAL(as_bf16_to_float(halves[i]), total(ranks, i >> 31, i));
}
