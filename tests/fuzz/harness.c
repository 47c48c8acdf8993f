/* libFuzzer's entry points, and a mutator for structured text. */
#include "harness.h"

#include "core/file.h"
#include "core/random.h"

#include <sys/mman.h>
#include <unistd.h>

/* libFuzzer has no header for C. */
int LLVMFuzzerTestOneInput(const uint8_t *data, size_t length);
size_t LLVMFuzzerCustomMutator(uint8_t *data, size_t length, size_t max_length, unsigned seed);
size_t LLVMFuzzerMutate(uint8_t *data, size_t length, size_t max_length);

struct as_error why;

/* Waiting for the disk would take nearly all the time. */
int fsync(int fd)
{
    (void)fd;
    return 0;
}

void insist_failed(const char *file, int line, const char *condition)
{
    fprintf(stderr, "%s:%d: ERROR: assertion failed: %s\nThe latest error was: %s\n", file, line,
            condition, why.message);
    abort();
}

static void check_warning(void *context, const char *message)
{
    (void)context;
    INSIST(*message);
}

static void check_failure(void *context, const struct as_error *error)
{
    check_warning(context, error->message);
}

const struct as_observer listener = {.warn = check_warning, .failure = check_failure};

const char *file_of(const char *bytes, size_t length)
{
    static struct as_file file;
    if (!file.is_open) {
        INSIST((file.fd = memfd_create("input", MFD_CLOEXEC)) >= 0);
        snprintf(file.path, sizeof file.path, "/proc/self/fd/%d", file.fd);
        file.is_open = true;
    }
    INSIST(as_file_write_at(&file, 0, bytes, length, &why));
    INSIST(ftruncate(file.fd, (off_t)length) == 0);
    return file.path;
}

static ssize_t append(void *text, const char *bytes, size_t length)
{
    as_strbuf_add(text, bytes, length);
    return (ssize_t)length;
}

FILE *stream_into(struct as_strbuf *text)
{
    FILE *stream = fopencookie(text, "w", (cookie_io_functions_t){.write = append});
    INSIST(stream);
    return stream;
}

bool same_text(const struct as_strbuf *a, const struct as_strbuf *b)
{
    return strcmp(as_strbuf_cstr(a), as_strbuf_cstr(b)) == 0;
}

/* clang-format off */
static const char *const edge_values[] = {
    "0", "1", "2", "3", "-1", "0.5", "1e-320", "1e-6", "1024", "65536", "1e6", "2147483647",
    "4294967296", "1e12", "1099511627776", "1125899906842624", "9007199254740991", "1e18",
    "9223372036854775807", "1e100", "1e308", "null", "true", "[]", "{}", "[0]", "\"\"", "\"a\""};
/* clang-format on */

static bool is_among(char c, const char *set)
{
    return c && strchr(set, c);
}

/* Where the value that starts at `at` ends, if it is a list or an object with all that it holds. */
static size_t value_end(const char *text, size_t length, size_t at)
{
    for (int depth = 0; at < length && (depth > 0 || !is_among(text[at], ",]})\t\n")); at++)
        depth += is_among(text[at], "[{(") - is_among(text[at], "]})");
    return at;
}

/* Byte mutations seldom leave a text parseable, so half of all mutations replace one whole
 * value. */
size_t LLVMFuzzerCustomMutator(uint8_t *data, size_t length, size_t max_length, unsigned seed)
{
    char *text = (char *)data;
    const char *edge = edge_values[as_hash(seed, 1) % AS_COUNT(edge_values)];
    size_t first = as_hash(seed, 2) % (2 * length + 1);
    while (first < length && !is_among(text[first++], ":=,[(\t"))
        continue;
    const size_t end = value_end(text, length, first), size = strlen(edge);
    if (first >= length || length - (end - first) + size > max_length)
        return LLVMFuzzerMutate(data, length, max_length);
    memmove(data + first + size, data + end, length - end);
    for (size_t i = 0; i < size; i++)
        text[first + i] = edge[i];
    return length - (end - first) + size;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t length)
{
    *why.message = '\0';
    try_input((const char *)data, length);
    return 0;
}
