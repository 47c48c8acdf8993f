/* Checks the bytes of event files. tests/peers/test_tensorboard.py reads them with TensorBoard. */
#include "tests/check.h"

#include "formats/tensorboard.h"

#include <glob.h>
#include <stdio.h>

enum { MOST_BYTES = 1024, FRAMING = 16, WALL_TIME = 9 };

struct events {
    unsigned char bytes[MOST_BYTES];
    size_t length, at;
};

/* Reads the file at `position` in name order. The folder must have `count` files. */
static struct events read_events(const char *folder, size_t position, size_t count)
{
    struct events events = {0};
    glob_t found;
    CHECK(glob(as_mem_arena_format(&arena, &err, "%s/events.out.tfevents.*", folder), 0, NULL,
               &found) == 0);
    FILE *file = found.gl_pathc == count ? fopen(found.gl_pathv[position], "rb") : NULL;
    globfree(&found);
    CHECK(file);
    events.length = fread(events.bytes, 1, MOST_BYTES, file);
    fclose(file);
    return events;
}

static uint32_t word_at(const unsigned char *bytes)
{
    return bytes[0] | (uint32_t)bytes[1] << 8 | (uint32_t)bytes[2] << 16 | (uint32_t)bytes[3] << 24;
}

static uint32_t crc32c(const unsigned char *bytes, size_t length)
{
    uint32_t crc = UINT32_MAX;
    for (size_t bit = 0; bit < 8 * length; bit++)
        crc = (crc ^ (uint32_t)bytes[bit / 8] >> bit % 8) & 1 ? crc >> 1 ^ 0x82f63b78 : crc >> 1;
    return ~crc;
}

static bool has_checksum(const unsigned char *bytes, size_t length)
{
    const uint32_t rotated = word_at(bytes + length) - 0xa282ead8;
    return (rotated << 15 | rotated >> 17) == crc32c(bytes, length);
}

/* Checks that the next frame is valid, and holds a wall time followed by these bytes. */
static void expect(struct events *events, const char *rest, size_t size)
{
    const unsigned char *frame = events->bytes + events->at, *event = frame + 12;
    events->at += FRAMING + WALL_TIME + size;
    CHECK(events->at <= events->length);
    CHECK_EQUAL(word_at(frame), WALL_TIME + size);
    CHECK(word_at(frame + 4) == 0 && has_checksum(frame, 8) &&
          has_checksum(event, WALL_TIME + size));
    CHECK(event[0] == 0x09 && memcmp(event + WALL_TIME, rest, size) == 0);
}
#define EXPECT(events, literal) expect(events, literal, sizeof(literal) - 1)
#define VERSION "\x10\x00\x1a\015brain.Event:2"

TEST(tensorboard_events_are_in_the_file_before_it_is_closed)
{
    const char *folder = check_path("runs/x");
    const struct as_scalar scalars[] = {{"lr", 0.5}, {"ppl", -INFINITY}};
    CHECK(crc32c((const unsigned char *)"123456789", 9) == 0xe3069283);
    struct as_tensorboard *writer = as_tensorboard_open(folder, 5, &err);
    CHECK_OK(writer && as_tensorboard_write(writer, 300, scalars, AS_COUNT(scalars), &err));
    struct events events = read_events(folder, 0, 1);
    as_tensorboard_close(writer);

    EXPECT(&events, VERSION);
    EXPECT(&events, "\x10\x05\x3a\x02\x08\x01");
    EXPECT(&events, "\x10\xac\x02\x2a\x17"
                    "\x0a\x09\x0a\x02lr\x15\x00\x00\x00\x3f"
                    "\x0a\x0a\x0a\x03ppl\x15\x00\x00\x80\xff");
    CHECK_EQUAL(events.at, events.length);
}

TEST(tensorboard_files_sort_in_start_order_whatever_the_clock_says)
{
    enum { RUNS = 12 };
    const char *folder = check_path("");
    FILE *future = fopen(check_path("events.out.tfevents.8999999995.elsewhere"), "w");
    CHECK(future && fclose(future) == 0);
    for (int run = 1; run <= RUNS; run++) {
        struct as_tensorboard *writer = as_tensorboard_open(folder, run, &err);
        CHECK_OK(writer);
        as_tensorboard_close(writer);
    }
    for (size_t run = 1; run <= RUNS; run++) {
        const char start[] = {0x10, (char)run, 0x3a, 0x02, 0x08, 0x01};
        struct events events = read_events(folder, run, RUNS + 1);
        EXPECT(&events, VERSION);
        expect(&events, start, sizeof start);
    }
}

TEST(tensorboard_refuses_a_file_for_its_folder)
{
    CHECK_FAILS(as_tensorboard_open(check_file("", 0), 0, &err), "exists and is not a folder");
}
