/* Tests the click sources: the synthetic generator, and logs with their vocabularies. */
#include "sharding/dataset/import.h"
#include "sharding/dataset/length_histogram.h"
#include "sharding/dataset/vocabulary.h"
#include "tests/unit/train/source_fixture.h"

#include <sys/stat.h>

#define OPEN(...) as_clicks_open(&(struct as_source_options){__VA_ARGS__}, capture_warnings(), &err)

static uint32_t length_of(const struct as_ids *ids, size_t s)
{
    return ids->offsets[s + 1] - ids->offsets[s];
}

/* The generator */

TEST(synthetic_labels_depend_on_the_ids_and_the_dense_inputs)
{
    struct as_source *source = OPEN(.dim = 4);
    CHECK_OK(source);
    CHECK(source->is_synthetic && source->nfeatures == 8 && source->task.tables[7].dim == 4);
    const struct as_batch epoch = train_on(source, FIRST_EPOCH, 0, 5000),
                          held = all_held_out(source);
    float *scores = check_alloc(held.samples, sizeof *scores), clicks[50] = {0}, shown[50] = {0};
    for (uint32_t s = 0; s < epoch.samples; s++) {
        clicks[epoch.features[0].ids[s]] += epoch.labels[s];
        shown[epoch.features[0].ids[s]]++;
    }
    for (uint32_t s = 0; s < held.samples; s++)
        scores[s] = clicks[held.features[0].ids[s]] / (shown[held.features[0].ids[s]] + 1);
    CHECK(evaluate(source, scores).metrics[0] > 0.6);
    for (uint32_t s = 0; s < held.samples; s++)
        scores[s] = held.dense_inputs[13 * s] - held.dense_inputs[13 * s + 1];
    CHECK(evaluate(source, scores).metrics[0] > 0.6);
    CHECK_EQUAL(evaluate(source, held.labels).metrics[0], 1);

    /* Its own tables, under other names and widths, give the same samples. */
    struct as_strbuf record = {0};
    for (size_t t = 0; t < 8; t++)
        as_strbuf_printf(&record, "%s{'rows':%d,'dim':8,'pooling_factor':%g}", t ? "," : "",
                         (int)source->task.tables[t].rows,
                         as_table_pooling_factor(&source->task.tables[t]));
    struct as_source *planned =
        OPEN(.fixed_task = task_of(FORMAT("{'tables':[%s]}", record.data)), .dim = 4);
    CHECK_OK(planned);
    CHECK_WARNED("--dim has no effect");
    const struct as_batch again = train_on(planned, FIRST_EPOCH, 4000, 5000);
    for (size_t s = 0; s < again.samples; s++)
        CHECK(hash_of_sample(planned, &again, s) == hash_of_sample(source, &epoch, 4000 + s));
    CHECK(planned->fingerprint == source->fingerprint);
    as_strbuf_free(&record);
    as_source_close(planned);
    as_source_close(source);
}

TEST(synthetic_clicks_serve_any_tables)
{
    static const double factors[] = {1, 0, 0.25, 20.5, 1.5};
    struct as_source *source =
        OPEN(.fixed_task =
                 task_of("{'tables':[{'rows':4294967295,'dim':4,'pooling_factor':1},{'rows':"
                         "0,'dim':4,'pooling_factor':0},"
                         "{'rows':7,'dim':4,'weighted':true,'features':[{'pooling_factor':0."
                         "25},{'pooling_factor':20.5}]},"
                         "{'rows':1,'dim':4,'pooling_factor':1.5}]}"));
    CHECK_OK(source);
    struct as_batch held = all_held_out(source);
    for (size_t f = 0; f < AS_COUNT(factors); f++)
        CHECK_NEAR(held.features[f].count / 1e4, factors[f],
                   0.03 * sqrt(factors[f]) + 0.01 * factors[f]);
    CHECK(as_ids_rows_needed(&held.features[0]) > 4e9);
    CHECK(held.id_weights[3][0] >= 0.5 && held.id_weights[3][0] != held.id_weights[3][1]);
    struct as_feature reuse;
    CHECK_OK(as_ids_compute_stats(&held.features[0], &reuse, &err));
    CHECK(reuse.bins[0] > 0.8 && reuse.bins[9] + reuse.bins[10] > 0);

    as_batch_reset(&held, source);
    CHECK_OK(source->ops->held_out(source, (struct as_range){.end = 2}, &held, &err));
    as_batch_pad(&held, source, 100);
    checked(source, held, 100);
    for (size_t s = 2; s < 100; s++)
        CHECK(!held.labels[s] && !held.dense_inputs[13 * s + 12] &&
              !length_of(&held.features[3], s));
    as_source_close(source);

    CHECK_FAILS(OPEN(.fixed_task = task_of("{'tables':[{'rows':4294967296,'dim':4}]}")),
                "ids reach only");
}

