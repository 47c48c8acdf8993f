/* Tests the ratings source. */
#include "tests/unit/train/source_fixture.h"

#define OPEN(...)                                                                                  \
    as_ratings_open(&(struct as_source_options){__VA_ARGS__}, capture_warnings(), &err)

static double summary_value(const struct as_source *source, const char *key)
{
    const char *at = strstr(source->summary.data, FORMAT("\"%s\":", key));
    CHECK(at);
    return strtod(strchr(at, ':') + 1, NULL);
}

/* Each of three users rates 20 items, which overlap by half with the next user's. Their 6th and 8th
 * ratings tie for the latest. Before them all comes a user with one rating too few. */
static const char *small_file(const char *name, const char *header, const char *format)
{
    struct as_strbuf text = {0};
    as_strbuf_puts(&text, header);
    for (int u = -1; u < 3; u++) {
        for (int i = u < 0; i < 20; i++) {
            const char *cells[] = {FORMAT("u%d", u), FORMAT("%07d", u < 0 ? 90 + i : 10 * u + i),
                                   FORMAT("%d", i == 5 || i == 7 ? 1000 : i)};
            for (const char *c = format; *c; c++)
                as_strbuf_puts(&text, strchr("UIT", *c) ? cells[(*c == 'I') + 2 * (*c == 'T')]
                                                        : (char[]){*c, '\0'});
        }
    }
    return write_text(name, &text);
}

#define SMALL small_file("u.data", "", "U\tI\t4\tT\n")

TEST(shuffles_are_permutations_that_mix)
{
    for (uint64_t count = 1; count < 3000; count += 1 + count / 8) {
        const struct as_shuffle shuffle = as_shuffle_make(count, as_random_next(&rng));
        bool *seen = check_alloc(count, sizeof *seen);
        for (uint64_t i = 0; i < count; i++) {
            uint64_t at = as_shuffle_at(&shuffle, i);
            CHECK(at < count && !seen[at]);
            seen[at] = true;
        }
    }
    /* Where a number goes says nothing about where the next one does. */
    const uint64_t count = (uint64_t)1 << 40;
    const struct as_shuffle shuffle = as_shuffle_make(count, as_random_next(&rng));
    int pairs[16] = {0};
    for (uint64_t i = 0; i < 32000; i += 2)
        pairs[4 * (as_shuffle_at(&shuffle, i) >> 38) + (as_shuffle_at(&shuffle, i + 1) >> 38)]++;
    for (int k = 0; k < 16; k++)
        CHECK_NEAR(pairs[k], 1000, 160);
}

TEST(ratings_read_alike_in_every_layout)
{
    const uint64_t expected = digest(OPEN(.data = SMALL));
    CHECK(digest(OPEN(.data = check_path(""))) == expected);
    CHECK(digest(OPEN(.data = small_file("a.gz", "", "U::I::4::T\r\n"))) == expected);
    CHECK(digest(OPEN(.data = small_file("b", "", "U:1,x::I::4::T\n"))) == expected);
    CHECK(digest(OPEN(.data = small_file("c", "userId,movieId,rating,timestamp\n",
                                         "U,I,3.5,T\n"))) == expected);
    CHECK(digest(OPEN(.data = small_file(
                          "d", "My ratings\nwhen;;what;who\nTimestamp;Note;Item ID;User\n",
                          "T;\"a;b\";I;U\n"))) == expected);
}

