/* What wandb's logs hold, and their framing. tests/peers/test_wandb.py has wandb itself read them.
 */
#include "tests/check.h"

#include "train/blocks.h"
#include "formats/protobuf.h"
#include "train/wandb.h"

#include <signal.h>
#include <stdlib.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

enum { ROW = 2, SUMMARY = 3, RUN = 17, EXIT = 18, FINAL = 20 };
enum { ID = 1, PROJECT = 3, CONFIG = 4, NAME = 8, RESUME = 24 };
enum { MOST_RECORDS = 16, HEAD = 7 };

struct log {
    struct as_proto_value records[MOST_RECORDS];
    size_t count;
};

static const char *log_path(int part)
{
    return check_path(as_pool_format(&pool, &err, "wandb/offline-run-%04d/run.wandb", part));
}

static int64_t log_size(int part)
{
    struct stat status;
    CHECK(stat(log_path(part), &status) == 0);
    return status.st_size;
}

/* Every byte must belong to a sound record. */
static struct log read_log(int part)
{
    struct log log = {0};
    struct as_text record = {0};
    char signature[HEAD];
    FILE *file = fopen(log_path(part), "rb");
    CHECK(file && fread(signature, HEAD, 1, file) == 1);
    long end = HEAD;
    for (; log.count < MOST_RECORDS && as_blocks_get(file, &record); end = ftell(file))
        log.records[log.count++] =
            (struct as_proto_value){.bytes = as_pool_copy(&pool, record.data, record.length, &err),
                                    .length = record.length};
    fclose(file);
    as_text_free(&record);
    CHECK(memcmp(signature, ":W&B\xe1\xbe\0", HEAD) == 0);
    CHECK_EQUAL(end, log_size(part));
    return log;
}

static struct as_proto_value content(const struct log *log, size_t at, int type)
{
    const struct as_proto_value value = as_proto_get(log->records[at], type);
    CHECK_THAT(value.bytes, "record %zu is not of type %d", at, type);
    return value;
}

static const char *string(struct as_proto_value message, int field)
{
    const struct as_proto_value value = as_proto_get(message, field);
    CHECK(value.bytes);
    return as_pool_copy(&pool, value.bytes, value.length, &err);
}

/* As "key=value;" each, without the times. */
static const char *items(struct as_proto_value list)
{
    const char *all = "";
    for (struct as_proto_value item; (item = as_proto_get(list, 1)).bytes;) {
        const char *key = string(item, 1);
        if (strcmp(key, "_timestamp") != 0 && strcmp(key, "_runtime") != 0)
            all = as_pool_format(&pool, &err, "%s%s=%s;", all, key, string(item, 16));
        list.length -= (size_t)(item.bytes + item.length - list.bytes);
        list.bytes = item.bytes + item.length;
    }
    return all;
}

static struct as_wandb *start(struct as_wandb_run run)
{
    struct as_text command = {0};
    run.project = run.project ? run.project : "p";
    run.name = run.name ? run.name : "n";
    run.config = run.config ? run.config : "{}";
    struct as_wandb *wandb = as_wandb_open(check_path(""), &run, &command, &err);
    as_text_free(&command);
    return wandb;
}

static bool plot(struct as_wandb *wandb, int64_t step, const char *tag, double value)
{
    return as_wandb_write(wandb, step, &(struct as_scalar){tag, value}, 1, &err);
}

/* A whole run, with a row at each step from `first` to `last`. */
static void train(struct as_wandb_run run, int first, int last)
{
    struct as_wandb *wandb = start(run);
    CHECK_OK(wandb);
    for (int step = first; step <= last; step++)
        CHECK_OK(plot(wandb, step, "x", step));
    as_wandb_close(wandb, 0);
}

static const char *id_of(int part)
{
    const struct log log = read_log(part);
    return string(content(&log, 0, RUN), ID);
}

TEST(wandb_chunks_have_the_checksum_of_their_type_and_bytes)
{
    struct as_text out = {0};
    as_blocks_put(&out, HEAD, &(struct as_text){.data = (char[]){"abc"}, .length = 3});
    const bool same =
        out.length == 10 && memcmp(out.data, "\xa9\x20\x9d\x53\x03\0\001abc", 10) == 0;
    as_text_free(&out);
    CHECK(same);
}

