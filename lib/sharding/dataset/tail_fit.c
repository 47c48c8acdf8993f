/* Weighs some 300 hypotheses about the rates of the cold rows by how well they explain the counts.
 *
 * A hypothesis is a power law over some of the rows, and a uniform background over the others. That
 * covers Zipf's law with or without a flat head, hot sets, and tables that are only partly used. */
#include "sharding/dataset/tail_fit.h"

#include "sharding/dataset/ids.h"

#include <math.h>
#include <stdlib.h>

/* A row that was counted over 8 times is hot, and its count is taken for its rate. */
enum { HOT_BIN = 4, BINS };

/* Rates lie on a grid that falls from 2^TOP_OCTAVE. A law reaches down to FIRST_STEP at least. */
enum { STEPS_PER_OCTAVE = 2, TOP_OCTAVE = 10, FIRST_STEP = 6 * STEPS_PER_OCTAVE, MAX_STEPS = 100 };
enum { BACKGROUNDS = 16, UNBOUNDED = MAX_STEPS };

/* From some lowest rate, and for `octaves` above it, the number of rows at a step of the grid is
 * proportional to rate^-alpha. Zipf's law with exponent s has alpha = 1/s and no highest rate, and
 * a hot set has a single rate. */
struct power_law {
    double alpha;
    int octaves;
    double prior;
};

/* These are tried with every background. */
static const struct power_law partial_laws[] = {
    {0, 0, 15},          {0.5, 2, 1},          {0.5, 4, 1},         {0.5, 6, 1},
    {0.5, 8, 1},         {0.75, 10, 1},        {1, 4, 1},           {1, 8, 1},
    {1.4, 6, 1},         {0.55, UNBOUNDED, 1}, {0.7, UNBOUNDED, 1}, {0.8, UNBOUNDED, 1},
    {0.9, UNBOUNDED, 1}, {1, UNBOUNDED, 1},    {1.2, UNBOUNDED, 1}, {1.6, UNBOUNDED, 1},
};
/* These have no background, and get the alpha at which they cover the whole table. */
static const struct power_law whole_laws[] = {
    {.octaves = UNBOUNDED, .prior = 1500}, {.octaves = 17, .prior = 250},
    {.octaves = 14, .prior = 250},         {.octaves = 11, .prior = 250},
    {.octaves = 8, .prior = 150},
};
/* Uniform ids are believed until the counts are about three standard deviations off. */
static const double uniform_prior = 4e5;
/* Added to the prior of a law without a background, as in a table that is only partly used. */
static const double no_background_prior = 20;
/* A law may have more rows than the table, as it does if they were counted from a log in which new
 * values never stop coming. This is what that costs it. */
static const double overflow_deviance = 3;
/* The chosen hypothesis spreads its lookups wider than this much of the posterior does. */
static const double chosen_quantile = 0.7;

/* No law is exact, so a bin may be off by a fraction, besides its Poisson noise. The hotter bins
 * may also hold rows that are no part of the tail, so a surplus there has a bounded deviance. */
static const struct {
    double tolerance, surplus_deviance;
} bins[BINS] = {{0.01, INFINITY}, {0.02, INFINITY}, {0.03, INFINITY}, {0.08, 16}, {0.3, 8}};

/* What a set of rows is expected to give: its rows in each bin, and these. All are additive. */
enum {
    REPEATED = BINS, /* the cold rows that were seen again, each bin weighted by its trust */
    ROWS,
    SPREAD, /* the entropy of the unseen rows' lookups, up to a constant */
    MEASURES
};
struct expectation {
    double of[MEASURES];
};

struct hypothesis {
    struct power_law law;
    int step;            /* the law's lowest, or the next one for the fraction `lower` of it */
    double lower, scale; /* `scale` is its rows at its lowest step */
    double rows;         /* the law's */
    double background;   /* its rate, were it spread over all rows */
    double spread, log_weight;
};

struct tail_fit {
    struct expectation observed;
    double trust[BINS]; /* the part of each bin's variance that is Poisson noise */
    double rows, dead_time;
    int steps;
    struct expectation row_at[MAX_STEPS];
    struct expectation law_to[MAX_STEPS]; /* of the current law, by its lowest step, at scale 1 */
    struct hypothesis
        hypotheses[AS_COUNT(partial_laws) * (BACKGROUNDS + 1) + AS_COUNT(whole_laws) + 1];
    size_t count;
};

