/* Tests the CSV and pickle readers. */
#include "formats/csv.h"
#include "formats/pickle.h"
#include "tests/check.h"

TEST(random_csv_rows_round_trip_in_every_dialect)
{
    static const char *const line_ends[] = {"\n", "\r\n", "\r"};
    static const char alphabet[] = "ab,;\t\"\n|";
    for (int trial = 0; trial < 300; trial++) {
        char cells[4][3][8] = {0}, delimiter = "\t,;|"[trial % 4];
        struct as_strbuf text = {0};
        for (size_t i = 0; i < 12; i++) {
            char *cell = cells[i / 3][i % 3];
            *cell = 'x';
            as_strbuf_puts(&text, "\"x");
            for (int64_t c = 1, length = random_in(0, 5); c <= length; c++) {
                cell[c] = alphabet[random_in(0, sizeof alphabet - 2)];
                as_strbuf_add(&text, cell[c] == '"' ? "\"\"" : &cell[c], cell[c] == '"' ? 2 : 1);
            }
            cell[strlen(cell)] = 'y';
            as_strbuf_printf(&text, "y\"%s",
                             i % 3 < 2 ? (char[]){delimiter, ' ', '\0'} : line_ends[trial % 3]);
        }
        struct as_input input;
        struct as_csv_reader reader = {.input = &input, .delimiter = delimiter};
        CHECK_OK(as_input_open(&input, check_file(text.data, text.length), &err));
        for (size_t row = 0; row < 4; row++) {
            CHECK_OK(as_csv_next_row(&reader, &err) == AS_NEXT_ITEM && reader.count == 3);
            for (size_t c = 0; c < 3; c++)
                CHECK_TEXT(reader.cells[c], cells[row][c]);
        }
        CHECK(as_csv_next_row(&reader, &err) == AS_NEXT_END);
        as_csv_reader_free(&reader);
        as_input_close(&input);
        as_strbuf_free(&text);
    }
}

TEST(regional_numbers_parse_unless_ambiguous)
{
    static const struct {
        const char *text;
        double value;
    } reals[] = {{"1.5", 1.5},        {"1,5", 1.5},        {"0,250", 0.25}, {"1.250", 1.25},
                 {"1,234.5", 1234.5}, {"1 234,5", 1234.5}, {"2e-1", 0.2}},
      integers[] = {{"100,000", 1e5},
                    {"1.000.000", 1e6},
                    {"1_000", 1e3},
                    {"12\xc2\xa0"
                     "345",
                     12345},
                    {"1e6", 1e6},
                    {"12.0", 12}};
    double real;
    int64_t integer;
    for (size_t i = 0; i < AS_COUNT(reals); i++)
        CHECK_OK(as_cell_real(reals[i].text, "x", 0, 1e9, &real, &err) && real == reals[i].value);
    for (size_t i = 0; i < AS_COUNT(integers); i++)
        CHECK_OK(as_cell_int(integers[i].text, "x", 0, INT32_MAX, &integer, &err) &&
                 (double)integer == integers[i].value);
    CHECK_FAILS(as_cell_int("100.000", "rows", 0, INT32_MAX, &integer, &err),
                "thousands or decimals");
    CHECK_FAILS(as_cell_real("1,250", "x", 0, 1e9, &real, &err), "thousands or decimals");
    CHECK_FAILS(as_cell_int("1,00,0", "rows", 0, INT32_MAX, &integer, &err), "\"1,00,0\"");
    CHECK_FAILS(as_cell_real("n/a", "x", 0, 1e9, &real, &err), "not a number");
}

