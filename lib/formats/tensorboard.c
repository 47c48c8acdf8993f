/* Encodes TensorBoard event files. A file is a series of TFRecord frames, each holding one Event
 * protocol buffer. TensorBoard reads a folder's files in name order and skips a truncated last
 * frame, so the writer may be killed at any moment. */
#include "formats/tensorboard.h"

#include "core/alloc.h"
#include "core/file.h"
#include "core/machine.h"
#include "formats/protobuf.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

#define NAME_PREFIX "events.out.tfevents."

/* From TensorFlow's event.proto and summary.proto. */
enum { EVENT_WALL_TIME = 1, EVENT_STEP = 2, EVENT_VERSION = 3, EVENT_SUMMARY = 5, EVENT_LOG = 7 };
enum { SUMMARY_VALUE = 1 };
enum { VALUE_TAG = 1, VALUE_SIMPLE = 2 };
enum { LOG_STATUS = 1, STATUS_START = 1 };

struct as_tensorboard {
    struct as_file file; /* has its final name at once, since TensorBoard tails it */
};

/* Appends the CRC-32C of the bytes from `start` on, with TFRecord's mask. */
static void put_checksum(struct as_strbuf *out, size_t start)
{
    uint32_t crc = UINT32_MAX;
    for (size_t i = start; i < out->length; i++) {
        crc ^= (unsigned char)out->data[i];
        for (int bit = 0; bit < 8; bit++)
            crc = crc >> 1 ^ (crc & 1 ? 0x82f63b78 : 0);
    }
    crc = ~crc;
    as_proto_fixed(out, (crc >> 15 | crc << 17) + 0xa282ead8, sizeof crc);
}

/* Writes an event whose `field` holds `content`, and empties `content`. */
static bool write_event(struct as_tensorboard *writer, int64_t step, int field,
                        struct as_strbuf *content, struct as_error *err)
{
    struct as_strbuf event = {0}, frame = {0};
    as_proto_double(&event, EVENT_WALL_TIME, as_time_of_day());
    as_proto_int(&event, EVENT_STEP, step);
    as_proto_message(&event, field, content);

    as_proto_fixed(&frame, event.length, 8);
    put_checksum(&frame, 0);
    const size_t head = frame.length;
    as_strbuf_add(&frame, as_strbuf_cstr(&event), event.length);
    put_checksum(&frame, head);
    bool ok = as_strbuf_ok(&event, err) && as_file_write_text(&writer->file, &frame, err);
    as_strbuf_free(&event);
    as_strbuf_free(&frame);
    return ok;
}

/* Chooses the timestamp for a new file's name: the current second, or one past the latest in the
 * folder. So the file sorts last even if two runs start at once or the clock was set back. */
static bool next_timestamp(const char *folder, long long *timestamp, struct as_error *err)
{
    enum { DIGITS = 10 };
    DIR *listing = opendir(folder);
    if (!listing)
        return as_fail_errno(err, "cannot list %s", folder);
    *timestamp = time(NULL);
    for (const struct dirent *entry; (entry = readdir(listing));) {
        if (strncmp(entry->d_name, NAME_PREFIX, strlen(NAME_PREFIX)) != 0)
            continue;
        const char *digits = entry->d_name + strlen(NAME_PREFIX);
        if (strspn(digits, "0123456789") == DIGITS)
            *timestamp = AS_MAX(*timestamp, strtoll(digits, NULL, 10) + 1);
    }
    closedir(listing);
    return true;
}

static bool create_file(struct as_file *file, const char *folder, struct as_error *err)
{
    long long timestamp;
    if (!as_make_folders(folder, err) || !next_timestamp(folder, &timestamp, err))
        return false;
    do {
        char name[64];
        snprintf(name, sizeof name, NAME_PREFIX "%010lld.autoshard", timestamp++);
        if (!as_path_join(file->path, folder, name, err))
            return false;
        file->fd = open(file->path, O_CREAT | O_EXCL | O_WRONLY | O_CLOEXEC, 0666);
    } while (file->fd < 0 && errno == EEXIST);
    file->is_open = file->fd >= 0;
    return file->is_open || as_fail_errno(err, "cannot create %s", file->path);
}

/* From file version 2 on, a SessionLog START purges earlier events. Even a run's first file has
 * one, because TensorBoard ignores the first START that it reads. */
static bool write_preamble(struct as_tensorboard *writer, int64_t first_step, struct as_error *err)
{
    struct as_strbuf content = {0};
    as_strbuf_puts(&content, "brain.Event:2");
    if (!write_event(writer, 0, EVENT_VERSION, &content, err))
        return false;
    as_proto_int(&content, LOG_STATUS, STATUS_START);
    return write_event(writer, first_step, EVENT_LOG, &content, err);
}

struct as_tensorboard *as_tensorboard_open(const char *folder, int64_t first_step,
                                           struct as_error *err)
{
    struct as_tensorboard *writer;
    if (AS_NEW(writer, 1, err) && create_file(&writer->file, folder, err) &&
        write_preamble(writer, first_step, err))
        return writer;
    as_tensorboard_close(writer);
    return NULL;
}

void as_tensorboard_close(struct as_tensorboard *writer)
{
    if (writer)
        as_file_discard(&writer->file);
    free(writer);
}

bool as_tensorboard_write(struct as_tensorboard *writer, int64_t step,
                          const struct as_scalar *scalars, size_t count, struct as_error *err)
{
    struct as_strbuf summary = {0};
    for (size_t i = 0; i < count; i++) {
        struct as_strbuf value = {0};
        as_proto_string(&value, VALUE_TAG, scalars[i].tag, strlen(scalars[i].tag));
        as_proto_float(&value, VALUE_SIMPLE, (float)scalars[i].value);
        as_proto_message(&summary, SUMMARY_VALUE, &value);
    }
    return write_event(writer, step, EVENT_SUMMARY, &summary, err);
}
