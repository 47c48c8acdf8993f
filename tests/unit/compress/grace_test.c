/* Tests the parsing, validation and labelling of --grace_config. */
#include "compress/config.h"
#include "core/json_writer.h"
#include "tests/unit/train/source_fixture.h"

#define NON_ZEROS                                                                                  \
    "'compressor': 'threshold', 'memory': 'none', 'communicator': 'allgather', 'threshold': 0.0"
#define TOP_K "'compressor': 'topk', 'memory': 'residual', 'communicator': 'allgather'"

static struct as_grace_config parse(const char *text)
{
    struct as_grace_config grace;
    check_context("%s", text);
    CHECK_OK(as_grace_parse(&grace, text, capture_warnings(), &err));
    return grace;
}

static const char *to_string(void (*write)(const struct as_grace_config *, struct as_strbuf *),
                             struct as_grace_config grace)
{
    struct as_strbuf text = {0};
    write(&grace, &text);
    const char *copy = FORMAT("%s", as_strbuf_cstr(&text));
    as_strbuf_free(&text);
    return copy;
}

static void emit_object(const struct as_grace_config *grace, struct as_strbuf *out)
{
    as_json_begin(out, NULL, '{');
    as_grace_emit(grace, out);
    as_json_end(out, '}');
}

static void check_same_config(struct as_grace_config a, struct as_grace_config b)
{
    CHECK(a.sparsifier == b.sparsifier && a.ratio == b.ratio && a.threshold == b.threshold);
    CHECK(a.has_residual == b.has_residual && a.communicator == b.communicator);
    CHECK(a.index == b.index && a.value == b.value);
    CHECK(a.policy == b.policy && a.fpr == b.fpr);
    CHECK(a.degree == b.degree && a.levels == b.levels && a.bucket_size == b.bucket_size);
    CHECK(a.quantiles == b.quantiles && a.max_error == b.max_error);
    CHECK(a.micro_benchmark == b.micro_benchmark);
}

/* Checks that the text parses without warnings, has this label, and survives being written as
 * JSON and parsed again. */
static struct as_grace_config check_config(const char *text, const char *label)
{
    const struct as_grace_config grace = parse(text);
    CHECK_TEXT(warnings, "");
    CHECK_TEXT(to_string(as_grace_label, grace), label);
    check_same_config(parse(to_string(emit_object, grace)), grace);
    CHECK_TEXT(warnings, "");
    return grace;
}

TEST(grace_parses_the_published_configurations)
{
    struct as_grace_config grace =
        check_config("{" TOP_K ", 'compress_ratio': 0.01, 'deepreduce':'index', "
                     "'index':'bloom', 'micro-benchmark':True}",
                     "top 1% + bloom leftmost");
    CHECK(grace.micro_benchmark && grace.has_residual && grace.communicator == AS_ALLGATHER);
    grace = check_config("{'compressor': 'none', 'memory': 'none', 'communicator': 'allreduce'}",
                         "dense");
    CHECK(grace.index == AS_INDEX_ALL && !grace.has_residual && grace.communicator == AS_ALLREDUCE);
    check_config("{" NON_ZEROS "}", "threshold 0");
    check_config("{" NON_ZEROS ", 'deepreduce':'index', 'index':'bloom'}",
                 "threshold 0 + bloom leftmost");
    check_config("{" NON_ZEROS ", 'deepreduce':'value', 'value':'polyfit'}",
                 "threshold 0 + polyfit");
    grace = check_config("{" NON_ZEROS ", 'deepreduce':'value', 'value':'qsgd', 'buckets_num':128, "
                         "'quantum_num': 32}",
                         "threshold 0 + qsgd");
    CHECK(grace.bucket_size == 128 && grace.levels == 32 && grace.index == AS_INDEX_PLAIN);
    check_config("{" NON_ZEROS ", 'deepreduce':'both'}", "threshold 0 + bloom leftmost + polyfit");
    check_config("{" NON_ZEROS
                 ", 'deepreduce':'index', 'index':'bloom', 'policy':'p0', 'fpr':0.01}",
                 "threshold 0 + bloom p0 fpr 0.01");
    check_config("{" NON_ZEROS ", 'deepreduce':'both', 'index':'bloom', 'policy':'random', "
                 "'fpr':0.01, 'value':'qsgd'}",
                 "threshold 0 + bloom p1 fpr 0.01 + qsgd");
    grace = check_config("{'compressor': 'SKCompressCPU','num_quantiles':128, 'sparsifier': "
                         "'threshold', \\\n 'threshold': 0.0, 'memory': 'none', 'communicator': "
                         "'allgather'}",
                         "threshold 0 + SKCompress");
    CHECK(grace.index == AS_INDEX_SKETCHML && grace.value == AS_VALUE_QUANTILES);
    check_config("{" TOP_K ", 'compress_ratio': 0.1, 'deepreduce':'index', 'index':'bloom'}",
                 "top 10% + bloom leftmost");
}