TEST(wandb_records_survive_every_place_near_a_blocks_end)
{
    const size_t lengths[] = {0, 1, 9, AS_BLOCK_BYTES - HEAD, 2 * (size_t)AS_BLOCK_BYTES + 5};
    for (size_t room = 0; room < 20; room++) {
        for (size_t i = 0; i < AS_COUNT(lengths); i++) {
            check_context("%zu bytes with room for %zu", lengths[i], room);
            struct as_text record = {check_alloc(lengths[i] + 1, 1), lengths[i]};
            struct as_text out = {0}, got = {0};
            for (size_t at = 0; at < record.length; at++)
                record.data[at] = (char)random_in(0, 127);
            as_text_printf(&out, "%*s", (int)(AS_BLOCK_BYTES - room), "");
            as_blocks_put(&out, 0, &record);
            FILE *file = fopen(check_file(out.data, out.length), "rb");
            CHECK(file && fseek(file, (long)(AS_BLOCK_BYTES - room), SEEK_SET) == 0);
            const bool same = as_blocks_get(file, &got) && got.length == record.length &&
                              memcmp(as_text_string(&got), record.data, got.length) == 0 &&
                              ftell(file) == (long)out.length;
            fclose(file);
            as_text_free(&out);
            as_text_free(&got);
            CHECK(same);
        }
    }
}

TEST(wandb_fields_that_overrun_their_message_are_absent)
{
    const char bytes[] = "\x09"
                         "8 bytes.\x10\xac\x02\x1a\x02hi";
    struct as_proto_value message = {.bytes = bytes, .length = sizeof bytes - 1};
    CHECK_EQUAL(as_proto_get(message, 2).number, 300);
    CHECK_TEXT(string(message, 3), "hi");
    while (message.length-- > 0)
        CHECK(!as_proto_get(message, 3).bytes);
}

TEST(wandb_log_opens_with_the_run_and_closes_with_its_status)
{
    struct as_wandb *wandb = start((struct as_wandb_run){
        .name = "caf\xe9",
        .config = " {\"big\":5000000000000001,\n\"a\\\":\" : [1,{\"b\":\"},\"}],\"c\":null} ",
        .tags = " ,one, t w o ,"});
    CHECK_OK(wandb);
    as_wandb_close(wandb, 3);
    const struct log log = read_log(1);
    const struct as_proto_value run = content(&log, 0, RUN);
    const char tags[] = "\x52\x03one\x52\x05t w o\x8a";
    CHECK_TEXT(string(run, PROJECT), "p");
    CHECK_TEXT(string(run, NAME), "caf\ufffd");
    CHECK_TEXT(items(as_proto_get(run, CONFIG)),
               "big=5000000000000001;a\":=[1,{\"b\":\"},\"}];c=null;");
    CHECK(memmem(run.bytes, run.length, tags, strlen(tags)));
    CHECK_EQUAL(as_proto_get(content(&log, 1, EXIT), 1).number, 3);
    CHECK_EQUAL(content(&log, 2, FINAL).length, 0);
}

TEST(wandb_has_one_row_for_a_step_before_it_is_closed)
{
    struct as_wandb *wandb = start((struct as_wandb_run){0});
    CHECK_OK(wandb && plot(wandb, 0, "loss", 0.123456) && plot(wandb, 0, "ppl", INFINITY) &&
             plot(wandb, 0, "loss", NAN) && plot(wandb, 7, "loss", -INFINITY));
    CHECK_FAILS(plot(wandb, 6, "loss", 1), "step 6 cannot follow step 7");
    const struct log log = read_log(1);
    as_wandb_close(wandb, 0);
    CHECK_EQUAL(log.count, 5);
    CHECK_TEXT(items(content(&log, 1, ROW)), "_step=0;loss=NaN;ppl=Infinity;");
    CHECK_TEXT(items(content(&log, 3, ROW)), "_step=7;loss=-Infinity;");
    CHECK_TEXT(items(content(&log, 4, SUMMARY)), "_step=7;loss=-Infinity;ppl=Infinity;");
}

