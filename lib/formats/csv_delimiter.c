#include "formats/csv_delimiter.h"

#include <string.h>

struct sample {
    const char *next, *end;
};

/* How often a line has a delimiter outside quotes: in all, and before its last cell with text. */
struct marks {
    size_t all, inner;
    bool has_text;
};

/* Passes one line, which may go on within quotes. */
static struct marks count_marks(struct sample *sample, int delimiter)
{
    struct marks marks = {0};
    bool quoted = false, after_mark = true;
    for (char before = '\n'; sample->next < sample->end; before = sample->next[-1]) {
        char pair[2] = {*sample->next++};
        if (sample->next < sample->end)
            pair[1] = *sample->next;
        const size_t parting = quoted ? 0 : as_delimiter_match(delimiter, pair);
        if (!quoted && (*pair == '\n' || *pair == '\r'))
            break;
        if (*pair == '"') /* one inside a cell, as in 5" nail, opens nothing */
            quoted = !quoted && (after_mark || strchr("\t,;| \"", before));
        if (parting > 0) {
            marks.all += delimiter != AS_DELIMITER_WHITESPACE || !after_mark;
            sample->next += parting - 1;
        } else if (*pair != ' ') {
            marks.inner = marks.all;
            marks.has_text = true;
        }
        after_mark = parting > 0;
    }
    return marks;
}

struct score {
    size_t lines;   /* with text */
    size_t repeats; /* of those, how many have as many marks as the one before, and not none */
    size_t width;   /* of the last that has any */
};

/* Either count may repeat: the first varies with trailing delimiters, the second with empty cells.
 */
static struct score score_of(struct sample sample, int delimiter)
{
    struct score score = {0};
    struct marks before = {0};
    while (sample.next < sample.end) {
        const struct marks marks = count_marks(&sample, delimiter);
        if (!marks.has_text)
            continue;
        score.lines++;
        score.repeats += (marks.all > 0 && marks.all == before.all) ||
                         (marks.inner > 0 && marks.inner == before.inner);
        score.width = marks.all > 0 ? marks.inner + 1 : score.width;
        before = marks;
    }
    return score;
}

/* The expected width outweighs one repeat, which a title can add by chance. */
static size_t merit(struct score score, size_t width)
{
    return score.width == 0 ? 0 : 1 + 2 * score.repeats + (score.width == width ? 3 : 0);
}

/* The delimiter is the candidate whose count most often repeats from one line to the next. Blanks
 * are everywhere, so they must make three columns on most lines, where no other does but the bar,
 * which also parts values. */
bool as_delimiter_detect(struct as_input *input, size_t width, int *delimiter, struct as_error *err)
{
    enum { SAMPLE = 1 << 16 };
    static const int candidates[] = {'\t', ',', ';', '|', AS_DELIMITER_COLONS};
    if (!as_input_expect_text(input, err) || !as_input_fill(input, SAMPLE, err))
        return false;
    struct sample sample = {input->next, input->next + AS_MIN(as_input_available(input), SAMPLE)};
    const char *last_end =
        sample.end - sample.next == SAMPLE ? memrchr(sample.next, '\n', SAMPLE) : NULL;
    sample.end = last_end ? last_end : sample.end;

    struct score best = {0};
    *delimiter = ',';
    for (size_t i = 0; i < AS_COUNT(candidates) - !width; i++) {
        const struct score score = score_of(sample, candidates[i]);
        if (merit(score, width) > merit(best, width)) {
            best = score;
            *delimiter = candidates[i];
        }
    }
    const struct score blanks = score_of(sample, AS_DELIMITER_WHITESPACE);
    if (blanks.width > 2 && blanks.repeats > best.repeats &&
        2 * (blanks.repeats + 1) > blanks.lines &&
        (best.width < 2 || *delimiter == '|' || 2 * best.repeats < blanks.repeats))
        *delimiter = AS_DELIMITER_WHITESPACE;
    return true;
}

int as_delimiter_detect_in_line(const char *line)
{
    for (const char *candidate = ",;\t|"; *candidate; candidate++)
        if (count_marks(&(struct sample){line, line + strlen(line)}, *candidate).all > 0)
            return *candidate;
    return AS_DELIMITER_WHITESPACE;
}