TEST(ratings_are_found_by_other_names_by_dates_and_by_option)
{
    static const char *const layouts[][3] = {
        {"user_id:token\titem_id:token\ttimestamp:float\n", "U\tI\tT\n"},
        {"user_id,parent_asin,rating,timestamp\n", "U,I,4.0,T000\n# a note\n"},
        {"user,item,label,ts\n", "U,I,1,T\nU,9I,0,9999\nuser,item,label,ts\n"},
        {"book,day,reader\n", "I,T,U\n", "reader,book,day"},
        {"", "I,x,U,y,T\n", "3,1,5"},
    };
    const uint64_t expected = digest(OPEN(.data = SMALL));
    for (size_t i = 0; i < AS_COUNT(layouts); i++)
        CHECK(digest(OPEN(.data = small_file("r", layouts[i][0], layouts[i][1]),
                          .columns = layouts[i][2])) == expected);

    /* All times tie, or there are none. */
    static const char *const timeless[][2] = {
        {"user,item,rating\n", "U,I,4\n"},
        {"item;user;rating\n", "I;U;\n"},
        {"", "U::I::4\n"},
        {"", "U I\n"},
        {"", "U,I,2024-01-31\n"},
        {"", "U,I,4,2024-01-31\n"},
    };
    const uint64_t by_lines = digest(OPEN(.data = small_file("r", "", "U,I,4,0\n")));
    for (size_t i = 0; i < AS_COUNT(timeless); i++)
        CHECK(digest(OPEN(.data = small_file("r", timeless[i][0], timeless[i][1]))) == by_lines);
    CHECK(by_lines != expected && digest(OPEN(.data = SMALL, .columns = "1,2")) == by_lines);
    CHECK_FAILS(OPEN(.data = SMALL, .columns = "1"), "--columns names the user, the item");

    struct as_strbuf text = {0};
    for (int i = 0; i < 20; i++)
        as_strbuf_printf(&text, "u,%d,4,2024-01-31T12:00+%02d:00\n", i, i == 3 ? 0 : 1 + i / 2);
    struct as_source *source = OPEN(.data = write_text("r", &text));
    CHECK_OK(source);
    CHECK_EQUAL(all_held_out(source).features[1].ids[0], 3);
    as_source_close(source);
}

TEST(ratings_hold_out_the_latest_among_unseen_items)
{
    struct as_source *source = OPEN(.data = SMALL, .factors = 8, .mlp_dim = 12);
    CHECK_OK(source);
    CHECK(summary_value(source, "users") == 3 && summary_value(source, "items") == 40 &&
          summary_value(source, "ratings") == 60);
    CHECK(source->samples == 5 * 57 && !source->is_synthetic && source->ndense == 0);
    for (size_t t = 0; t < 4; t++)
        CHECK(source->task.tables[t].rows == (t % 2 ? 40 : 3) &&
              source->task.tables[t].dim == (t < 2 ? 8 : 12));

    const struct as_batch held = all_held_out(source);
    int listed[3][40] = {0}, users = 0;
    for (uint32_t s = 0; s < held.samples; s++) {
        const uint32_t user = held.features[0].ids[s], item = held.features[1].ids[s];
        CHECK(held.features[2].ids[s] == user && held.features[3].ids[s] == item);
        CHECK(listed[user][item]++ == 0);
        CHECK(held.labels[s] ? item == 10 * user + 7 : item - 10 * user >= 20);
        users += held.labels[s] == 1;
    }
    CHECK(users == 3 && held.samples > 3 * 15);
    as_source_close(source);
}

TEST(a_ratings_epoch_has_each_positive_once_and_four_negatives)
{
    struct as_source *source = OPEN(.data = SMALL);
    CHECK_OK(source);
    const struct as_epoch epochs[] = {FIRST_EPOCH,
                                      {.order_seed = 9, .draw_seed = 2},
                                      {.order_seed = 1, .draw_seed = 9},
                                      SECOND_EPOCH};
    uint64_t contents[4] = {0}, orders[4] = {0};
    for (size_t e = 0; e < AS_COUNT(epochs); e++) {
        const struct as_batch batch = whole_epoch(source, epochs[e]);
        int positives[3][40] = {0}, negatives[3] = {0};
        for (uint32_t s = 0; s < batch.samples; s++) {
            const uint32_t user = batch.features[0].ids[s], item = batch.features[1].ids[s];
            ++*(batch.labels[s] ? &positives[user][item] : &negatives[user]);
            contents[e] += hash_of_sample(source, &batch, s);
            orders[e] = as_hash(orders[e], user);
        }
        for (unsigned u = 0; u < 3; u++) {
            CHECK_EQUAL(negatives[u], 4 * 19);
            for (unsigned i = 0; i < 40; i++)
                CHECK_EQUAL(positives[u][i], i - 10 * u < 20 && i - 10 * u != 7);
        }
    }
    CHECK(contents[1] == contents[0] && orders[1] != orders[0]);
    CHECK(contents[2] != contents[0] && orders[2] == orders[0]);
    CHECK(contents[3] != contents[0] && orders[3] != orders[0]);
    check_slices(source, 50);
    as_source_close(source);
}