static inline struct expectation plus(struct expectation a, double factor,
                                      const struct expectation *b)
{
#pragma GCC unroll 8
    for (int m = 0; m < MEASURES; m++)
        a.of[m] += factor * b->of[m];
    return a;
}

static inline struct expectation times(double factor, const struct expectation *e)
{
    return plus((struct expectation){0}, factor, e);
}

static double rate_at(int step)
{
    return exp2(TOP_OCTAVE - (double)step / STEPS_PER_OCTAVE);
}

/* The probability that a Poisson variable is at least k. */
static double poisson_tail(double mean, int k)
{
    double term = exp(-mean), below = 0, tail = 0;
    for (int i = 1; i <= k; i++) {
        below += term;
        term *= mean / i;
    }
    if (below < 0.999)
        return 1 - below;
    for (int i = k + 1; term > 1e-6 * tail; i++) {
        tail += term;
        term *= mean / i;
    }
    return tail;
}

static void count_repeated(const struct tail_fit *f, struct expectation *e)
{
    for (int b = 1; b < HOT_BIN; b++)
        e->of[REPEATED] += f->trust[b] * e->of[b];
}

/* A row is counted k times if it gets k lookups in what k - 1 dead times leave of the trace. */
static struct expectation expect_of_row(const struct tail_fit *f, double rate)
{
    struct expectation e = {
        .of = {[ROWS] = 1, [SPREAD] = rate > 0 ? -rate * exp(-rate) * log(rate) : 0}};
    double above = 0;
    for (int b = HOT_BIN; b >= 0; b--) {
        const int k = (int)as_bin_min_count(b);
        const double at_least = poisson_tail(rate * (1 - (k - 1) * f->dead_time), k);
        e.of[b] = at_least - above;
        above = at_least;
    }
    count_repeated(f, &e);
    return e;
}

/* The ratio of a law's rows at one step to those at the next lower one. */
static double ratio_of(struct power_law law)
{
    return exp2(-law.alpha / STEPS_PER_OCTAVE);
}

static void tabulate_law(struct tail_fit *f, struct power_law law)
{
    const int width = law.octaves * STEPS_PER_OCTAVE + 1;
    const double ratio = ratio_of(law), beyond = pow(ratio, width);
    struct expectation sum = {0};
    for (int s = 0; s < f->steps; s++) {
        sum = plus(f->row_at[s], ratio, &sum);
        if (s >= width)
            sum = plus(sum, -beyond, &f->row_at[s - width]);
        f->law_to[s] = sum;
    }
}

/* Moves the tabulated law along the grid, and scales it, until it supplies what the background
 * leaves of two counts: the rows in `bin`, and the repeated ones in hotter bins. */
static struct expectation place_law(const struct tail_fit *f, const struct expectation *background,
                                    int bin, struct hypothesis *h)
{
    const struct expectation left = plus(f->observed, -1, background), *law = f->law_to;
    const double overlap = bin > 0 ? f->trust[bin] : 0;
    const double colder = AS_MAX(left.of[bin], 0),
                 hotter = AS_MAX(left.of[REPEATED] - overlap * left.of[bin], 0);
    const double weight = hotter + overlap * colder;
    double here, next; /* by how much the law is too cold at its step, and at the next one */
    for (int move = 1; move; h->step += move) {
        here = law[h->step].of[bin] * weight - law[h->step].of[REPEATED] * colder;
        next = law[h->step + 1].of[bin] * weight - law[h->step + 1].of[REPEATED] * colder;
        move = next < 0 ? h->step + 2 < f->steps : -(here >= 0 && h->step > FIRST_STEP);
    }
    h->lower = next < 0 ? 1 : here >= 0 ? 0 : here / (here - next);

    const struct expectation unit =
        plus(times(1 - h->lower, &law[h->step]), h->lower, &law[h->step + 1]);
    h->scale = (colder + hotter) / ((1 - overlap) * unit.of[bin] + unit.of[REPEATED]);
    h->rows = h->scale * unit.of[ROWS];
    return times(h->scale, &unit);
}