TEST(times_are_read_unless_they_are_ambiguous)
{
    static const struct {
        const char *text;
        double after_midnight;
    } times[] = {
        {"1706659200", 0},
        {"2024-01-31", 0},
        {"2024/1/31", 0},
        {"31.01.2024 01:00", 3600},
        {"31 January 2024", 0},
        {"Jan 31, 2024", 0},
        {"2024-01-31T00:01:02.5Z", 62.5},
        {"2024-01-31 02:00:00+01:00", 3600},
        {"2024-01-31 00:00:00 UTC", 0},
    };
    static const char *const wrong[] = {"01/02/2024", "01/02/03", "2024-13-01", "2024-01-31 noon",
                                        ""};
    double time;
    for (size_t i = 0; i < AS_COUNT(times); i++) {
        CHECK_OK(as_cell_time(times[i].text, "x", &time, &err));
        CHECK_EQUAL(time, 1706659200 + times[i].after_midnight);
    }
    for (size_t i = 0; i < AS_COUNT(wrong); i++)
        CHECK_FAILS(as_cell_time(wrong[i], "x", &time, &err), "written like 2024-01-31");
}

/* {"t": the 3 elements from offset 2 of a storage of 5} */
static const char tensor_pickle[] = "\x80\x02}q\x00X\x01\0\0\0tctorch._utils\n_rebuild_tensor_v2\n("
                                    "(X\x07\0\0\0storagectorch\nLongStorage\n"
                                    "X\x01\0\0\0"
                                    "0X\x03\0\0\0cpuK\x05tQK\x02K\x03\x85K\x01\x85\x89"
                                    "ccollections\nOrderedDict\n)RtRs.";

static bool unpickle(const char *bytes, size_t length)
{
    struct as_pickle pickle = {0};
    size_t used;
    bool ok = as_pickle_read(&pickle, bytes, length, &used, &err) != NULL;
    as_pickle_free(&pickle);
    return ok;
}

TEST(a_pickled_tensor_is_read_as_data)
{
    struct as_pickle pickle = {0};
    size_t used;
    const struct as_pickle_value *root =
        as_pickle_read(&pickle, tensor_pickle, sizeof tensor_pickle, &used, &err);
    CHECK_OK(root && used == sizeof tensor_pickle - 1);
    const struct as_torch_view *view = as_pickle_dict_get(root, "t")->view;
    CHECK(view->offset == 2 && view->rank == 1 && view->shape[0] == 3 && view->storage->count == 5);
    as_pickle_free(&pickle);
}

TEST(an_empty_tensor_starts_where_its_storage_does)
{
    char empty[sizeof tensor_pickle];
    struct as_pickle pickle = {0};
    size_t used;
    memcpy(empty, tensor_pickle, sizeof empty);
    char *offset = (char *)memmem(empty, sizeof empty, "QK\x02K\x03", 5) + 2;
    offset[0] = 100;
    offset[2] = 0;
    const struct as_pickle_value *root = as_pickle_read(&pickle, empty, sizeof empty, &used, &err);
    CHECK_OK(root);
    const struct as_torch_view *view = as_pickle_dict_get(root, "t")->view;
    CHECK(view->offset == 0 && view->shape[0] == 0);
    as_pickle_free(&pickle);
}

TEST(a_pickle_with_an_unknown_global_or_a_bad_view_is_refused)
{
    static const char call[] = "\x80\x02"
                               "cposix\ngetpid\n)R.";
    char beyond[sizeof tensor_pickle];
    CHECK_FAILS(unpickle(call, sizeof call), "posix.getpid, which is refused");
    memcpy(beyond, tensor_pickle, sizeof beyond);
    ((char *)memmem(beyond, sizeof beyond, "QK\x02", 3))[2] = 3;
    CHECK_FAILS(unpickle(beyond, sizeof beyond), "reaches outside its storage");
}

TEST(a_damaged_pickle_fails_cleanly)
{
    int refused = 0;
    for (size_t length = 0; length < sizeof tensor_pickle - 1; length++)
        CHECK_FAILS(unpickle(tensor_pickle, length), "cut short");
    for (int trial = 0; trial < 20000; trial++) {
        char bytes[sizeof tensor_pickle];
        memcpy(bytes, tensor_pickle, sizeof bytes);
        for (int64_t changes = random_in(1, 3); changes > 0; changes--)
            bytes[random_in(0, sizeof bytes - 1)] =
                (char)(trial % 2 ? random_in(0, 255) : "(t)RQ]aesuhq.\x85\x86"[random_in(0, 14)]);
        refused += !unpickle(bytes, sizeof bytes);
    }
    CHECK(refused > 10000);
}