TEST(synthetic_clicks_are_reshuffled_each_epoch)
{
    struct as_source *source = OPEN(.fixed_task = task_of("{'tables':[{'rows':99,'dim':4}]}"));
    CHECK_OK(source);
    const struct as_batch a = whole_epoch(source, FIRST_EPOCH),
                          b = whole_epoch(source, SECOND_EPOCH);
    uint64_t difference = 0, unmoved = 0;
    for (size_t s = 0; s < a.samples; s++) {
        difference += hash_of_sample(source, &a, s) - hash_of_sample(source, &b, s);
        unmoved += hash_of_sample(source, &a, s) == hash_of_sample(source, &b, s);
    }
    CHECK(a.samples == 100000 && difference == 0 && unmoved < 20);
    as_source_close(source);
}

/* Building blocks */

TEST(a_vocabulary_finds_every_value_and_no_other)
{
    for (size_t count = 0; count < 20000; count = 3 * count + 1) {
        struct as_vocabulary vocabulary = as_vocabulary_init(0);
        for (size_t i = 0; i < count; i++) /* the even ones, and at both extremes */
            CHECK_OK(as_vocabulary_add(
                &vocabulary, as_value_key_of_hash(i < 2 ? 2 - 4 * i : as_random_next(&rng) << 1),
                &err));
        as_vocabulary_freeze(&vocabulary);
        for (size_t i = 0; i < count; i++) {
            CHECK_EQUAL(as_vocabulary_row(&vocabulary, as_value_key_of_hash(vocabulary.hashes[i])),
                        i);
            CHECK_EQUAL(
                as_vocabulary_row(&vocabulary, as_value_key_of_hash(vocabulary.hashes[i] + 1)),
                count);
        }
        CHECK_EQUAL(as_vocabulary_row(&vocabulary, as_value_key_of_hash(1)), count);
        as_vocabulary_free(&vocabulary);
    }
}

TEST(max_ids_is_a_tight_upper_bound)
{
    struct as_length_histogram lengths = {0};
    uint32_t descending[200];
    int64_t sum = 0;
    for (size_t i = 0; i < AS_COUNT(descending); i++) {
        descending[i] =
            i ? (uint32_t)(descending[i - 1] * (0.8 + 0.2 * as_random_real(&rng))) : UINT32_MAX;
        as_length_histogram_add(&lengths, descending[i]);
    }
    for (int64_t n = 1; n <= (int64_t)AS_COUNT(descending); n++) {
        sum += descending[n - 1];
        CHECK(as_length_histogram_max_ids(&lengths, n, 1) >= sum &&
              as_length_histogram_max_ids(&lengths, n, 1) <= sum + sum / 8);
    }
}

TEST(short_numbers_are_read_as_strtod_reads_them)
{
    for (int trial = 0; trial < 2000; trial++) {
        const char *text = FORMAT("%.*f", (int)random_in(0, 12),
                                  as_random_normal(&rng) * pow(10, (double)random_in(-3, 9)));
        double value;
        CHECK_OK(as_cell_real(text, "it", -1e300, 1e300, &value, &err));
        CHECK_EQUAL(value, strtod(text, NULL));
    }
    CHECK_FAILS(as_cell_real("-.", "it", -1, 1, &(double){0}, &err), "not a number");
}

/* Logs */