/* Records a hypothesis, with its prior times its likelihood. */
static void weigh(struct tail_fit *f, struct hypothesis h, double prior, struct expectation total)
{
    double misfit = h.rows > 1.05 * f->rows ? overflow_deviance : 0;
    for (int b = 0; b < BINS; b++) {
        const double seen = f->observed.of[b], expected = AS_MAX(total.of[b], 1e-9);
        const double deviance =
            2 * f->trust[b] * (expected - seen + (seen > 0 ? seen * log(seen / expected) : 0));
        misfit += seen > expected ? AS_MIN(deviance, bins[b].surplus_deviance) : deviance;
    }
    h.spread = total.of[SPREAD];
    h.log_weight = log(prior) - misfit / 2;
    f->hypotheses[f->count++] = h;
}

static void try_uniform(struct tail_fit *f, double seen)
{
    const double rate = -log1p(-seen / fmax(f->rows, seen + 0.5));
    const struct expectation row = expect_of_row(f, rate);
    weigh(f, (struct hypothesis){.background = rate}, uniform_prior, times(f->rows, &row));
}

/* No background can have a higher rate than the unseen rows have on average. */
static void try_partial_laws(struct tail_fit *f, double unseen_rate)
{
    struct expectation backgrounds[BACKGROUNDS + 1];
    const struct expectation *const full = &backgrounds[BACKGROUNDS];
    for (int i = 0; i <= BACKGROUNDS; i++) {
        const struct expectation row = expect_of_row(f, unseen_rate * i / BACKGROUNDS);
        backgrounds[i] = times(f->rows, &row);
    }

    for (size_t k = 0; k < AS_COUNT(partial_laws); k++) {
        struct hypothesis h = {.law = partial_laws[k], .step = FIRST_STEP};
        tabulate_law(f, h.law);
        for (int i = 0; i < BACKGROUNDS; i++) {
            const struct expectation law = place_law(f, &backgrounds[i], 0, &h);
            h.background = unseen_rate * i / BACKGROUNDS;
            weigh(f, h, h.law.prior + (i > 0 ? 0 : no_background_prior),
                  plus(law, 1, &backgrounds[i]));
        }
        /* Most rows of a small hot set are seen again, so those alone must place it. */
        const struct expectation law = place_law(f, full, 1, &h);
        const double left = f->observed.of[0] - law.of[0];
        if (left > 0) {
            h.background = unseen_rate * left / f->observed.of[0];
            weigh(f, h, h.law.prior, plus(law, left / f->observed.of[0], full));
        }
    }
}

/* Bisects for the lowest alpha that fits in the table. The higher it is, the fewer rows a law needs
 * for the same counts. */
static void try_whole_law(struct tail_fit *f, struct power_law law)
{
    struct hypothesis h = {.law = law, .step = FIRST_STEP}, fitting = {0};
    struct expectation total = {0};
    for (double low = 0.3, high = 3.3; high > 1.001 * low && fitting.rows < 0.98 * f->rows;) {
        h.law.alpha = sqrt(low * high);
        tabulate_law(f, h.law);
        const struct expectation tried = place_law(f, &(struct expectation){0}, 0, &h);
        if (h.rows > f->rows || h.lower == 1) {
            low = h.law.alpha;
        } else {
            high = h.law.alpha;
            fitting = h;
            total = tried;
        }
    }
    if (fitting.rows > 0)
        weigh(f, fitting, law.prior, total);
}

static int by_spread(const void *left, const void *right)
{
    const struct hypothesis *a = left, *b = right;
    return a->spread != b->spread ? AS_COMPARE(a->spread, b->spread)
                                  : AS_COMPARE(a->log_weight, b->log_weight);
}

static const struct hypothesis *choose(struct hypothesis *h, size_t count)
{
    double best = -INFINITY, total = 0;
    size_t kept = 0;
    for (size_t i = 0; i < count; i++)
        best = AS_MAX(best, h[i].log_weight);
    for (size_t i = 0; i < count; i++)
        if (h[i].log_weight >= best - 8) {
            total += exp(h[i].log_weight - best);
            h[kept++] = h[i];
        }
    qsort(h, kept, sizeof *h, by_spread);
    for (double left = chosen_quantile * total; (left -= exp(h->log_weight - best)) > 0;)
        h++;
    return h;
}

/* Lists the rows that the hypothesis expects to be cold, with those in each bin rescaled to the
 * number that was seen. Returns their lookups. */
