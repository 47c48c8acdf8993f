/* Improving a packing by moves and swaps.
 *
 * The slowest device alone would give the walk nothing to follow, so it lowers a smooth strain
 * instead: each device's squared distance from the level at which all would end together, and a
 * penalty for each byte too many. The penalty rises while the state breaks a cap and falls while it
 * does not, so the walk keeps crossing the edge of what fits, where tight plans lie. The state to
 * keep is still chosen by its slowest device. */
#include "planner/packing.h"

#include "core/machine.h"

#include <math.h>

#define COLDEST 1e-3    /* the last temperature, as a share of the level */
#define LEAST_GAIN 1e-4 /* that makes a state the best */
#define OVER_WEIGHT 4   /* of being above the level, against being below */
#define MOVE_PRICE 0.05 /* moving a device's worth of bytes strains like being this far off */

enum { MOST_REGROUPED = 12, REGROUPS = 2 /* in a sweep */ };

struct walk {
    struct as_packing *packing;
    double level, temperature, penalty;
    double price;   /* of a byte moved */
    double ceiling; /* that no device may pass */

    double goal; /* a state is the best if it fits and every device is below this */
    int faults;  /* devices that do not meet it */
    int crowded; /* those of them that are over their caps */
    bool has_best;
};

static double strain(const struct walk *w, const struct as_bin *bin, double ms, double bytes)
{
    const double gap = ms - w->level, over = AS_MAX(gap, 0);
    return bin->speed * (gap * gap + (OVER_WEIGHT - 1) * over * over) +
           w->penalty * AS_MAX(bytes - bin->capacity, 0);
}

static double strain_of_moves(const struct walk *w, double moved)
{
    return w->price * moved + w->penalty * AS_MAX(moved - w->packing->problem->move_budget, 0);
}

static void count_faults(struct walk *w, const struct as_bin *bin, int sign)
{
    w->crowded += sign * (bin->bytes > bin->capacity);
    w->faults += sign * (bin->bytes > bin->capacity || bin->ms >= w->goal);
}

static bool fits(const struct walk *w)
{
    return w->crowded == 0 && w->packing->moved <= w->packing->problem->move_budget;
}

static void aim(struct walk *w, double goal)
{
    w->goal = goal;
    w->faults = w->crowded = 0;
    for (int d = 0; d < w->packing->nbins; d++)
        count_faults(w, &w->packing->bins[d], 1);
}

static void keep_if_best(struct walk *w)
{
    struct as_packing *p = w->packing;
    double slowest = 0;
    if (w->faults > 0 || !fits(w))
        return;
    for (size_t u = 0; u < p->count; u++)
        p->best[u] = p->units[u].at;
    for (int d = 0; d < p->nbins; d++)
        slowest = AS_MAX(slowest, p->bins[d].ms);
    w->has_best = true;
    aim(w, slowest * (1 - LEAST_GAIN));
}

static void shift(struct walk *w, struct as_bin *bin, const struct as_unit *load, double sign)
{
    count_faults(w, bin, -1);
    bin->ms += sign * as_unit_ms(load, bin);
    bin->bytes += sign * load->bytes;
    count_faults(w, bin, 1);
}

static bool accepts(struct walk *w, double change)
{
    return change < 0 || (change < 12 * w->temperature &&
                          as_random_real(&w->packing->random) < exp(-change / w->temperature));
}

