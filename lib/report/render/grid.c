/* Lays out a table for the terminal or as HTML. */
#include "report/render/grid.h"

#include "report/render/escape.h"

#include <string.h>

void as_grid_add(struct as_grid *grid, const char *cell)
{
    as_strbuf_add(&grid->cells, cell, strlen(cell) + 1);
    grid->count++;
}

void as_grid_add_pair(struct as_grid *grid, const char *first, const char *second)
{
    as_strbuf_printf(&grid->cells, "%s ", first);
    as_grid_add(grid, second);
}

void as_grid_add_all(struct as_grid *grid, const char *const *cells)
{
    for (; *cells; cells++)
        as_grid_add(grid, *cells);
}

void as_grid_end_headings(struct as_grid *grid)
{
    grid->columns = grid->count;
}

static const char *next_cell(const char *cell)
{
    return cell + strlen(cell) + 1;
}

/* The number of cells to write, which is 0 if an allocation failed while the grid was filled. */
static size_t writable_cells(const struct as_grid *grid, struct as_strbuf *out)
{
    out->failed |= grid->cells.failed;
    return grid->cells.failed || grid->columns == 0 ? 0 : grid->count;
}

static void clear(struct as_grid *grid)
{
    as_strbuf_free(&grid->cells);
    *grid = (struct as_grid){0};
}

/* The approximate width in terminal columns: CJK characters and emoji take two. */
static int display_width(const char *text)
{
    int width = 0;
    for (const unsigned char *c = (const unsigned char *)text; *c; c++)
        width += (*c & 0xc0) == 0x80 ? 0 : (*c >= 0xe3 && *c <= 0xed) || *c >= 0xf0 ? 2 : 1;
    return width;
}

void as_grid_text(struct as_grid *grid, struct as_strbuf *out)
{
    const size_t count = writable_cells(grid, out);
    int widths[AS_GRID_MAX_COLUMNS] = {0};
    const char *cell = grid->cells.data;
    for (size_t i = 0; i < count; i++, cell = next_cell(cell))
        widths[i % grid->columns] = AS_MAX(widths[i % grid->columns], display_width(cell));

    cell = grid->cells.data;
    for (size_t i = 0; i < count; i++, cell = next_cell(cell)) {
        const size_t column = i % grid->columns;
        const int padding = widths[column] - display_width(cell);
        as_strbuf_printf(out, "%s%*s", column ? "  " : "\n", column ? padding : 0, "");
        as_put_sanitized(out, cell, "");
        as_strbuf_printf(out, "%*s", column ? 0 : padding, "");
    }
    as_strbuf_puts(out, count > 0 ? "\n" : "");
    clear(grid);
}

void as_grid_html(struct as_grid *grid, struct as_strbuf *out)
{
    const size_t count = writable_cells(grid, out);
    const char *cell = grid->cells.data;
    as_strbuf_puts(out, count > 0 ? "<div class=\"wide\"><table>\n<thead>" : "");
    for (size_t i = 0; i < count; i++, cell = next_cell(cell)) {
        const bool is_heading = i < grid->columns, is_label = i % grid->columns == 0;
        const char *tag = is_heading || is_label ? "th" : "td";
        as_strbuf_printf(out, "%s<%s%s>", is_label ? "<tr>" : "", tag,
                         is_label && !is_heading ? " scope=\"row\"" : "");
        as_html_escape(out, cell);
        as_strbuf_printf(out, "</%s>", tag);
        if ((i + 1) % grid->columns == 0)
            as_strbuf_puts(out, is_heading ? "</tr></thead>\n" : "</tr>\n");
    }
    as_strbuf_puts(out, count > 0 ? "</table></div>\n" : "");
    clear(grid);
}
