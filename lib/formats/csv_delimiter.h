/* Detects and matches the delimiter between cells. A delimiter is a byte or one of the two
 * constants below, and 0 means that it is not known yet. */
#ifndef AS_FORMATS_CSV_DELIMITER_H
#define AS_FORMATS_CSV_DELIMITER_H

#include "core/input.h"

enum {
    AS_DELIMITER_WHITESPACE = 256, /* any run of spaces and tabs */
    AS_DELIMITER_COLONS,           /* :: */
};

/* Returns the length of the delimiter at the start of `text`, or 0. In a run of whitespace it
 * matches only the first character. */
static inline size_t as_delimiter_match(int delimiter, const char *text)
{
    if (delimiter < AS_DELIMITER_WHITESPACE)
        return (unsigned char)*text == delimiter;
    if (delimiter == AS_DELIMITER_WHITESPACE)
        return *text == ' ' || *text == '\t';
    return text[0] == ':' && text[1] == ':' ? 2 : 0;
}

/* For storing a delimiter as one character. The two constants become NUL, and are detected again
 * when the data is next read. */
static inline char as_delimiter_to_char(int delimiter)
{
    return (char)(delimiter < AS_DELIMITER_WHITESPACE ? delimiter : 0);
}

/* Detects the delimiter from the first lines, without consuming them. `width` is the number of
 * cells in a file with no header if that is known, and otherwise 0. "::" is a candidate only when
 * the width is known, because values often contain it. */
bool as_delimiter_detect(struct as_input *input, size_t width, int *delimiter,
                         struct as_error *err);

/* After that, returns the number of cells in the last of those lines that has this delimiter, or 0
 * if none has it. */
size_t as_delimiter_width(const struct as_input *input, int delimiter);

/* Returns the first of comma, semicolon, tab and bar that the line has outside quotes, or else
 * AS_DELIMITER_WHITESPACE. */
int as_delimiter_detect_in_line(const char *line);

#endif
