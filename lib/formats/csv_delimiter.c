/* Detects the delimiter of a text from how regularly each candidate occurs in its first lines. */
#include "formats/csv_delimiter.h"

#include <string.h>

enum { SAMPLE_BYTES = 1 << 16 };

struct text_cursor {
    const char *next, *end;
};

static struct text_cursor first_lines(const struct as_input *input)
{
    const size_t length = AS_MIN(as_input_available(input), SAMPLE_BYTES);
    const char *last_end = length == SAMPLE_BYTES ? memrchr(input->next, '\n', length) : NULL;
    return (struct text_cursor){.next = input->next,
                                .end = last_end ? last_end : input->next + length};
}

/* How often a delimiter occurs in one line, outside quotes. */
struct delimiter_counts {
    size_t all;
    size_t inner; /* before the last non-empty cell */
    bool has_text;
};

/* Consumes one line, which may continue past a line ending inside quotes. */
static struct delimiter_counts count_in_line(struct text_cursor *sample, int delimiter)
{
    struct delimiter_counts counts = {0};
    bool quoted = false, after_delimiter = true;
    for (char before = '\n'; sample->next < sample->end; before = sample->next[-1]) {
        char pair[2] = {*sample->next++};
        if (sample->next < sample->end)
            pair[1] = *sample->next;
        const size_t length = quoted ? 0 : as_delimiter_match(delimiter, pair);
        if (!quoted && (*pair == '\n' || *pair == '\r'))
            break;
        if (*pair == '"') /* a quote inside a cell, as in 5" nail, is literal */
            quoted = !quoted && (after_delimiter || strchr("\t,;| \"", before));
        if (length > 0) {
            counts.all += delimiter != AS_DELIMITER_WHITESPACE || !after_delimiter;
            sample->next += length - 1;
        } else if (*pair != ' ') {
            counts.inner = counts.all;
            counts.has_text = true;
        }
        after_delimiter = length > 0;
    }
    return counts;
}

struct delimiter_stats {
    size_t lines;   /* lines that have text */
    size_t repeats; /* lines with the same non-zero count as the line before */
    size_t width;   /* cells in the last line that has the delimiter */
};

/* A repeat of either count is enough: `all` varies with trailing delimiters, and `inner` with empty
 * cells. */
static struct delimiter_stats gather_stats(struct text_cursor sample, int delimiter)
{
    struct delimiter_stats stats = {0};
    struct delimiter_counts before = {0};
    while (sample.next < sample.end) {
        const struct delimiter_counts counts = count_in_line(&sample, delimiter);
        if (!counts.has_text)
            continue;
        stats.lines++;
        stats.repeats += (counts.all > 0 && counts.all == before.all) ||
                         (counts.inner > 0 && counts.inner == before.inner);
        stats.width = counts.all > 0 ? counts.inner + 1 : stats.width;
        before = counts;
    }
    return stats;
}

/* Matching the expected width outweighs one repeat, which a title can add by accident. */
static size_t score(struct delimiter_stats stats, size_t width)
{
    return stats.width == 0 ? 0 : 1 + 2 * stats.repeats + (stats.width == width ? 3 : 0);
}

/* Spaces occur in any text, so they must form at least three columns on most lines, and the best
 * other candidate must be weak. A bar counts as weak, since it also separates a cell's values. */
static bool whitespace_wins(struct delimiter_stats whitespace, struct delimiter_stats best,
                            int best_delimiter)
{
    const bool is_regular = whitespace.width > 2 && 2 * (whitespace.repeats + 1) > whitespace.lines;
    const bool best_is_weak =
        best.width < 2 || best_delimiter == '|' || 2 * best.repeats < whitespace.repeats;
    return is_regular && best_is_weak && whitespace.repeats > best.repeats;
}

/* The delimiter is the candidate whose count most often repeats from one line to the next. */
bool as_delimiter_detect(struct as_input *input, size_t width, int *delimiter, struct as_error *err)
{
    static const int candidates[] = {'\t', ',', ';', '|', AS_DELIMITER_COLONS};
    if (!as_input_expect_text(input, err) || !as_input_fill(input, SAMPLE_BYTES, err))
        return false;
    const struct text_cursor sample = first_lines(input);
    struct delimiter_stats best = {0};
    *delimiter = ',';
    const size_t ncandidates = AS_COUNT(candidates) - (width == 0); /* "::" needs a width */
    for (size_t i = 0; i < ncandidates; i++) {
        const struct delimiter_stats stats = gather_stats(sample, candidates[i]);
        if (score(stats, width) > score(best, width)) {
            best = stats;
            *delimiter = candidates[i];
        }
    }
    if (whitespace_wins(gather_stats(sample, AS_DELIMITER_WHITESPACE), best, *delimiter))
        *delimiter = AS_DELIMITER_WHITESPACE;
    return true;
}

size_t as_delimiter_width(const struct as_input *input, int delimiter)
{
    return gather_stats(first_lines(input), delimiter).width;
}

int as_delimiter_detect_in_line(const char *line)
{
    for (const char *candidate = ",;\t|"; *candidate; candidate++) {
        struct text_cursor cursor = {.next = line, .end = line + strlen(line)};
        if (count_in_line(&cursor, *candidate).all > 0)
            return *candidate;
    }
    return AS_DELIMITER_WHITESPACE;
}
