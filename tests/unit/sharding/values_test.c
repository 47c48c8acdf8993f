/* Tests how a log's cells are split into values, and how those are found in a vocabulary. */
#include "sharding/dataset/log_values.h"
#include "sharding/dataset/vocabulary.h"
#include "tests/unit/sharding/fixtures.h"

static struct as_value_key key_of(const char *text)
{
    return as_value_key(text, strlen(text));
}

TEST(spellings_of_a_value_have_one_plain_form)
{
    static const char *const groups[][12] = {{"12", "12.0", "12.", "12.000", "012", "+12", "1.2e1",
                                              "1.20E+01", "120e-1", "'12'", "=\"0012\""},
                                             {"100000", "1e5", "1e+05", "100,000", "100 000.0",
                                              "100\302\240000", "\302\240100000\302\240"},
                                             {"0", "000", "-0", "0.0", "0e7"},
                                             {"-7", "-07", "-7.0"},
                                             {"123456789012345678901", "1.23456789012345678901e20"},
                                             {"123456789012345678902"},
                                             {"ann", "'ann'", "\"ann\"", "b'ann'"},
                                             {"1.1"},
                                             {"1.10"},
                                             {"1"},
                                             {"1e"},
                                             {"1e100"},
                                             {"1-1"},
                                             {"1.0.0"},
                                             {"1e-1"},
                                             {"1,0000"},
                                             {"0,100"},
                                             {"e"},
                                             {"-"},
                                             {"."},
                                             {"''"},
                                             {"'"},
                                             {"'ann"},
                                             {"Ann"},
                                             {"9e99"}};
    for (size_t g = 0; g < AS_COUNT(groups); g++)
        for (const char *const *text = groups[g]; *text; text++)
            CHECK_THAT(key_of(*text).plain == as_hash_bytes(groups[g][0], strlen(groups[g][0])),
                       "%s is not %s", *text, groups[g][0]);
}

TEST(a_vocabulary_keeps_its_own_spellings_apart_and_finds_others)
{
    static const char *const values[] = {"7", "007", "0042", "12.0", "12", "1e3", "'x'"};
    static const char *const alike[][2] = {{"7.0", "7"},  {"42", "0042"},  {"42.0", "0042"},
                                           {"012", "12"}, {"1000", "1e3"}, {"x", "'x'"}};
    struct as_vocabulary vocabulary = as_vocabulary_init(0),
                         hashed = as_vocabulary_modulo(999, false);
    for (size_t i = 0; i < AS_COUNT(values); i++)
        CHECK_OK(as_vocabulary_add(&vocabulary, key_of(values[i]), &err));
    as_vocabulary_freeze(&vocabulary);
    CHECK(vocabulary.count == 6 && !as_vocabulary_knows(&vocabulary, key_of("8.0")));
    CHECK(as_vocabulary_row(&vocabulary, key_of("7")) !=
          as_vocabulary_row(&vocabulary, key_of("007")));
    for (size_t i = 0; i < AS_COUNT(alike); i++) {
        const struct as_value_key a = key_of(alike[i][0]), b = key_of(alike[i][1]);
        CHECK(as_vocabulary_knows(&vocabulary, a));
        CHECK_EQUAL(as_vocabulary_row(&vocabulary, a), as_vocabulary_row(&vocabulary, b));
        CHECK_EQUAL(as_vocabulary_row(&hashed, a), as_vocabulary_row(&hashed, b));
    }
    as_vocabulary_free(&vocabulary);
}

static uint32_t count_values(const char *cell, char mark)
{
    struct as_cell_values values = as_cell_values_begin(cell, mark);
    for (struct as_value_key key; as_cell_values_next(&values, &key);)
        continue;
    return values.count;
}

/* Returns the mark that the cells show in this order, or NUL if they leave it unclear. */
static char detect(const char *const cells[3], bool is_reversed)
{
    struct as_value_separator separator = as_value_separator_choose(NULL, "c", NULL);
    uint32_t counts[3];
    for (int i = 0; i < 3; i++) {
        const int at = is_reversed ? 2 - i : i;
        as_value_separator_detect(&separator, cells[at], i + 1);
        counts[at] = count_values(cells[at], separator.mark);
    }
    for (int i = 0; i < 3; i++)
        CHECK_EQUAL(counts[i], count_values(cells[i], separator.mark));
    return as_value_separator_check(&separator, "log", "c", &err) ? separator.mark : '\0';
}

TEST(cells_show_their_separator_in_any_order_or_leave_it_unclear)
{
    static const struct {
        char mark;
        const char *cells[3];
    } cases[] = {
        {'|', {"a", "", "[1, 2]"}},
        {'|', {"New York", "a", "New York|Paris"}},
        {' ', {"7", "7 41", "7 41 12"}},
        {' ', {"N7 N41 N12", "", "N3"}},
        {' ', {"0114508 0111161 0068646", "", ""}},
        {',', {"7,41", "7, 41, 12", "3.0,4.0"}},
        {'^', {"^", "7^41", "a^b"}},
        {';', {"Film Noir", "Drama;Film Noir", "7; 41"}},
        {0, {"Oslo", "New York", "Rome"}},
        {0, {"114 55", "SW1A 1AA", ""}},
        {0, {"114 55", "", ""}},
        {0, {"1 234 567", "555 123 4567", "01 23 45 67 89"}},
        {0, {"1,5", "1,234", ""}},
        {0, {"a,b,c", "", ""}},
        {0, {"Mozilla/5.0 (X11; Linux)", "AT&amp;T", "^_^"}},
        {0, {"7 41 12", "New York", ""}},
        {0, {"7 41 12", "7|41", ""}},
        {0, {"7;41", "7^41", ""}},
    };
    for (size_t i = 0; i < 2 * AS_COUNT(cases); i++)
        CHECK_THAT(detect(cases[i / 2].cells, i % 2) == cases[i / 2].mark, "case %zu", i / 2);
    CHECK(!detect((const char *[]){"[a;b]", "a;b", ""}, false));
    CHECK(count_values("{1,2}", ',') == 2 && count_values("(1,)", ',') == 1);
}

TEST(an_option_states_a_separator_before_a_header_does)
{
    static const struct {
        const char *option, *column;
        char mark;
    } cases[] = {
        {NULL, "a:token", '\0'},     {NULL, "a:token_seq", ' '},
        {",", "a:token_seq", ','},   {"=", "a", '='},
        {"b=none", "a", '|'},        {"A=^,none", "a:token", '^'},
        {"none,a=space", "b", '\0'}, {"b=,,my a= ", "my_a", ' '},
        {"a=tab", "a", '\t'},
    };
    for (size_t i = 0; i < AS_COUNT(cases); i++) {
        CHECK_OK(as_value_separator_check_option(cases[i].option, NULL, &err));
        CHECK_EQUAL(as_value_separator_choose(cases[i].option, cases[i].column, NULL).mark,
                    cases[i].mark);
    }
    static const char *const wrong[] = {"", "ab", "a=", "a=bc", "a=b,cd"};
    for (size_t i = 0; i < AS_COUNT(wrong); i++)
        CHECK_FAILS(as_value_separator_check_option(wrong[i], NULL, &err), "must be one character");
}
