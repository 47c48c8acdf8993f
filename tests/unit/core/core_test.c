/* Tests numbers, options, files and the thread pool. */
#include "core/input.h"
#include "core/number.h"
#include "core/options.h"
#include "core/thread_pool.h"
#include "core/unused_options.h"
#include "formats/safetensors.h"
#include "kernels/scalar.h"
#include "tests/check.h"

#include <stdatomic.h>
#include <stdlib.h>
#include <unistd.h>
#include <zlib.h>

TEST(seeds_and_hashes_never_change)
{
    struct as_random random = {1234567}; /* SplitMix64's published first output for this seed */
    CHECK(as_random_next(&random) == 6457827717110365317U);
    CHECK(as_hash_bytes("foobar", 6) == as_mix(0x85944171f73967e8U)); /* and FNV-1a's */
}

TEST(reals_read_back_exactly)
{
    for (int i = 0; i < 20000; i++) {
        double value = ldexp(as_random_normal(&rng), (int)random_in(-80, 80));
        CHECK_EQUAL(strtod(as_real(value).text, NULL), value);
    }
    CHECK_TEXT(as_real(5000000000000001).text, "5000000000000001");
    CHECK_TEXT(as_real(14.2).text, "14.2");
}

TEST(sizes_take_units)
{
    static const struct {
        const char *text;
        int64_t bytes;
    } sizes[] = {{"7", 7 * AS_GIB},      {"0.5", AS_GIB / 2}, {"400MB", 400000000},
                 {"80GiB", 80 * AS_GIB}, {"123B", 123},       {"4.1MB", 4100000},
                 {"10G", 10 * AS_GIB},   {"2 kib", 2048}};
    static const char *const wrong[] = {"", "0", "-1", "7 parsecs", "nan", "0x10", "1e30", "GB"};
    int64_t bytes;
    for (size_t i = 0; i < AS_COUNT(sizes); i++) {
        CHECK_OK(as_parse_bytes(sizes[i].text, "size", &bytes, &err));
        CHECK_EQUAL(bytes, sizes[i].bytes);
    }
    for (size_t i = 0; i < AS_COUNT(wrong); i++)
        CHECK_FAILS(as_parse_bytes(wrong[i], "size", &bytes, &err), "size is");
}

TEST(integers_are_whole_and_in_range)
{
    int64_t n;
    CHECK(as_parse_int("1e6", "n", 0, 1000000, &n, &err) && n == 1000000);
    CHECK_FAILS(as_parse_int("2.7", "n", 0, 9, &n, &err), "whole number");
    CHECK_FAILS(as_parse_int("10", "n", 0, 9, &n, &err), "at most 9");
    CHECK_FAILS(as_parse_int("3x", "n", 0, 9, &n, &err), "not a number");
    CHECK_FAILS(as_parse_int("1e999", "n", 0, 9, &n, &err), "at most 9");
}

TEST(halves_round_to_nearest_even)
{
    for (uint16_t half = 0; half < 0x7bff; half++) {
        float low = as_half_to_float(half), high = as_half_to_float(half + 1),
              tie = (low + high) / 2;
        CHECK_EQUAL(low, half < 0x400 ? ldexp(half, -24)
                                      : ldexp(1024 + (half & 0x3ff), (half >> 10) - 25));
        CHECK(as_float_to_half(low) == half && as_float_to_half(-low) == (half | 0x8000));
        CHECK(as_float_to_half(tie) == half + half % 2);
        CHECK(as_float_to_half(nextafterf(tie, 0)) == half &&
              as_float_to_half(nextafterf(tie, high)) == half + 1);
    }
    CHECK(as_float_to_half(65520) == 0x7c00 && isinf(as_half_to_float(0x7c00)));
    CHECK(isnan(as_half_to_float(as_float_to_half(NAN))));
}

static int64_t epochs;
static bool quiet;
static const char *operand;

static const char *typed[AS_MAX_OPTIONS];

static bool parse(const char *first, const char *second)
{
    const struct as_option options[] = {
        AS_OPT_INT('e', "max-epochs", &epochs, -5, 99, "how many"),
        AS_OPT_FLAG(0, "quiet", &quiet, "say less"),
        AS_OPT_END,
    };
    char *argv[] = {"x", (char *)first, (char *)second};
    epochs = 0;
    const struct as_command command = {
        .name = "x", .synopsis = "", .summary = "", .options = options, .operand = &operand};
    return as_options_parse(&command, second ? 3 : 2, argv, typed, &err) == AS_REQUEST_RUN;
}

