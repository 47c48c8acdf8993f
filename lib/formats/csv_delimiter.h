/* What parts the cells of delimited text, and how that is found. A delimiter is a byte, or one of
 * the two below; 0 is none yet. */
#ifndef AS_FORMATS_CSV_DELIMITER_H
#define AS_FORMATS_CSV_DELIMITER_H

#include "core/input.h"

enum {
    AS_DELIMITER_WHITESPACE = 256, /* any run of spaces and tabs */
    AS_DELIMITER_COLONS,       /* :: */
};

/* The length of the delimiter that `text` starts with, or 0. Of a run, the first blank counts. */
static inline size_t as_delimiter_match(int delimiter, const char *text)
{
    if (delimiter < AS_DELIMITER_WHITESPACE)
        return (unsigned char)*text == delimiter;
    if (delimiter == AS_DELIMITER_WHITESPACE)
        return *text == ' ' || *text == '\t';
    return text[0] == ':' && text[1] == ':' ? 2 : 0;
}

/* For a file that keeps it as a character. What is none is kept as NUL, and is found again. */
static inline char as_delimiter_to_char(int delimiter)
{
    return (char)(delimiter < AS_DELIMITER_WHITESPACE ? delimiter : 0);
}

/* From the first lines of the input, which stay unread. `width` is the number of cells in a file
 * with no header, if that is known, or else 0. Only then is :: tried, as values often hold it. */
bool as_delimiter_detect(struct as_input *input, size_t width, int *delimiter, struct as_error *err);

/* For a line by itself: a comma, semicolon, tab or bar outside quotes, or else AS_DELIMITER_WHITESPACE. */
int as_delimiter_detect_in_line(const char *line);

#endif