#define SHOP                                                                                       \
    "user,I1,tags,Click,I2\n"                                                                      \
    "ann,3,a|b|c,1,-0.5\n"                                                                         \
    "bob,,,0,NaN\n"                                                                                \
    ",,,,\n"                                                                                       \
    "ann,1e3,\"['c', 'bob']\",1.0,0\n"                                                             \
    ",0, a ,0,7\n"

static const char *const both = "user,tags";

TEST(a_log_gives_labels_dense_inputs_and_bags)
{
    const char *path = write_file("log.csv.gz", SHOP);
    struct as_source *source = OPEN(.data = path, .valid_data = path, .columns = both);
    CHECK_OK(source);
    CHECK_WARNED("skipping 1 empty row");
    const struct as_table *tables = source->task.tables;
    CHECK(source->samples == 4 && source->held_out == 4 && source->ndense == 2);
    CHECK(tables[0].rows == 3 && tables[1].rows == 5 && tables[1].dim == 16);
    CHECK(as_table_pooling_factor(tables) == 0.75 && as_table_pooling_factor(tables + 1) == 1.5);
    CHECK_TEXT(tables[1].name, "tags");

    const struct as_batch held = all_held_out(source);
    const double numbers[] = {log(4), -log(1.5), 0, 0, log(1001), 0, 0, log(8)};
    const uint32_t lengths[] = {3, 0, 2, 1};
    const uint32_t *users = held.features[0].ids, *tags = held.features[1].ids;
    for (size_t i = 0; i < AS_COUNT(numbers); i++)
        CHECK_NEAR(held.dense_inputs[i], numbers[i], 1e-6);
    for (size_t s = 0; s < 4; s++)
        CHECK(held.labels[s] == !(s % 2) && length_of(&held.features[1], s) == lengths[s]);
    CHECK(users[0] == users[2] && users[0] != users[1] && tags[0] == tags[5] && tags[2] == tags[3]);
    as_source_close(source);

    CHECK_OK(source = OPEN(.data = path, .columns = "tags", .dense_columns = "none",
                           .value_separator = "none", .max_rows = 2));
    CHECK(source->samples == 3 && source->held_out == 1 && source->ndense == 0);
    CHECK(source->task.tables->rows == 2 && source->ops->max_ids(source, 0, 1) == 1);
    digest(source);
}

TEST(a_long_bag_may_end_one_epoch_and_start_the_next)
{
    struct as_source *source =
        OPEN(.data = write_file("log", "y,a\n0,a|b|c|d|e\n0,a\n1,a\n0,a\n1,a\n"), .columns = "a");
    CHECK_OK(source);
    CHECK(source->ops->max_ids(source, 0, 1) == 5 && source->ops->max_ids(source, 0, 3) == 11);
    CHECK_EQUAL(source->ops->max_ids(source, 0, 6), 18);
    as_source_close(source);
}

TEST(auc_is_the_share_of_pairs_won_with_ties_at_half)
{
    enum { COUNT = 200 };
    struct as_strbuf text = {0};
    float logits[COUNT];
    double halves = 0, pairs = 0, loss = 0;
    as_strbuf_puts(&text, "label,a\n");
    for (int s = 0; s < COUNT; s++) {
        as_strbuf_printf(&text, "%d,x\n", s % 3 == 0);
        logits[s] = (float)random_in(-3, 3);
        loss += log(1 + exp((s % 3 ? 1.0 : -1.0) * logits[s])) / COUNT;
    }
    for (int click = 0; click < COUNT; click += 3) {
        for (int other = 0; other < COUNT; other++) {
            pairs += other % 3 != 0;
            halves += other % 3 ? 1 + AS_COMPARE(logits[click], logits[other]) : 0;
        }
    }
    const char *path = write_text("log", &text);
    struct as_source *source = OPEN(.data = path, .valid_data = path, .columns = "a");
    CHECK_OK(source);
    CHECK_NEAR(evaluate(source, logits).metrics[0], halves / (2 * pairs), 1e-12);
    CHECK_NEAR(evaluate(source, logits).loss, loss, 1e-12);
    for (int s = 0; s < COUNT; s++)
        logits[s] = s % 3 ? NAN : INFINITY;
    CHECK(evaluate(source, logits).metrics[0] == 0 && isinf(evaluate(source, logits).loss));
    as_source_close(source);

    CHECK_OK(source =
                 OPEN(.data = path, .valid_data = write_file("one class", "a;label\nx;1\ny;1\n"),
                      .columns = "a"));
    CHECK(isnan(evaluate(source, (float[]){0, 1}).metrics[0]));
    as_source_close(source);
}

