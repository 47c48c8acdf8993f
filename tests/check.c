/* Registers and runs the unit tests. A failed check leaves its test by longjmp. */
#include "check.h"

#include "core/file.h"

#include <ftw.h>
#include <setjmp.h>
#include <stdarg.h>
#include <stdlib.h>

struct as_error err;
struct as_mem_arena arena;
struct as_random rng;

enum outcome { PASSED, FAILED, SKIPPED };

static struct {
    const char *name;
    void (*run)(void);
} tests[1024];
static size_t ntests;
static int totals[3];
static jmp_buf test_exit;
static char context[256], details[2048], folder[PATH_MAX];

void check_register(const char *name, void (*test)(void))
{
    if (ntests == AS_COUNT(tests))
        abort();
    tests[ntests].name = name;
    tests[ntests++].run = test;
}

void check_fail(const char *file, int line, const char *format, ...)
{
    int length = snprintf(details, sizeof details, "\n     %s:%d: %s%s", file, line, context,
                          *context ? ": " : "");
    va_list args;
    va_start(args, format);
    vsnprintf(details + length, sizeof details - (size_t)length, format, args);
    va_end(args);
    longjmp(test_exit, FAILED);
}

void check_skip(const char *reason)
{
    snprintf(details, sizeof details, " (%s)", reason);
    longjmp(test_exit, SKIPPED);
}

void check_context(const char *format, ...)
{
    va_list args;
    va_start(args, format);
    vsnprintf(context, sizeof context, format, args);
    va_end(args);
}

void *check_alloc(size_t count, size_t size)
{
    void *items = as_mem_arena_alloc(&arena, count, size, &err);
    CHECK_OK(items);
    return items;
}

const char *check_shared(const char *part, const char *name)
{
    const char *shared = getenv("AS_SHARED");
    const char *path =
        as_mem_arena_format(&arena, &err, "%s/%s/%s", shared ? shared : "../shared", part, name);
    CHECK_OK(path);
    if (!as_path_exists(path))
        check_skip(as_mem_arena_format(&arena, &err, "no %s/%s under $AS_SHARED", part, name));
    return path;
}

const char *check_path(const char *name)
{
    if (!*folder) {
        const char *parent = getenv("TMPDIR");
        CHECK_OK(
            as_path_join(folder, parent && *parent ? parent : "/tmp", "autoshard-XXXXXX", &err));
        CHECK(mkdtemp(folder));
    }
    char *path = check_alloc(PATH_MAX, 1);
    CHECK_OK(as_path_join(path, folder, name, &err));
    return path;
}

const char *check_file(const char *bytes, size_t length)
{
    const char *path = check_path("file");
    remove(path); /* truncating instead would make some file systems wait for the disk */
    FILE *file = fopen(path, "we");
    CHECK(file && fwrite(bytes, 1, length, file) == length && fclose(file) == 0);
    return path;
}

static int remove_entry(const char *path, const struct stat *status, int type, struct FTW *place)
{
    (void)status, (void)type, (void)place;
    return remove(path);
}

static enum outcome run_test(void (*test)(void))
{
    switch (setjmp(test_exit)) {
    case FAILED:
        return FAILED;
    case SKIPPED:
        return SKIPPED;
    default:
        test();
        return PASSED;
    }
}

void check_run(const char *heading, const char *filter)
{
    static const char *const labels[] = {"ok  ", "FAIL", "skip"};
    const char *seed = getenv("AS_TEST_SEED");
    for (size_t i = 0; i < ntests; i++) {
        if (filter && !strstr(tests[i].name, filter))
            continue;
        rng = as_random_stream(seed ? strtoull(seed, NULL, 10) : 0, tests[i].name);
        err = (struct as_error){0};
        *context = *details = *folder = '\0';
        enum outcome outcome = run_test(tests[i].run);
        totals[outcome]++;
        printf("%s %s: %s%s\n", labels[outcome], heading, tests[i].name, details);
        fflush(stdout);
        if (*folder)
            nftw(folder, remove_entry, 8, FTW_DEPTH | FTW_PHYS);
        as_mem_arena_clear(&arena);
    }
}

int check_finish(void)
{
    printf("%d passed, %d failed, %d skipped\n", totals[PASSED], totals[FAILED], totals[SKIPPED]);
    return totals[FAILED] > 0 || totals[PASSED] == 0;
}