TEST(wandb_resumed_run_keeps_the_id_and_repeats_no_step)
{
    train((struct as_wandb_run){0}, 1, 4);
    const int64_t size = log_size(1);
    train((struct as_wandb_run){.resumes = true}, 3, 3);
    train((struct as_wandb_run){.resumes = true}, 3, 5);
    const struct log log = read_log(3);
    CHECK_EQUAL(log_size(1), size);
    CHECK_TEXT(id_of(3), id_of(1));
    CHECK_EQUAL(as_proto_get(content(&log, 0, RUN), RESUME).number, 1);
    CHECK_TEXT(items(content(&log, 1, ROW)), "_step=5;x=5;");
}

TEST(wandb_run_is_new_unless_it_resumes_one_of_its_project)
{
    const struct as_wandb_run runs[] = {{.resumes = true}, {0}, {.project = "q", .resumes = true}};
    for (int part = 1; part <= (int)AS_COUNT(runs); part++) {
        train(runs[part - 1], 1, 2);
        const struct log log = read_log(part);
        CHECK_TEXT(items(content(&log, 1, ROW)), "_step=1;x=1;");
        CHECK_EQUAL(as_proto_get(content(&log, 0, RUN), RESUME).number, 0);
        CHECK(part == 1 || strcmp(id_of(part), id_of(part - 1)) != 0);
    }
}

TEST(wandb_resumed_run_mends_a_torn_log)
{
    struct as_wandb *wandb = start((struct as_wandb_run){0});
    CHECK_OK(wandb && plot(wandb, 1, "x", 1));
    const int64_t size = log_size(1);
    CHECK_OK(plot(wandb, 2, "x", 2));
    as_wandb_close(wandb, 0);
    CHECK(truncate(log_path(1), size + 20) == 0);
    train((struct as_wandb_run){.resumes = true}, 1, 2);
    const struct log log = read_log(2);
    CHECK_EQUAL(log_size(1), size);
    CHECK_TEXT(items(content(&log, 1, ROW)), "_step=2;x=2;");
}

TEST(wandb_failed_write_leaves_a_sound_log)
{
    struct as_wandb *wandb = start((struct as_wandb_run){0});
    struct rlimit limit;
    CHECK_OK(wandb && plot(wandb, 1, "x", 1));
    CHECK(getrlimit(RLIMIT_FSIZE, &limit) == 0);
    void (*handler)(int) = signal(SIGXFSZ, SIG_IGN);
    CHECK(setrlimit(RLIMIT_FSIZE, &(struct rlimit){(rlim_t)log_size(1) + 5, limit.rlim_max}) == 0);
    const bool wrote = plot(wandb, 2, "x", 2);
    as_wandb_close(wandb, 1);
    CHECK(setrlimit(RLIMIT_FSIZE, &limit) == 0 && signal(SIGXFSZ, handler) != SIG_ERR);
    CHECK_FAILS(wrote, "cannot write");
    CHECK_EQUAL(read_log(1).count, 3);
}

TEST(wandb_command_quotes_the_folder)
{
    const struct as_wandb_run run = {"p", "n", "{}"};
    struct as_text command = {0};
    struct as_wandb *wandb = as_wandb_open(check_path("it's $x"), &run, &command, &err);
    CHECK_OK(wandb);
    as_wandb_close(wandb, 0);
    const char *text = as_pool_copy(&pool, command.data, command.length, &err);
    as_text_free(&command);
    CHECK(strstr(text, "wandb sync '/") == text);
    CHECK(strstr(text, "/it'\\''s $x/wandb'/offline-run-*"));
}

TEST(wandb_refuses_a_config_that_is_no_object)
{
    CHECK_FAILS(start((struct as_wandb_run){.config = "[1]"}), "the run's config");
    CHECK_FAILS(start((struct as_wandb_run){.config = "{"}), "the run's config");
    CHECK(access(check_path("wandb"), F_OK) != 0);
}