TEST(a_bad_log_is_refused_at_its_line)
{
    static const char *const cases[][2] = {
        {"", "is empty"},
        {"click,I1,a\n", "has a header but no samples"},
        {"click,I1,a\n0,1,x\n", "has one sample"},
        {"click,I1,a\n0,1,x\n2,1,x\n",
         "log:3: the label in column click is \"2\"; it must be 0 or 1"},
        {"click,I1,a\n0,1,x\n,1,x\n", "log:3: the label in column click is \"\""},
        {"click,I1,a\n0,1,x\n0,ten,x\n", "log:3: a dense input: I1 is \"ten\""},
        {"click,I1,a\n0,1,x\n0,1\n", "log:3: the row has 2 cells"},
        {"sold,a\n0,x\n", "--label-column; its columns are \"sold\", \"a\""},
        {"click,b\n0,x\n", "log:1: no column is named \"a\""},
    };
    for (size_t i = 0; i < AS_COUNT(cases); i++)
        CHECK_FAILS(OPEN(.data = write_file("log", cases[i][0]), .columns = "a"), cases[i][1]);
    const char *path = write_file("log", SHOP), *fifo = check_path("fifo");
    CHECK_FAILS(OPEN(.data = path),
                "not a Criteo log, so name its categorical columns with --columns");
    CHECK_FAILS(OPEN(.data = path, .columns = "user,click", .label_column = "click"),
                "cannot also be the label");
    CHECK_FAILS(OPEN(.data = path, .columns = both, .dense_columns = "click"),
                "cannot also be a dense input");
    CHECK_FAILS(
        OPEN(.data = path, .valid_data = write_file("valid", "user,tags,click\n"), .columns = both),
        "valid:1: no column is named \"I1\"");
    CHECK(mkfifo(fifo, 0600) == 0);
    CHECK_FAILS(OPEN(.data = fifo), "is a pipe");
    CHECK_FAILS(OPEN(.data = path, .no_header = true), "--no-header needs --columns");
    CHECK(err.code == AS_USAGE);
}

TEST(untidy_logs_are_read_or_warned_about)
{
    struct as_strbuf text = {0};
    for (int row = 0; row < 2; row++) {
        as_strbuf_puts(&text, "1\tNaN");
        for (int i = 2; i < 40; i++)
            as_strbuf_puts(&text, i < 14 ? "\t7" : "\t68fd1e64");
        as_strbuf_putc(&text, '\n');
    }
    struct as_source *source = OPEN(.data = write_text("criteo", &text));
    CHECK_OK(source);
    CHECK(source->nfeatures == 26 && source->ndense == 13 && source->samples == 1);
    as_source_close(source);

    digest(OPEN(.data = write_file("log", "y,user,tags\n0,\"a\nb\",c\n0,a,b|c\n0,a,b|c\n0,a,b|c\n"),
                .columns = both));
    digest(OPEN(.data = write_file("log", "y;I1;a\n0;12;x\n0;1.382;x\n"), .columns = "a"));
    CHECK_WARNED("column I1 has numbers like 1.382");
    digest(
        OPEN(.data = write_file("log", "y;I1;a\n0;12;x\n0;1.382;x\n0;0.382;x\n"), .columns = "a"));
    CHECK_TEXT(warnings, "");
}

/* Streaming */

enum { PAGE = 65536, LONG_LOG = 4 * PAGE + 100 };