TEST(options_take_every_spelling)
{
    static const char *const forms[][2] = {
        {"--max-epochs", "3"}, {"--max_epochs=3"}, {"-e", "3"}, {"-e3"}, {"-e=3"}};
    for (size_t i = 0; i < AS_COUNT(forms); i++)
        CHECK_OK(parse(forms[i][0], forms[i][1]) && epochs == 3);
    CHECK(parse("-e", "-2") && epochs == -2);
    CHECK(parse("--quiet=True", NULL) && quiet);
    CHECK(parse("--quiet", "--quiet=false") && !quiet);
    CHECK(parse("--", "--quiet") && strcmp(operand, "--quiet") == 0);
}

static void keep_warning(void *context, const char *message)
{
    as_strbuf_printf(context, "%s\n", message);
}

TEST(only_typed_options_are_warned_about)
{
    struct as_strbuf warnings = {0};
    const struct as_observer observer = {
        .warn = keep_warning, .context = &warnings, .options = typed};
    CHECK_OK(parse("-e0", "--quiet=false"));
    as_warn_unused(&observer, AS_NAMES("quiet", "max_epochs"), "here");
    CHECK_OK(parse("--quiet", NULL));
    as_warn_unused(&observer, AS_NAMES("max-epochs"), "there");
    as_warn_unused(NULL, AS_NAMES("quiet"), "there");
    CHECK(strcmp(as_strbuf_cstr(&warnings), "--max-epochs has no effect here\n") == 0);
    as_strbuf_free(&warnings);
}

TEST(options_reject_invalid_usage)
{
    CHECK_FAILS(parse("--max", "3"), "did you mean --max-epochs?");
    CHECK_FAILS(parse("--max-epohcs", "3"), "did you mean --max-epochs?");
    CHECK_FAILS(parse("--max-epochs", "--quiet"), "needs a value");
    CHECK_FAILS(parse("--quiet=1", NULL), "takes no value");
    CHECK_FAILS(parse("a", "b"), "unexpected argument \"b\"");
    CHECK_FAILS(parse("-e", "100"), "at most 99");
    CHECK(err.code == AS_USAGE);
}

static bool read_all_text(const char *path, struct as_strbuf *text)
{
    struct as_input input;
    as_strbuf_truncate(text, 0);
    bool ok = as_input_open(&input, path, &err) && as_input_expect_text(&input, &err) &&
              as_input_read_all(&input, AS_GIB, text, &err);
    as_input_close(&input);
    return ok;
}

TEST(input_decodes_gzip_and_utf16_across_chunks)
{
    struct as_strbuf wide = {0}, expected = {0}, text = {0};
    as_strbuf_puts(&wide, "\xff\xfe");
    for (int i = 0; i < 100000; i++) {
        bool emoji = random_in(0, 1);
        as_strbuf_add(&wide, emoji ? "\x3d\xd8\x00\xde" : "a", emoji ? 4 : 2);
        as_strbuf_puts(&expected, emoji ? "\xf0\x9f\x98\x80" : "a");
    }
    const char *path = check_path("two members.gz");
    for (size_t member = 0, half = wide.length / 2; member < 2; member++) {
        gzFile file = gzopen(path, "ab");
        CHECK(gzwrite(file, wide.data + member * half, (unsigned)half) > 0 &&
              gzclose(file) == Z_OK);
    }
    CHECK_OK(read_all_text(path, &text));
    CHECK(strcmp(text.data, expected.data) == 0);
    CHECK(truncate(path, 5000) == 0);
    CHECK_FAILS(read_all_text(path, &text), "cut short");
    as_strbuf_free(&wide);
    as_strbuf_free(&expected);
    as_strbuf_free(&text);
}

TEST(a_file_changes_only_at_its_commit)
{
    const char *path = check_file("old", 3);
    struct as_strbuf text = {0};
    for (int commit = 0; commit < 2; commit++) {
        struct as_file file;
        CHECK_OK(as_file_create(&file, path, &err) && as_file_write(&file, "new", 3, &err));
        CHECK_OK(!commit || as_file_commit(&file, &err));
        as_file_discard(&file);
        CHECK_OK(read_all_text(path, &text));
        CHECK_TEXT(text.data, commit ? "new" : "old");
        CHECK(!as_path_exists(file.temp_path));
    }
    as_strbuf_free(&text);
}