/* Sends `a` to `to`, and `b`, if there is one, from there to where `a` was. */
static void try_exchange(struct walk *w, struct as_unit *a, struct as_unit *b, int to)
{
    struct as_packing *p = w->packing;
    const int from = a->at;
    const struct as_unit net = {a->ms - (b ? b->ms : 0), a->comm_ms - (b ? b->comm_ms : 0),
                                a->bytes - (b ? b->bytes : 0)};
    double change = 0, moved = p->moved;
    for (int i = 0; i < a->span; i++) {
        const struct as_bin *x = &p->bins[from + i], *y = &p->bins[to + i];
        const double x_ms = x->ms - as_unit_ms(&net, x), y_ms = y->ms + as_unit_ms(&net, y);
        if (x_ms > w->ceiling || y_ms > w->ceiling)
            return;
        change += strain(w, x, x_ms, x->bytes - net.bytes) - strain(w, x, x->ms, x->bytes) +
                  strain(w, y, y_ms, y->bytes + net.bytes) - strain(w, y, y->ms, y->bytes);
    }
    if (p->problem->origin) {
        moved += as_unit_moved(p, a, to) - as_unit_moved(p, a, from) +
                 (b ? as_unit_moved(p, b, from) - as_unit_moved(p, b, to) : 0);
        change += strain_of_moves(w, moved) - strain_of_moves(w, p->moved);
    }
    if (!accepts(w, change))
        return;

    for (int i = 0; i < a->span; i++) {
        shift(w, &p->bins[from + i], &net, -1);
        shift(w, &p->bins[to + i], &net, 1);
    }
    p->moved = moved;
    a->at = to;
    if (b)
        b->at = from;
    keep_if_best(w);
}

static bool may_lie(const struct as_unit *unit, int at)
{
    return at >= unit->lowest && at < unit->lowest + unit->places * unit->span;
}

static uint32_t scale(uint32_t bits, size_t bound)
{
    return (uint32_t)((uint64_t)bits * bound >> 32);
}

/* A move, or a swap with a unit of about the same cost or size: the distance in rank is about
 * log-uniform, so that fine and coarse exchanges are tried alike at any number of units. */
static void take_step(struct walk *w, int octaves)
{
    struct as_packing *p = w->packing;
    const uint64_t first = as_random_next(&p->random), second = as_random_next(&p->random);
    const uint32_t kind = first & 7, *order = kind < 3 ? p->by_size : p->by_cost;
    const size_t rank = scale((uint32_t)(first >> 32), p->nmovable);
    struct as_unit *a = &p->units[order[rank]];
    if (kind >= 6) {
        const int anywhere = a->lowest + a->span * (int)scale((uint32_t)second, (size_t)a->places);
        const int to = kind == 7 && a->home != a->at && may_lie(a, a->home) ? a->home : anywhere;
        if (to != a->at)
            try_exchange(w, a, NULL, to);
        return;
    }
    const size_t reach = (size_t)2 << scale((uint32_t)second, (size_t)octaves);
    const size_t other = rank + 1 + scale((uint32_t)(second >> 32), reach);
    struct as_unit *b = other < p->nmovable ? &p->units[order[other]] : a;
    if (b->at != a->at && b->span == a->span && may_lie(a, b->at) && may_lie(b, a->at))
        try_exchange(w, a, b, b->at);
}

static void add_load(struct as_unit *sum, const struct as_unit *unit, double sign)
{
    sum->ms += sign * unit->ms;
    sum->comm_ms += sign * unit->comm_ms;
    sum->bytes += sign * unit->bytes;
}

/* Tries every way to deal two devices' units between them, in Gray code order. Where each holds
 * only a few, and memory is tight, no single swap suits both time and size. */