TEST(ties_and_nans_count_against_a_held_out_rating)
{
    struct as_source *source = OPEN(.data = SMALL);
    CHECK_OK(source);
    const struct as_batch held = all_held_out(source);
    float *logits = check_alloc(held.samples, sizeof *logits);
    struct as_evaluation evaluation = evaluate(source, logits);
    CHECK(evaluation.metrics[0] == 0 && evaluation.metrics[1] == 0);
    CHECK_NEAR(evaluation.loss, log(2), 1e-12);

    /* The three users' positives are tied with 0, 9 and 10 negatives. */
    for (uint32_t s = 0, negative = 0; s < held.samples; s++) {
        const uint32_t user = held.features[0].ids[s];
        negative = held.labels[s] ? 0 : negative + 1;
        logits[s] = negative <= (user ? 8 + user : 0) ? 1 : -1;
    }
    evaluation = evaluate(source, logits);
    CHECK_NEAR(evaluation.metrics[0], 2.0 / 3, 1e-12);
    CHECK_NEAR(evaluation.metrics[1], (1 + 1 / log2(11)) / 3, 1e-12);
    logits[1] = NAN;
    CHECK_NEAR(evaluate(source, logits).metrics[1], (1 / log2(3) + 1 / log2(11)) / 3, 1e-12);
    logits[0] = NAN;
    CHECK_NEAR(evaluate(source, logits).metrics[0], 1.0 / 3, 1e-12);
    as_source_close(source);
}

TEST(a_user_who_rated_everything_has_no_negatives)
{
    struct as_strbuf text = {0};
    for (int i = 0; i < 20; i++)
        as_strbuf_printf(&text, "1::%d::5::%d\n", i % 2, i);
    struct as_source *source = OPEN(.data = write_text("ratings.dat", &text));
    CHECK_OK(source);
    CHECK(source->held_out == 1 && evaluate(source, (float[]){0}).metrics[0] == 1);
    as_source_close(source);
}

TEST(bad_ratings_are_refused_at_their_line)
{
    static const char *const cases[][2] = {
        {"", "holds no ratings"},
        {"1::2::3::4\n", "none has more than 1"},
        {"1::2::3::4\n1::2::3\n", "r:2: the row has 3 cells"},
        {"1::2::3::4\n::2::3::4\n", "r:2: the user is empty"},
        {"1\t2\t3\t4\n\n1\t2\t3\tnoon\n", "r:3: the time is \"noon\""},
        {"1\t2\t3\tnoon\n1\t2\t3\t4\n", "r:1: this is neither a rating"},
        {"reader,book\n1,2\n", "r:1: this is neither a rating"},
        {"user,item,date\n1,2,01/02/2024\n", "r:2: the time is \"01/02/2024\""},
        {"user,item,released\n1,2,2024-01-02\n", "give --columns 'user,item,released'"},
    };
    CHECK_FAILS(OPEN(.data = check_path("")), "has no ratings.csv, ratings.dat or u.data");
    for (size_t i = 0; i < AS_COUNT(cases); i++)
        CHECK_FAILS(OPEN(.data = write_file("r", cases[i][0])), cases[i][1]);
}

TEST(fixed_tables_must_suit_the_ratings)
{
    const char *path = SMALL;
    const struct as_task *fixed_task = task_of(
        "{'tables':[{'name':'mlp_item_embed','rows':50,'dim':6,'weighted':true},"
        "{'name':'mf_user_embed','rows':3,'dim':4},{'rows':40,'dim':4},{'rows':9,'dim':6}]}");
    struct as_source *source = OPEN(.data = path, .fixed_task = fixed_task);
    CHECK_OK(source);
    CHECK_TEXT(source->task.tables[2].name, "mf_item_embed");
    CHECK_TEXT(source->task.tables[3].name, "mlp_user_embed");
    const struct as_batch held = all_held_out(source);
    CHECK(source->task.tables[0].rows == 50 && held.id_weights[0][held.samples - 1] == 1);
    for (size_t t = 0; t < 4; t++)
        CHECK_EQUAL(held.features[t].ids[0], t % 2 ? 0 : 7);
    as_source_close(source);

    CHECK_FAILS(OPEN(.data = path, .fixed_task = fixed_task, .factors = 8),
                "has dim 4, but mf_user_embed must have 8");
    CHECK_FAILS(OPEN(.fixed_task = fixed_task),
                "has 50 rows, but mlp_item_embed needs one for each of 1000 items");
    CHECK_FAILS(OPEN(.data = path, .fixed_task = task_of("{'tables':[{'rows':9,'dim':4}]}")),
                "it has 1 table with 1 feature, but ratings need four");
    CHECK(err.code == AS_BAD_PLAN);
}