/* Each row's dense input is its number. */
static const char *long_log(const char *name, int rows, const char *bag)
{
    struct as_strbuf text = {0};
    as_strbuf_puts(&text, "A title\nlabel,I1,a\n");
    for (int r = 0; r < rows; r++)
        as_strbuf_printf(&text, "%d,%d,%s\n", r % 7 == 0, r, bag);
    return write_text(name, &text);
}

static int64_t row_of(const struct as_batch *batch, size_t s)
{
    return llround(expm1((double)batch->dense_inputs[s]));
}

TEST(a_long_log_is_shuffled_within_pages)
{
    struct as_source *source = OPEN(.data = long_log("log.gz", LONG_LOG, "x"), .columns = "a");
    CHECK_OK(source);
    CHECK(source->held_out == LONG_LOG / 10 && source->samples == LONG_LOG - LONG_LOG / 10);
    CHECK(source->pending_bytes > 10 * PAGE);
    const struct as_batch epoch = whole_epoch(source, FIRST_EPOCH), held = all_held_out(source),
                          next = train_on(source, SECOND_EPOCH, 0, 1000);
    bool *seen = check_alloc(LONG_LOG, sizeof *seen);
    int alike = 0;
    for (uint32_t s = 0; s < epoch.samples; s++) {
        const int64_t row = row_of(&epoch, s);
        CHECK(row / PAGE == s / PAGE && row < source->samples && !seen[row]);
        CHECK_EQUAL(epoch.labels[s], row % 7 == 0);
        seen[row] = true;
        alike += s < 1000 &&
                 (row == s || row == row_of(&next, s) || row + PAGE == row_of(&epoch, s + PAGE));
    }
    CHECK(alike < 5);
    for (uint32_t s = 0; s < held.samples; s++)
        CHECK_EQUAL(row_of(&held, s), source->samples + s);
    CHECK_EQUAL(evaluate(source, held.labels).metrics[0], 1);
    check_slices(source, 8);
    as_source_close(source);
}

TEST(a_log_that_changes_is_an_error_unless_it_is_in_memory)
{
    const char *path = long_log("log", 2 * PAGE + 1, "x|y");
    struct as_source *source = OPEN(.data = path, .columns = "a");
    CHECK_OK(source);
    struct as_batch batch = alloc_batch(source, 10);
    static const struct {
        int rows;
        const char *bag;
    } changes[] = {{PAGE, "x|z"}, {PAGE, "x|y|z"}, {PAGE, "x,y"}, {PAGE - 1, "x|y"}};
    for (size_t i = 0; i < AS_COUNT(changes); i++) {
        long_log("log", changes[i].rows, changes[i].bag);
        CHECK_FAILS(
            source->ops->train(source, FIRST_EPOCH, (struct as_range){.end = 10}, &batch, &err),
            "has changed since it was first read");
    }
    CHECK(remove(path) == 0 && batch.samples == 0);
    all_held_out(source);
    as_source_close(source);

    CHECK_OK(source = OPEN(.data = write_file("log", SHOP), .columns = both));
    CHECK(remove(path) == 0);
    digest(source);
}

/* Mappings */

static const char *import(const char *path, struct as_log_options log, const char *delimiter,
                          int64_t max_rows)
{
    struct as_import_options options = {
        .path = path, .delimiter = delimiter, .log = log, .folder = as_folder_defaults()};
    options.folder.out_dir = check_path("folder");
    options.folder.max_rows = max_rows;
    options.folder.force = true;
    CHECK_OK(as_import(&options, NULL, &err));
    return options.folder.out_dir;
}

static const struct as_task *plan_in(const char *folder, const char *tables)
{
    return task_of(FORMAT("{'data_dir':'%s','tables':[%s]}", folder, tables));
}

#define TABLE(name, rows) "{'name':'" name "','rows':" #rows ",'dim':4}"