TEST(tensor_files_round_trip_and_check_their_header)
{
    static const float values[] = {1, 2, 3, 4, 5, 6};
    const char *path = check_path("t.safetensors");
    struct as_safetensors_writer writer;
    struct as_file file;
    CHECK_OK(as_file_create(&file, path, &err));
    as_safetensors_begin(&writer, &file, "thing", 2, 1);
    const struct as_tensor tensor = {
        .name = "x", .dtype = AS_F32, .rank = 2, .shape = {2, 3}, .data = values};
    CHECK_OK(as_safetensors_add(&writer, &tensor, &err) && as_safetensors_finish(&writer, &err) &&
             as_file_commit(&file, &err));
    as_safetensors_writer_free(&writer);
    as_file_discard(&file);

    struct as_safetensors *tensors = as_safetensors_open(path, "thing", 2, &err);
    CHECK_OK(tensors);
    const struct as_tensor *x = as_safetensors_get(tensors, "x", AS_F32, 2, &err);
    CHECK(x && x->shape[1] == 3 && ((const float *)x->data)[5] == 6);
    CHECK_FAILS(as_safetensors_get(tensors, "x", AS_U32, 2, &err),
                "is no 2-dimensional U32 tensor x");
    as_safetensors_close(tensors);
    CHECK_FAILS(as_safetensors_open(path, "thing", 1, &err), "version 2 is newer than version 1");
    CHECK_FAILS(as_safetensors_open(path, "other", 2, &err), "its kind is thing");
    CHECK(truncate(path, file.size - 1) == 0);
    CHECK_FAILS(as_safetensors_open(path, "thing", 2, &err), "cut short");
}

/* The header, padded with spaces to an odd length, and then the values. */
static const char *write_unaligned(const char *header, const float *values, size_t bytes)
{
    const char *path = check_path("odd.safetensors");
    const uint64_t length = strlen(header) | 1;
    struct as_strbuf text = {0};
    as_strbuf_add(&text, (const char *)&length, sizeof length);
    as_strbuf_printf(&text, "%-*s", (int)length, header);
    as_strbuf_add(&text, (const char *)values, bytes);
    CHECK_OK(as_file_save(path, &text, &err));
    as_strbuf_free(&text);
    return path;
}

TEST(tensors_may_start_at_any_byte)
{
#define ENTRY(name) "\"" name "\":{\"dtype\":\"F32\",\"shape\":[4096],\"data_offsets\":[0,16384]}"
    static const float values[4096] = {1, [2048] = 2, [4095] = 3};
    const char *path = write_unaligned("{" ENTRY("x") "}", values, sizeof values);
    struct as_safetensors *tensors = as_safetensors_open_any(path, NULL, 0, &err);
    CHECK_OK(tensors);
    const struct as_tensor *x = as_safetensors_get(tensors, "x", AS_F32, 1, &err);
    as_safetensors_release(x);
    const float *read = x->data;
    CHECK((uintptr_t)read % sizeof *read == 0 && read[0] == 1 && read[2048] == 2 &&
          read[4095] == 3);
    as_safetensors_close(tensors);

    path = write_unaligned("{" ENTRY("x") "," ENTRY("y") "}", values, sizeof values);
    CHECK_FAILS(as_safetensors_open_any(path, NULL, 0, &err),
                "tensor y: it overlaps other tensors");
#undef ENTRY
}

static void count_job(void *context, size_t job, int worker)
{
    (void)worker;
    ((atomic_int *)context)[job]++;
}

TEST(a_thread_pool_runs_each_job_once)
{
    atomic_int runs[50] = {0};
    struct as_thread_pool *threads = as_thread_pool_create(4, &err);
    CHECK_OK(threads);
    for (int call = 0; call < 200; call++) {
        as_thread_pool_for(threads, count_job, runs, AS_COUNT(runs));
        as_thread_pool_on_each(threads, count_job, runs);
    }
    as_thread_pool_free(threads);
    for (size_t job = 0; job < AS_COUNT(runs); job++)
        CHECK_EQUAL(runs[job], job < 4 ? 400 : 200);
}
