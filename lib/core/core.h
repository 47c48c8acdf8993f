/* The base of every other module: errors, memory, strings, files, JSON records, options and
 * threads. This header holds the version and the small macros that nearly every file needs.
 *
 *     Errors       error.h: errors as values; observer.h: warnings and progress
 *     Memory       alloc.h: checked allocation and arenas
 *     Containers   hash_index.h, heap.h, sort.h, range.h
 *     Text         strbuf.h, utf8.h, number.h, names.h; embed.h: files built into the program
 *     Files        input.h: reading, with gzip and UTF-16; file.h: atomic writing; file_set.h:
 *                  several files at once; overwrite.h: guards for the file that is replaced
 *     JSON         json.h: strict reading; json_writer.h: writing
 *     Records      framer.h splits a stream, record.h edits one record, stage.h is the loop of
 *                  a pipeline stage, and record_file.h is the file behind --out
 *     Options      options.h: parsing and --help; unused_options.h: options without effect
 *     System       machine.h: clocks, cores and memory; cgroup.h, thread_pool.h, plugin.h, shell.h
 *     Randomness   random.h: seeded generators and hashes
 *
 * Library code neither prints nor exits. A call that fails returns false or NULL and fills *err.
 * Most objects are valid when zeroed, so one cleanup serves success and failure:
 *
 *     struct as_strbuf json = {0};
 *     as_json_begin(&json, NULL, '{');
 *     as_json_put_int(&json, "rows", rows);
 *     as_json_end(&json, '}');
 *     const bool ok = as_file_save(path, &json, err);
 *     as_strbuf_free(&json);
 */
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
#define AS_COMPARE(a, b) (((a) > (b)) - ((a) < (b))) /* -1, 0 or 1, for qsort */
#define AS_PLURAL(count) ((count) == 1 ? "" : "s")

#define AS_KIB ((int64_t)1 << 10)
#define AS_MIB ((int64_t)1 << 20)
#define AS_GIB ((int64_t)1 << 30)

#define AS_PRINTF(format_at) __attribute__((format(printf, format_at, (format_at) + 1)))

#endif