TEST(saved_users_and_items_keep_their_rows)
{
    const char *path = SMALL, *folder = check_path("");
    struct as_source *first = OPEN(.data = path);
    CHECK_OK(first && first->ops->save(first, folder, &err));
    struct as_source *again = OPEN(.data = path, .fixed_task = &first->task, .run_folder = folder);
    CHECK_OK(again);
    CHECK(again->fingerprint == first->fingerprint && !*warnings);
    CHECK(digest(again) == digest(OPEN(.data = path)));

    /* Another tool has rewritten the items' numbers. */
    CHECK(digest(OPEN(.data = small_file("floats", "", "'U'\tI.0\t4\tT\n"),
                      .fixed_task = &first->task, .run_folder = folder)) ==
          digest(OPEN(.data = path)));

    /* The last user rates every item backwards, after two new ones; a new user rates as many. */
    struct as_strbuf text = {0};
    for (int i = 41; i >= 0; i--)
        as_strbuf_printf(&text, "new\t%07d\t1\t0\nu2\t%07d\t1\t%d\n", i, i, i);
    struct as_source *other =
        OPEN(.data = write_text("other", &text), .fixed_task = &first->task, .run_folder = folder);
    CHECK_OK(other);
    CHECK_WARNED("skipping 44 of 84 ratings");
    const struct as_batch held = all_held_out(other);
    CHECK(other->samples == 5 * 39 && held.features[0].ids[0] == 2 &&
          held.features[1].ids[0] == 39);
    as_source_close(other);

    CHECK_FAILS(OPEN(.data = small_file("strangers", "", "xU\tI\t4\tT\n"),
                     .fixed_task = &first->task, .run_folder = folder),
                "it was trained on other users or items");
    as_source_close(first);
}

TEST(synthetic_preferences_beat_popularity)
{
    enum { ITEMS = 1000 };
    struct as_source *source = OPEN(.data = NULL);
    CHECK_OK(source);
    CHECK(source->is_synthetic && summary_value(source, "users") == 1000 &&
          summary_value(source, "items") == ITEMS);
    const struct as_batch epoch = whole_epoch(source, FIRST_EPOCH), held = all_held_out(source);

    /* A candidate scores by how often it was rated together with the user's items. */
    uint32_t(*rated)[64] = check_alloc(1000, sizeof *rated), counts[1000] = {0};
    float(*together)[ITEMS] = check_alloc(ITEMS, sizeof *together);
    float *scores = check_alloc(held.samples, sizeof *scores);
    for (uint32_t s = 0; s < epoch.samples; s++) {
        const uint32_t user = epoch.features[0].ids[s], item = epoch.features[1].ids[s];
        for (uint32_t i = 0; epoch.labels[s] && i < counts[user]; i++)
            together[item][rated[user][i]] = ++together[rated[user][i]][item];
        if (epoch.labels[s])
            rated[user][counts[user]++] = item;
    }
    for (uint32_t s = 0; s < held.samples; s++)
        for (uint32_t user = held.features[0].ids[s], i = 0; i < counts[user]; i++)
            scores[s] += together[held.features[1].ids[s]][rated[user][i]];
    CHECK(summary_value(source, "popularity_hr10") < 0.3 &&
          evaluate(source, scores).metrics[0] > 0.7);
    as_source_close(source);
}

TEST(movietweetings_has_its_known_figures)
{
    struct as_source *source = OPEN(.data = shared_file("movietweetings"));
    CHECK_OK(source);
    CHECK(summary_value(source, "users") == 1154 && summary_value(source, "items") == 8174 &&
          summary_value(source, "ratings") == 47640);
    CHECK_NEAR(summary_value(source, "popularity_hr10"), 0.647, 0.01);
    as_source_close(source);
}
