/* What nearly every file needs: fixed-width types, the version and a few small macros. */
#ifndef AS_CORE_CORE_H
#define AS_CORE_CORE_H

#include <inttypes.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define AS_VERSION "0.1.0"

#define AS_COUNT(array) (sizeof(array) / sizeof((array)[0]))
#define AS_MIN(a, b) ((a) < (b) ? (a) : (b))
#define AS_MAX(a, b) ((a) > (b) ? (a) : (b))
#define AS_CEIL_DIV(a, b) (((a) + (b)-1) / (b))
#define AS_ROUND_UP(a, b) (AS_CEIL_DIV(a, b) * (b))
#define AS_COMPARE(a, b) (((a) > (b)) - ((a) < (b))) /* -1, 0 or 1, as qsort wants */
#define AS_PLURAL(count) ((count) == 1 ? "" : "s")

#define AS_KIB ((int64_t)1 << 10)
#define AS_MIB ((int64_t)1 << 20)
#define AS_GIB ((int64_t)1 << 30)

#define AS_PRINTF(format_at) __attribute__((format(printf, format_at, (format_at) + 1)))

#endif
