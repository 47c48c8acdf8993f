/* The unit tests' harness. TEST defines and registers a test; a failed CHECK ends it. */
#ifndef AS_TESTS_CHECK_H
#define AS_TESTS_CHECK_H

#include "core/alloc.h"
#include "core/random.h"

#include <math.h>
#include <string.h>

/* Each test gets a fresh error, an arena that is cleared after it, and a generator seeded from its
 * name and $AS_TEST_SEED. */
extern struct as_error err;
extern struct as_mem_arena arena;
extern struct as_random rng;

void check_register(const char *name, void (*test)(void));
_Noreturn void check_fail(const char *file, int line, const char *format, ...) AS_PRINTF(3);
_Noreturn void check_skip(const char *reason);
/* Shown with any later failure of this test: which case or seed it had reached. */
void check_context(const char *format, ...) AS_PRINTF(1);

/* Runs the tests whose names hold `filter`, and prints a line for each under this heading. */
void check_run(const char *heading, const char *filter);
/* Prints the totals, and returns the exit status. */
int check_finish(void);

/* A path in a folder that is removed after the test, and a file there with these bytes. */
const char *check_path(const char *name);
const char *check_file(const char *bytes, size_t length);
void *check_alloc(size_t count, size_t size);

/* A path under $AS_SHARED, or else ../shared. The test is skipped if nothing is there. */
const char *check_shared(const char *part, const char *name);

static inline int64_t random_in(int64_t lowest, int64_t highest)
{
    return lowest + (int64_t)as_random_below(&rng, (uint64_t)(highest - lowest + 1));
}

#define TEST(name)                                                                                 \
    static void name(void);                                                                        \
    __attribute__((constructor)) static void register_##name(void)                                 \
    {                                                                                              \
        check_register(#name, name);                                                               \
    }                                                                                              \
    static void name(void)

#define CHECK_THAT(condition, ...)                                                                 \
    ((condition) ? (void)0 : check_fail(__FILE__, __LINE__, __VA_ARGS__))
#define CHECK(condition) CHECK_THAT(condition, "%s", #condition)
#define CHECK_OK(call) CHECK_THAT(call, "%s: %s", #call, err.message)
#define CHECK_FAILS(call, substring)                                                               \
    (CHECK_THAT(!(call), "%s succeeded", #call),                                                   \
     CHECK_THAT(strstr(err.message, substring), "\"%s\" lacks \"%s\"", err.message, substring))
#define CHECK_TEXT(actual, expected)                                                               \
    CHECK_THAT(strcmp(actual, expected) == 0, "got \"%s\", not \"%s\"", actual, expected)
/* Written so that a NaN fails. */
#define CHECK_NEAR(actual, expected, tolerance)                                                    \
    CHECK_THAT(fabs((double)(actual) - (double)(expected)) <= (tolerance),                         \
               "%s is %.9g, not %.9g within %.3g", #actual, (double)(actual), (double)(expected),  \
               (double)(tolerance))
#define CHECK_EQUAL(actual, expected) CHECK_NEAR(actual, expected, 0)

#endif