static double list_cold_rows(const struct tail_fit *f, const struct hypothesis *h,
                             struct as_rate_classes *classes)
{
    const int top = h->step - h->law.octaves * STEPS_PER_OCTAVE;
    const double ratio = ratio_of(h->law), others = fmax(f->rows - h->rows, 0.1 * f->rows);
    struct expectation row_of[MAX_STEPS + 1], total = {0};
    double lookups = 0;
    classes->count = 1;
    classes->items[0] =
        (struct as_rate_class){.rows = others, .rate = h->background * f->rows / others};
    row_of[0] = expect_of_row(f, classes->items[0].rate);
    for (int s = AS_MAX(top, 0); s <= h->step + 1; s++) {
        const double part = (s <= h->step ? 1 - h->lower : 0) + (s > top ? h->lower * ratio : 0);
        row_of[classes->count] = f->row_at[s];
        classes->items[classes->count++] = (struct as_rate_class){
            .rows = h->scale * part * pow(ratio, h->step - s), .rate = rate_at(s)};
    }
    for (size_t c = 0; c < classes->count; c++)
        total = plus(total, classes->items[c].rows, &row_of[c]);
    for (size_t c = 0; c < classes->count; c++) {
        struct as_rate_class *class = &classes->items[c];
        double kept = exp(-class->rate);
        for (int b = 0; b < HOT_BIN; b++)
            kept += row_of[c].of[b] * f->observed.of[b] / AS_MAX(total.of[b], 1e-30);
        class->rows *= kept;
        lookups += class->rows * class->rate;
    }
    return lookups;
}

static double sum_from(const int64_t amounts[AS_BINS], int first)
{
    double sum = 0;
    for (int b = first; b < AS_BINS; b++)
        sum += (double)amounts[b];
    return sum;
}

/* The hot rows' counts overstate their rates, by what the cold rows' understate theirs. */
static void add_hot_rows(const struct as_reuse *reuse, double cold_lookups,
                         struct as_rate_classes *classes)
{
    const double left = as_reuse_lookups(reuse) - cold_lookups;
    for (int b = HOT_BIN; b < AS_BINS; b++)
        if (reuse->distinct[b] > 0)
            classes->items[classes->count++] = (struct as_rate_class){
                .rows = (double)reuse->distinct[b],
                .rate = (double)reuse->lookups[b] / (double)reuse->distinct[b] *
                        fmin(fmax(left / sum_from(reuse->lookups, HOT_BIN), 0.5), 1)};
}

/* Chao's lower bound, had three standard deviations more rows been seen twice. */
double as_least_rows(const struct as_row_counts *counts)
{
    const double once = (double)counts->reuse.distinct[0],
                 twice = (double)counts->reuse.distinct[1];
    return sum_from(counts->reuse.distinct, 0) +
           once * once * pow(1 - counts->dead_time, 4) / (2 * (twice + 3 * sqrt(twice) + 6));
}

void as_fit_rates(const struct as_row_counts *counts, double rows, struct as_rate_classes *classes)
{
    const int64_t *distinct = counts->reuse.distinct;
    rows = fmax(rows, as_least_rows(counts));
    struct tail_fit f = {.rows = fmax(rows - sum_from(distinct, HOT_BIN), 1),
                         .dead_time = counts->dead_time};
    for (int b = 0; b < BINS; b++) {
        f.observed.of[b] = b < HOT_BIN ? (double)distinct[b] : sum_from(distinct, HOT_BIN);
        f.trust[b] = 1 / (1 + bins[b].tolerance * bins[b].tolerance * f.observed.of[b]);
    }
    count_repeated(&f, &f.observed);

    /* Good and Turing's estimate of the unseen rows' mean rate, less what the dead time adds. */
    const double ratio = f.observed.of[0] / fmax(rows - sum_from(distinct, 0), 1);
    const double unseen_rate = fmin(ratio / (1 + f.dead_time * log1p(ratio) / 2), 8);
    const double lowest_rate = fmin(fmax(unseen_rate, 1 / rows), 1) / 1024;
    for (; f.steps < MAX_STEPS && rate_at(f.steps) >= lowest_rate; f.steps++)
        f.row_at[f.steps] = expect_of_row(&f, rate_at(f.steps));

    try_uniform(&f, sum_from(distinct, 0) - f.observed.of[HOT_BIN]);
    try_partial_laws(&f, unseen_rate);
    for (size_t k = 0; k < AS_COUNT(whole_laws); k++)
        try_whole_law(&f, whole_laws[k]);
    add_hot_rows(&counts->reuse, list_cold_rows(&f, choose(f.hypotheses, f.count), classes),
                 classes);
}
