/* Where a row's step does not rise, wandb gives it another. That is why a second write of a step
 * takes the last row back, and why a resumed run reads how far the earlier logs went. */
#include "train/wandb.h"

#include "core/alloc.h"
#include "core/file.h"
#include "core/json.h"
#include "core/machine.h"
#include "core/number.h"
#include "core/random.h"
#include "train/blocks.h"
#include "formats/protobuf.h"
#include "train/wandb_log.h"

#include <errno.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

/* The latest value under one tag. */
struct metric {
    const char *tag;
    double value;
    int64_t step;
};

struct as_wandb {
    struct as_file file;
    struct as_wandb_past past;
    double started; /* by as_now */
    int64_t step;   /* of the last row, or -1 */
    int64_t row_at; /* where that row starts; only its summary follows */
    struct metric *metrics;
    size_t count, capacity;
    struct as_pool tags;
};

static void put_string(struct as_text *out, int field, const char *string)
{
    as_proto_string(out, field, string, strlen(string));
}

static void put_item(struct as_text *list, const char *key, const char *json, size_t length)
{
    struct as_text item = {0};
    put_string(&item, ITEM_KEY, key);
    as_proto_string(&item, ITEM_JSON, json, length);
    as_proto_message(list, LIST_ITEM, &item);
}

/* wandb's JSON is Python's, which has words for what is not finite. */
static void put_number(struct as_text *list, const char *key, double value)
{
    const struct as_numeral finite = as_real(isfinite(value) ? value : 0);
    const char *json = isfinite(value) ? finite.text
                       : isnan(value)  ? "NaN"
                       : value > 0     ? "Infinity"
                                       : "-Infinity";
    put_item(list, key, json, strlen(json));
}

/* Frames a Record whose `field` holds `content`, which is taken away. */
static void put_record(const struct as_wandb *wandb, struct as_text *out, int field,
                       struct as_text *content)
{
    struct as_text record = {0};
    as_proto_message(&record, field, content);
    as_blocks_put(out, wandb->file.size, &record);
    as_text_free(&record);
}

static bool cut(struct as_file *file, int64_t size, struct as_error *err)
{
    file->size = size;
    return ftruncate(file->fd, size) == 0 || as_fail_errno(err, "cannot write %s", file->path);
}

/* Takes the records away. A full disk leaves none of them, since half of one fails a sync. */
static bool append(struct as_wandb *wandb, struct as_text *records, struct as_error *err)
{
    const int64_t size = wandb->file.size;
    const bool ok = as_file_write_text(&wandb->file, records, err);
    if (!ok)
        cut(&wandb->file, size, &(struct as_error){0});
    as_text_free(records);
    return ok;
}

/* The values go as they were written, since cJSON would round some numbers. */
static bool put_config(struct as_text *run, const char *json, struct as_error *err)
{
    int64_t line;
    cJSON *object = as_json_parse(json, strlen(json), &line, err);
    const bool ok = object && as_json_is_object(object, "it", err);
    if (ok) {
        const size_t length = (size_t)(strrchr(json, '}') - json);
        struct as_text list = {0};
        size_t end = 0;
        for (const cJSON *member = object->child; member; member = member->next) {
            size_t at = as_json_skip_string(json, length, end + strcspn(json + end, "\""));
            at += strspn(json + at, ": \t\r\n");
            end = as_json_item_end(json, length, at);
            put_item(&list, member->string, json + at, end - at);
        }
        as_proto_message(run, RUN_CONFIG, &list);
    }
    cJSON_Delete(object);
    return ok || as_fail_at(err, "the run's config");
}

static void put_tags(struct as_text *run, const char *tags)
{
    while (tags && *(tags += strspn(tags, ", "))) {
        size_t length = strcspn(tags, ",");
        while (tags[length - 1] == ' ')
            length--;
        as_proto_string(run, RUN_TAG, tags, length);
        tags += length;
    }
}

/* `content` holds the config, and is taken away. */
static bool write_opening(struct as_wandb *wandb, const struct as_wandb_run *run,
                          struct as_text *content, struct as_error *err)
{
    struct as_text start = {0}, out = {0};
    struct timespec now;
    clock_gettime(CLOCK_REALTIME, &now);
    as_proto_int(&start, TIME_SECONDS, now.tv_sec);
    as_proto_int(&start, TIME_NANOS, now.tv_nsec);