TEST(a_plan_from_an_import_gives_the_same_ids_as_none)
{
    const char *path = write_file("log", SHOP), *tables = TABLE("user", 3) "," TABLE("tags", 4);
    const uint64_t expected = digest(OPEN(.data = path, .columns = both, .max_rows = 4));
    const char *folder = import(path, (struct as_log_options){.columns = both}, NULL, 4);
    CHECK(digest(OPEN(.data = path, .fixed_task = plan_in(folder, tables))) == expected);
    CHECK(digest(OPEN(.data = path, .fixed_task = plan_in(
                                        folder, TABLE("a", 30) "," TABLE("b", 40)))) == expected);
    CHECK(digest(OPEN(.data = path,
                      .fixed_task = plan_in(folder, TABLE("tags", 4) "," TABLE("User", 3)))) ==
          digest(OPEN(.data = path, .columns = "tags,user", .max_rows = 4)));
    CHECK(digest(OPEN(.data = path, .fixed_task = plan_in(folder, TABLE("tags", 9)),
                      .columns = "tags")) ==
          digest(OPEN(.data = path, .columns = "tags", .max_rows = 4)));
    CHECK(digest(OPEN(.data = path, .fixed_task = plan_in(check_path("gone"), tables),
                      .columns = both)) == expected);
    CHECK_WARNED("gone has gone");

    CHECK_FAILS(OPEN(.data = path, .fixed_task = plan_in(folder, TABLE("user", 3))),
                FORMAT("have 1 feature, but %s has 2 categorical columns", path));
    CHECK_FAILS(
        OPEN(.data = path, .fixed_task = plan_in(folder, TABLE("user", 3) "," TABLE("item", 9))),
        "left for feature 1 (item)");
    CHECK_FAILS(OPEN(.data = path, .fixed_task = plan_in(folder, tables), .columns = "user,I1"),
                "has no column \"I1\"");
    CHECK_FAILS(
        OPEN(.data = path, .fixed_task = plan_in(folder, TABLE("user", 2) "," TABLE("tags", 4))),
        "table 0 (user) has 2 rows, but");
    CHECK(strstr(err.message, "maps column user to 3") && err.code == AS_BAD_PLAN);
    write_file("folder/table_configs.json", "{\"log\":{},\"tables\":[{\"name\":\"user\"}]}");
    CHECK_FAILS(OPEN(.data = path, .fixed_task = plan_in(folder, tables)),
                "table_configs.json: table 0");
}

#define INFERRED(rows) "{'name':'a','rows':" #rows ",'dim':4,'rows_inferred':true}"

static int64_t rows_of(struct as_source *source)
{
    CHECK_OK(source);
    const int64_t rows = source->task.tables->rows;
    digest(source);
    return rows;
}

TEST(inferred_rows_grow_for_new_values_up_to_any_limit)
{
    const char *part = write_file("part", "y,a\n0,1\n1,2\n"),
               *path = write_file("log", "y,a\n0,1\n1,2\n0,3\n1,4\n0,5\n1,6\n");
    const char *folder = import(part, (struct as_log_options){.columns = "a"}, NULL, 0);
    const struct as_task *plan = plan_in(folder, INFERRED(3));
    CHECK(digest(OPEN(.data = path, .fixed_task = plan)) ==
          digest(OPEN(.data = path, .columns = "a")));
    CHECK_EQUAL(rows_of(OPEN(.data = path, .fixed_task = plan)), 7);
    CHECK_EQUAL(rows_of(OPEN(.data = path, .fixed_task = plan, .max_rows = 5)), 5);
    CHECK_EQUAL(rows_of(OPEN(.data = path, .fixed_task = plan, .loads_weights = true)), 3);
    CHECK_WARNED("67% of the values in column a are not in");

    CHECK_EQUAL(rows_of(OPEN(.data = path, .fixed_task = plan_in(folder, TABLE("a", 3)))), 3);
    CHECK_WARNED("more values than the 3 rows that are stated");
    CHECK(digest(OPEN(.data = path, .fixed_task = plan_in(folder, TABLE("a", 30)))) ==
          digest(OPEN(.data = path, .columns = "a")));
    import(part, (struct as_log_options){.columns = "a"}, NULL, 4);
    CHECK_EQUAL(rows_of(OPEN(.data = path, .fixed_task = plan_in(folder, INFERRED(3)))), 4);
}