static void regroup(struct walk *w)
{
    struct as_packing *p = w->packing;
    const int from = (int)as_random_below(&p->random, (uint64_t)p->nbins);
    const int to = (int)as_random_below(&p->random, (uint64_t)p->nbins);
    struct as_bin *x = &p->bins[from], *y = &p->bins[to];
    struct as_unit *members[MOST_REGROUPED], net = {0}, best_net = {0};
    unsigned count = 0, best = 0;
    for (struct as_unit *u = p->units; from != to && u < p->units + p->count; u++) {
        if ((u->at != from && u->at != to) || u->span > 1 || u->places < p->nbins)
            continue;
        if (count == MOST_REGROUPED)
            return;
        members[count++] = u;
    }
    if (count < 3)
        return;

    double least = INFINITY;
    /* The last stays, or all could trade places. */
    for (unsigned i = 1; i < 1U << (count - 1); i++) {
        const unsigned bit = (unsigned)__builtin_ctz(i), crossed = i ^ i >> 1;
        add_load(&net, members[bit], (members[bit]->at == from) == (crossed >> bit & 1) ? 1 : -1);
        const double own = strain(w, x, x->ms - as_unit_ms(&net, x), x->bytes - net.bytes) +
                           strain(w, y, y->ms + as_unit_ms(&net, y), y->bytes + net.bytes);
        if (own < least) {
            least = own;
            best = crossed;
            best_net = net;
        }
    }
    p->steps += (1 << count) / 16 + (int64_t)p->count / 32;
    if (!accepts(w, least - strain(w, x, x->ms, x->bytes) - strain(w, y, y->ms, y->bytes)))
        return;
    shift(w, x, &best_net, -1);
    shift(w, y, &best_net, 1);
    for (unsigned m = 0; m < count; m++)
        members[m]->at = best >> m & 1 ? from + to - members[m]->at : members[m]->at;
    keep_if_best(w);
}

static struct walk start_walk(struct as_packing *p)
{
    struct walk w = {p, .ceiling = INFINITY};
    double speeds = 0, bytes = 1;
    as_packing_tally(p);
    for (const struct as_bin *bin = p->bins; bin < p->bins + p->nbins; bin++) {
        w.level += bin->ms * bin->speed;
        speeds += bin->speed;
        bytes += bin->bytes;
    }
    w.level = fmax(w.level / speeds, 1e-30);
    w.penalty = w.level * w.level * speeds / p->nbins / p->capacity;
    w.price = MOVE_PRICE * MOVE_PRICE * w.level * w.level * speeds / bytes;
    aim(&w, INFINITY);
    return w;
}

/* The penalty falls faster than it rises, so that most states break a cap by a little. */
static void walk(struct walk *w, int64_t steps, double heat, bool explores)
{
    struct as_packing *p = w->packing;
    const int64_t sweep = AS_MAX((int64_t)p->nmovable, 32), first = p->steps;
    const double usual = w->penalty, cooling = fmin(COLDEST / fmax(heat, COLDEST), 1);
    const double rise = 1 + fmax(fmin(200.0 * (double)sweep / (double)(steps + 1), 1), 0.01);
    const double fall = pow(rise, -4);
    const int octaves = 64 - __builtin_clzll(p->nmovable / 4 + 1);
    for (int s = 1; p->nmovable > 0 && p->steps + sweep <= first + steps && !p->timed_out; s++) {
        const double now = heat * pow(cooling, (double)(p->steps - first) / (double)steps);
        w->temperature = now * now * usual * p->capacity;
        for (int64_t i = 0; i < sweep; i++)
            take_step(w, octaves);
        p->steps += sweep;
        for (int i = 0; explores && !p->problem->origin && i < REGROUPS; i++)
            regroup(w);
        if (explores)
            w->penalty = fits(w) ? fmax(w->penalty * fall, usual * 1e-6)
                                 : fmin(w->penalty * rise, usual * 1e6);
        if ((s %= 8) == 0)
            p->timed_out = as_now() > p->problem->deadline;
    }
}

struct as_outcome as_packing_anneal(struct as_packing *p, int64_t steps, double heat)
{
    struct walk w = start_walk(p);
    keep_if_best(&w);
    walk(&w, steps, heat, true);
    for (size_t u = 0; w.has_best && u < p->count; u++)
        p->units[u].at = p->best[u];
    return as_packing_tally(p);
}

void as_packing_settle(struct as_packing *p, int64_t steps)
{
    struct walk w = start_walk(p);
    w.ceiling = as_packing_tally(p).slowest_ms;
    w.price *= 1e3;
    w.penalty = 1e200; /* nothing that fits may cease to */
    aim(&w, 0);
    walk(&w, steps, 0, false);
}