TEST(grace_has_defaults_and_extensions)
{
    const struct as_grace_config defaults = {.ratio = 0.3,
                                             .threshold = 0.01,
                                             .index = AS_INDEX_ALL,
                                             .degree = 5,
                                             .levels = 127,
                                             .bucket_size = 512,
                                             .quantiles = 128,
                                             .max_error = 0.075};
    check_same_config(check_config("{}", "dense"), defaults);
    check_same_config(parse("{'deepreduce': None, 'fpr': null}"), defaults);

    struct as_grace_config grace =
        check_config("{" TOP_K ", 'deepreduce':'auto', 'max_error':0.02}", "top 30% + auto");
    CHECK(grace.index == AS_INDEX_AUTO && grace.value == AS_VALUE_AUTO && grace.max_error == 0.02);
    grace = check_config("{'compressor':'sketch', 'sparsifier':'topk', 'sketch':True, "
                         "'num_quantiles':64, 'communicator':'broadcast'}",
                         "top 30% + SKCompress sketch");
    CHECK(grace.value == AS_VALUE_SKETCH && grace.quantiles == 64);
    CHECK(check_config("{'compressor':'randomk'}", "random 30%").index == AS_INDEX_SEEDED);
    grace =
        check_config("{'compressor':'randomk', 'communicator':'allgather', 'deepreduce':'value',"
                     "'value':'polyfit_cpu', 'poly_degree':3}",
                     "random 30% + polyfit_cpu");
    CHECK(grace.index == AS_INDEX_SEEDED && grace.degree == 3);
    grace = check_config("{'communicator':'allgather', 'deepreduce':'auto'}", "dense + auto");
    CHECK(grace.index == AS_INDEX_ALL);
}

TEST(grace_accepts_every_alias)
{
    static const char *const policies[][2] = {{"leftmostK", "leftmost"}, {"policy_zero", "p0"},
                                              {"random", "p1"},          {"randomK", "p1"},
                                              {"conflict_sets", "p2"},   {"naive", "naive"}};
    for (size_t i = 0; i < AS_COUNT(policies); i++)
        check_config(FORMAT("{" TOP_K ",'deepreduce':'index','index':'bloom_cpu','policy':'%s'}",
                            policies[i][0]),
                     FORMAT("top 30%% + bloom %s", policies[i][1]));
    check_config("{'compressor':'SKCompressGPU','communicator':'allgather','micro_benchmark':True}",
                 "threshold 0.01 + SKCompress");
}

TEST(grace_parses_python_and_json)
{
    static const char *const texts[] = {
        "{\"compressor\":\"randomk\",\"compress_ratio\":0.25,\"micro-benchmark\":true}",
        " {\t'compressor' : \"randomk\" ,\r\n 'compress_ratio':.25, 'micro-benchmark':True, }\n",
        "{'compressor':'rand\\\nomk',\\\r\n'compress_ratio':+2_5E-2,'micro-benchmark':True}",
        "{\"compressor\":\"r\\u0061ndomk\",'compress_ratio':25.e-2,'micro-benchmark':True}",
    };
    for (size_t i = 0; i < AS_COUNT(texts); i++)
        CHECK(check_config(texts[i], "random 25%").micro_benchmark);
}

TEST(grace_warns_of_keys_with_no_effect)
{
    parse("{" TOP_K ", 'kernel':'cupy', 'world_size':8, 'sort':True, 'threshold':1, 'index':'rle',"
          "'fpr':0.1, 'quantum_num':3, 'sketch':True, 'max_error':0.1}");
    CHECK_WARNED("kernel has no effect: each backend has one top-k routine");
    CHECK_WARNED("world_size has no effect");
    CHECK_WARNED("sort has no effect: values are always sorted");
    CHECK_WARNED("threshold has no effect");
    CHECK_WARNED("index has no effect: it needs 'deepreduce': 'index' or 'both'");
    CHECK_WARNED("fpr has no effect");
    CHECK_WARNED("quantum_num has no effect");
    CHECK_WARNED("sketch has no effect");
    CHECK_WARNED("max_error has no effect");
}