/* The digest of a validation log, under a training log or the mapping that was saved from it. */
static uint64_t held_out_digest(const char *train, const char *valid,
                                struct as_source_options options)
{
    options.data = write_file("train", train);
    options.valid_data = write_file("valid", valid);
    return digest(as_clicks_open(&options, capture_warnings(), &err));
}

TEST(a_second_log_finds_the_first_logs_values_however_it_is_written)
{
    static const char *const forms[] = {
        "y,I1,a,b\n0,5,12.0,7.0\n1,6,100000.0,x\n",
        "y,I1,a,b\n0,5,0012,7\n1,6,1e+05,x\n",
        "y,I1,a,b\n0,5,\" 12 \",=\"007\"\n1,6,'100000',\"\"\"x\"\"\"\n",
        "B;a;I1;Y\n007;12;5;0\nB;a;I1;Y\n# a note\nx;100000;6;1\n",
        "0,5,12,007\n1,6,100000,x\n",
        "My export\n0\t5\t12\t007\n1\t6\t100000\tx\n",
    };
    const char *train = "y,I1,a,b\n0,5,12,007\n1,6,100000,x\n", *folder = check_path("");
    for (int64_t max_rows = 0; max_rows <= 2; max_rows += 2) {
        const struct as_source_options options = {.columns = "a,b", .max_rows = max_rows};
        const uint64_t expected = held_out_digest(train, train, options);
        struct as_source *saved =
            OPEN(.data = check_path("train"), .columns = "a,b", .max_rows = max_rows);
        CHECK_OK(saved && saved->ops->save(saved, folder, &err));
        for (size_t i = 0; i < AS_COUNT(forms); i++) {
            CHECK(held_out_digest(train, forms[i], options) == expected);
            CHECK(held_out_digest(forms[i], train,
                                  (struct as_source_options){.run_folder = folder,
                                                             .fixed_task = &saved->task}) ==
                  expected);
        }
        as_source_close(saved);
    }
    const struct as_source_options numbered = {
        .columns = "3,4", .label_column = "1", .no_header = true};
    CHECK(held_out_digest(forms[4], train, numbered) ==
          held_out_digest(forms[4], forms[4], numbered));
    CHECK_FAILS(OPEN(.data = write_file("train", train), .columns = "a,b",
                     .valid_data = write_file("valid", "sold,age,d,c\n0,5,007,12\n")),
                "valid:1: no column is named \"a\"");
}

TEST(a_data_folder_says_how_to_read_its_log)
{
    const char *path = write_file("log", "1:a+b:c\n0:b:c\n0:d+a:e\n");
    const char *folder = import(
        path, (struct as_log_options){.columns = "2,3", .value_separator = "+", .no_header = true},
        ":", 0);
    struct as_source *source =
        OPEN(.data = path, .fixed_task = plan_in(folder, TABLE("2", 4) "," TABLE("3", 3)),
             .label_column = "1");
    CHECK_OK(source);
    CHECK(source->samples == 2 && whole_epoch(source, FIRST_EPOCH).features[0].count == 3);
    as_source_close(source);
}

TEST(features_that_share_a_table_share_its_vocabulary)
{
    const char *path = write_file("log", SHOP), *folder = check_path(""),
               *shared = "{'rows':99,'dim':4,'weighted':true,'pooling':'mean','features':[{'name':'"
                         "tags'},{'name':'user'}]}";
    const struct as_task *fixed_task = task_of(FORMAT("{'tables':[%s]}", shared));
    struct as_source *source =
        OPEN(.data = path, .valid_data = path, .fixed_task = fixed_task, .columns = both);
    CHECK_OK(source && source->ops->save(source, folder, &err));
    const struct as_batch held = all_held_out(source);
    CHECK(source->task.tables->pooling == AS_MEAN && source->task.tables->rows == 99);
    CHECK(held.features[0].ids[4] == held.features[1].ids[1] &&
          held.id_weights[0][5] == 1); /* bob */
    CHECK(digest(source) == digest(OPEN(.data = path, .valid_data = path, .fixed_task = fixed_task,
                                        .run_folder = folder)));
    CHECK(!strstr(warnings, "share a table"));

    const uint64_t expected = digest(OPEN(.data = path, .fixed_task = fixed_task, .columns = both));
    fixed_task = plan_in(import(path, (struct as_log_options){.columns = both}, NULL, 0), shared);
    CHECK(digest(OPEN(.data = path, .fixed_task = fixed_task)) == expected);
    digest(OPEN(.data = path, .fixed_task = fixed_task, .loads_weights = true));
    CHECK_WARNED("columns tags and user share a table");
    CHECK_FAILS(OPEN(.data = path, .columns = "user",
                     .fixed_task = task_of("{'tables':[{'rows':0,'dim':4,'pooling_factor':0}]}")),
                "has no rows");
}