    struct as_wandb_past *past = &wandb->past;
    if (past->id[0]) {
        as_proto_int(content, RUN_RESUME, true);
    } else {
        const uint64_t moment = as_hash((uint64_t)now.tv_sec, (uint64_t)now.tv_nsec);
        snprintf(past->id, sizeof past->id, "%016" PRIx64,
                 as_hash_string(as_hash(moment, (uint64_t)getpid()), wandb->file.path));
    }
    put_string(content, RUN_ID, past->id);
    put_string(content, RUN_PROJECT, run->project);
    put_string(content, RUN_NAME, run->name);
    put_tags(content, run->tags);
    as_proto_message(content, RUN_START, &start);

    as_text_add(&out, AS_WANDB_SIGNATURE, sizeof AS_WANDB_SIGNATURE);
    put_record(wandb, &out, RECORD_RUN, content);
    return append(wandb, &out, err) && as_file_commit(&wandb->file, err);
}

static void release(struct as_wandb *wandb)
{
    as_file_discard(&wandb->file);
    as_pool_clear(&wandb->tags);
    free(wandb->metrics);
    free(wandb);
}

struct as_wandb *as_wandb_open(const char *folder, const struct as_wandb_run *run,
                               struct as_text *command, struct as_error *err)
{
    struct as_wandb *wandb;
    if (!AS_NEW(wandb, 1, err))
        return NULL;
    wandb->started = as_now();
    wandb->step = -1;

    struct as_text content = {0};
    if (put_config(&content, run->config, err) &&
        as_wandb_log_create(&wandb->file, folder, run, &wandb->past, command, err) &&
        write_opening(wandb, run, &content, err))
        return wandb;
    as_text_free(&content);
    release(wandb);
    return NULL;
}

static bool remember(struct as_wandb *wandb, const struct as_scalar *scalar, struct as_error *err)
{
    size_t at = 0;
    while (at < wandb->count && strcmp(wandb->metrics[at].tag, scalar->tag) != 0)
        at++;
    if (at == wandb->count) {
        struct metric *all = as_grow(wandb->metrics, &wandb->capacity, at + 1, sizeof *all, err);
        if (!all)
            return false;
        wandb->metrics = all;
        all[at].tag = as_pool_copy(&wandb->tags, scalar->tag, strlen(scalar->tag), err);
        if (!all[at].tag)
            return false;
        wandb->count++;
    }
    wandb->metrics[at].value = scalar->value;
    wandb->metrics[at].step = wandb->step;
    return true;
}

/* wandb derives no summary from the rows, so each row brings a whole one, for a run that is killed
 * after it. */
static bool write_row(struct as_wandb *wandb, struct as_error *err)
{
    struct as_text row = {0}, summary = {0}, step = {0}, out = {0};
    char digits[32];
    snprintf(digits, sizeof digits, "%" PRId64, wandb->step);
    put_item(&row, "_step", digits, strlen(digits));
    put_number(&row, "_timestamp", as_time_of_day());
    put_number(&row, "_runtime", as_now() - wandb->started);
    as_text_add(&summary, as_text_string(&row), row.length);

    for (const struct metric *m = wandb->metrics; m != wandb->metrics + wandb->count; m++) {
        put_number(&summary, m->tag, m->value);
        if (m->step == wandb->step)
            put_number(&row, m->tag, m->value);
    }
    as_proto_int(&step, STEP_NUMBER, wandb->step);
    as_proto_message(&row, ROW_STEP, &step);

    put_record(wandb, &out, RECORD_ROW, &row);
    put_record(wandb, &out, RECORD_SUMMARY, &summary);
    wandb->row_at = wandb->file.size;
    return append(wandb, &out, err);
}

bool as_wandb_write(struct as_wandb *wandb, int64_t step, const struct as_scalar *scalars,
                    size_t count, struct as_error *err)
{
    if (step < wandb->step)
        return as_fail(err, AS_BAD_INPUT, "%s: step %" PRId64 " cannot follow step %" PRId64,
                       wandb->file.path, step, wandb->step);
    if (step < wandb->past.first_step || count == 0)
        return true;
    const bool repeats = step == wandb->step;
    wandb->step = step;
    for (size_t i = 0; i < count; i++)
        if (!remember(wandb, &scalars[i], err))
            return false;
    return (!repeats || cut(&wandb->file, wandb->row_at, err)) && write_row(wandb, err);
}

/* Older releases act on an exit only at the final record. If neither can be written, the log is
 * that of a killed run. */
void as_wandb_close(struct as_wandb *wandb, int status)
{
    if (!wandb)
        return;
    struct as_text content = {0}, out = {0};
    as_proto_int(&content, EXIT_CODE, status);
    as_proto_int(&content, EXIT_RUNTIME, (int64_t)(as_now() - wandb->started));
    put_record(wandb, &out, RECORD_EXIT, &content);
    put_record(wandb, &out, RECORD_FINAL, &content);
    append(wandb, &out, &(struct as_error){0});
    release(wandb);
}