TEST(grace_errors_name_the_key)
{
    static const char *const cases[][2] = {
        {"", "ends where a dictionary"},
        {"topk", "expected a dictionary"},
        {"{compressor: topk}", "expected a quoted key or } at byte 2"},
        {"{'compressor': topk}", "compressor: expected a quoted string"},
        {"{'compressor' 'topk'}", "compressor: expected a colon"},
        {"{'compressor': 'topk}", "closing quote"},
        {"{'compressor': 'topk\\", "closing quote"},
        {"{'compressor': 'to\npk'}", "printable text"},
        {"{'memory': 'none' 'fpr': 0.1}", "expected a comma or }"},
        {"{'memory': 'none'", "ends where a comma or }"},
        {"{,}", "expected a quoted key"},
        {"{} {}", "nothing after the dictionary"},
        {"{'fpr': [0.1]}", "fpr: expected"},
        {"{'fpr': 1/100}", "expected a comma"},
        {"{'fpr': abs(-1)}", "fpr: expected"},
        {"{'fpr': nan}", "fpr: expected"},
        {"{'fpr': 1e999}", "fpr: expected"},
        {"{'compresor': 'topk'}", "unknown key 'compresor'; did you mean 'compressor'?"},
        {"{'it\\'s \"x\"': 1}", "unknown key 'it's \"x\"'"},
        {"{'fpr': None, 'fpr': 0.1}", "'fpr' is given twice"},
        {"{'micro-benchmark': True, 'micro_benchmark': True}", "is given twice"},
        {"{'bucket_size': 1, 'buckets_num': 1}", "buckets_num is another name"},
        {"{'compressor': 3}", "compressor is a number; it must be a string"},
        {"{'compressor': 'top'}", "it must be none, topk, threshold, randomk"},
        {"{'compressor': 'powersgd'}", "GRACE's powersgd is not supported: compressor is"},
        {"{'memory': 'dgc'}", "GRACE's dgc is not supported: memory is"},
        {"{'communicator': 'alltoall'}", "GRACE's alltoall is not supported"},
        {"{'kernel': 'fast'}", "kernel is \"fast\""},
        {"{'compress_ratio': '0.1'}", "compress_ratio is the string"},
        {"{'compress_ratio': 0}", "compress_ratio is 0; it must be above 0 and at most 1"},
        {"{'fpr': 1}", "fpr is 1; it must be above 0 and below 1"},
        {"{'threshold': -1}", "threshold is -1"},
        {"{'quantum_num': 2.5}", "quantum_num is 2.5; it must be a whole number"},
        {"{'num_quantiles': 257}", "num_quantiles is 257"},
        {"{'sort': 1}", "sort is a number; it must be True or False"},
        {"{'compressor': 'topk'}", "allreduce, which is the default, cannot sum the messages of "
                                   "compressor 'topk'; give 'communicator': 'allgather'"},
        {"{'compressor': 'sketch', 'communicator': 'allreduce'}", "allreduce cannot sum"},
        {"{'compressor': 'randomk', 'deepreduce': 'value'}", "messages of deepreduce 'value'"},
        {"{'deepreduce': 'auto'}", "messages of deepreduce 'auto'"},
        {"{'deepreduce': 'both'}", "the compressor 'none' sends no indices"},
        {"{'compressor': 'sketch', 'deepreduce': 'index'}", "has its own codecs"},
    };
    for (size_t i = 0; i < AS_COUNT(cases); i++) {
        struct as_grace_config grace;
        check_context("%s", cases[i][0]);
        CHECK_FAILS(as_grace_parse(&grace, cases[i][0], capture_warnings(), &err), cases[i][1]);
        CHECK(err.code == AS_USAGE && *warnings == '\0');
    }
}

TEST(grace_keeps_at_least_one)
{
    const struct as_grace_config percent = {.ratio = 0.01}, all = {.ratio = 1};
    CHECK_EQUAL(as_grace_kept_count(&percent, 0), 0);
    CHECK_EQUAL(as_grace_kept_count(&percent, 16), 1);
    CHECK_EQUAL(as_grace_kept_count(&percent, 36864), 368);
    CHECK_EQUAL(as_grace_kept_count(&all, INT32_MAX), INT32_MAX);
}