TEST(a_saved_mapping_reads_another_log_alike)
{
    const char *folder = check_path(""),
               *path =
                   write_file("log", "sold,age,user,\"tags, all\"\n1,30,ann,a+b\n0,40,bob,c+d+e\n");
    const struct as_task *fixed_task =
        task_of("{'tables':[{'rows':3,'dim':4},{'rows':4,'dim':4}]}");
    struct as_source *first =
        OPEN(.data = path, .valid_data = path, .fixed_task = fixed_task, .columns = "user,tags all",
             .dense_columns = "age", .label_column = "sold", .value_separator = "+");
    CHECK_OK(first && first->ops->save(first, folder, &err));
    const struct as_batch before = all_held_out(first);

    /* Saving over the file that is in use is fine. */
    struct as_source *again = OPEN(.data = path, .valid_data = path, .fixed_task = fixed_task,
                                   .run_folder = folder, .columns = "tags all,user");
    CHECK_OK(again && again->ops->save(again, folder, &err));
    CHECK(again->fingerprint == first->fingerprint);
    CHECK(digest(again) == digest(OPEN(.data = path, .valid_data = path, .fixed_task = fixed_task,
                                       .run_folder = folder)));

    const char *other = write_file(
        "other", "tags, all\tuser\tsold\tage\nc+d+e\tbob\t0\t40\n\tcy\t0\t1\n\tdi\t0\t1\n");
    CHECK_OK(again = OPEN(.data = other, .valid_data = other, .fixed_task = fixed_task,
                          .run_folder = folder));
    CHECK_WARNED("67% of the values in column user are not in");
    const struct as_batch after = all_held_out(again);
    CHECK(hash_of_sample(again, &after, 0) == hash_of_sample(first, &before, 1));
    CHECK(after.features[0].ids[1] == 2 && again->fingerprint != first->fingerprint);
    as_source_close(again);
    as_source_close(first);

    CHECK_OK(again = OPEN(.fixed_task = fixed_task, .run_folder = folder));
    CHECK_WARNED("the samples are now synthetic");
    as_source_close(again);
}

TEST(criteo_needs_no_options_and_matches_its_import)
{
    const char *path = shared_file("criteo/train.csv.gz"),
               *tiny = shared_file("criteo/train.tiny.csv.gz");
    struct as_source *source = OPEN(.data = path, .valid_data = path);
    struct as_trace trace;
    CHECK_OK(source &&
             as_trace_open_folder(&trace, import(path, (struct as_log_options){0}, NULL, 0), &err));
    CHECK(source->samples == 7200 && source->nfeatures == 26 && source->ndense == 13);
    const struct as_batch held = all_held_out(source);
    for (int64_t t = 0; t < 26; t++) {
        struct as_ids ids;
        CHECK_OK(as_trace_read(&trace, t, 7200, 0, &ids, &err));
        CHECK(ids.count == held.features[t].count &&
              memcmp(ids.ids, held.features[t].ids, ids.count * sizeof *ids.ids) == 0);
        as_ids_free(&ids);
    }
    struct as_task planned = source->task;
    planned.data_dir = check_path("folder");
    CHECK(digest(OPEN(.data = path, .valid_data = tiny, .fixed_task = &planned)) ==
          digest(OPEN(.data = path, .valid_data = tiny)));
    digest(OPEN(.data = tiny, .valid_data = path, .fixed_task = &planned));
    as_trace_close(&trace);
    as_source_close(source);
}
