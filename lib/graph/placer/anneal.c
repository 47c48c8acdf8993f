#include "graph/placer/anneal.h"

#include "core/machine.h"

#include <string.h>

enum { EPOCHS = 200 }; /* in a walk; between them it cools, and sets the price of overflowing */
#define NO_GRADE ((struct as_place_score){INT64_MAX, INT64_MAX, INT64_MAX})

/* The walk follows the goal smoothed, which also falls when a device that is nearly
 * the worst is relieved. */
struct standing {
    struct as_place_score grade;
    double smooth, overflow; /* the second as a share of the limits */
};

bool as_place_annealer_init(struct as_place_annealer *w, struct as_mem_arena *pool, struct as_error *err)
{
    const struct as_graph *g = w->sim->graph;
    w->best = NO_GRADE;
    for (int32_t v = 0; v < g->nops; v++)
        w->most_bytes += g->ops[v].persistent + g->ops[v].temp;
    for (int32_t t = 0; t < g->noutputs; t++)
        w->most_bytes += g->outputs[t].bytes;
    return AS_ARENA_NEW(pool, w->best_device_of, g->nops, err) &&
           AS_ARENA_NEW(pool, w->compute_us, w->sim->devices->count, err) &&
           AS_ARENA_NEW(pool, w->channel_us, w->sim->devices->count, err) &&
           as_mover_init(&w->mover, pool, err);
}

bool as_place_score_less(struct as_place_score a, struct as_place_score b)
{
    return a.excess != b.excess ? a.excess < b.excess
           : a.goal != b.goal   ? a.goal < b.goal
                                : a.step_us < b.step_us;
}

static void copy(const struct as_place_annealer *w, int32_t *to, const int32_t *from)
{
    memmove(to, from, (size_t)w->sim->graph->nops * sizeof *to);
}

static int64_t limit_of(const struct as_place_annealer *w, int32_t device)
{
    return AS_MIN(as_device_limit(w->sim->devices, device), w->ceiling);
}

static bool memory_matters(const struct as_place_annealer *w)
{
    for (int32_t d = 0; d < w->sim->devices->count; d++)
        if (limit_of(w, d) < w->most_bytes)
            return true;
    return w->goal == AS_MINIMIZE_PEAK;
}

/* Sets the goal to the largest value, and smooths it with their root mean square. */
static void take_worst(struct standing *s, const int64_t *values, int32_t count)
{
    double squares = 0;
    s->grade.goal = 0;
    for (int32_t d = 0; d < count; d++) {
        s->grade.goal = AS_MAX(s->grade.goal, values[d]);
        squares += (double)values[d] * (double)values[d];
    }
    s->smooth = 0.7 * (double)s->grade.goal + 0.3 * sqrt(squares / count);
}

/* Of a placement whose times have just been simulated. */
static struct standing judge(struct as_place_annealer *w, const int32_t *device_of)
{
    struct as_simulation *sim = w->sim;
    const int32_t ndevices = sim->devices->count;
    struct standing s = {{0, sim->step_us, sim->step_us}, (double)sim->step_us};
    if (memory_matters(w)) {
        as_simulate_memory(sim, device_of);
        for (int32_t d = 0; d < ndevices; d++) {
            const int64_t over = AS_MAX(sim->peak_bytes[d] - limit_of(w, d), 0);
            s.grade.excess = AS_MIN(s.grade.excess + over, INT64_MAX / 2);
            s.overflow += (double)over / (double)limit_of(w, d);
        }
    }
    if (w->goal == AS_MINIMIZE_PEAK)
        take_worst(&s, sim->peak_bytes, ndevices);
    if (w->goal == AS_MINIMIZE_STAGE) {
        as_simulation_busy(sim, device_of, w->compute_us, w->channel_us);
        for (int32_t d = 0; d < ndevices; d++)
            w->compute_us[d] = AS_MAX(w->compute_us[d], w->channel_us[d]);
        take_worst(&s, w->compute_us, ndevices);
    }
    sim->steps += ndevices;
    if (as_place_score_less(s.grade, w->best)) {
        w->best = s.grade;
        copy(w, w->best_device_of, device_of);
    }
    return s;
}

struct as_place_score as_place_annealer_evaluate(struct as_place_annealer *w, const int32_t *device_of)
{
    as_simulate_time(w->sim, device_of, INT64_MAX);
    return judge(w, device_of).grade;
}

void as_place_annealer_set_goal(struct as_place_annealer *w, enum as_place_goal goal, int64_t ceiling)
{
    w->goal = goal;
    w->ceiling = ceiling;
    w->best = NO_GRADE;
    as_place_annealer_evaluate(w, w->best_device_of);
}

struct walk {
    struct standing now;
    double temperature, price; /* both in the goal's unit */
    struct as_place_score best;
    int32_t *best_device_of;
};

/* The worst that will be accepted is drawn first, so that a slow step is given up halfway. */
static void try_move(struct as_place_annealer *w, struct walk *k)
{
    struct as_mover *m = &w->mover;
    if (!as_mover_propose(m))
        return;
    const double allowed = k->now.smooth + k->price * k->now.overflow -
                           k->temperature * log(1 - as_random_real(&m->random));
    const bool has_deadline = w->goal == AS_MINIMIZE_STEP && allowed < 0x1p62;
    if (as_simulate_time(w->sim, m->device_of, has_deadline ? (int64_t)allowed : INT64_MAX)) {
        const struct standing next = judge(w, m->device_of);
        if (as_place_score_less(next.grade, k->best)) {
            k->best = next.grade;
            copy(w, k->best_device_of, m->device_of);
        }
        if (next.smooth + k->price * next.overflow <= allowed) {
            k->now = next;
            as_mover_accept(m, w->sim);
            return;
        }
    }
    as_mover_undo(m);
}

static bool is_over(const struct as_place_annealer *w)
{
    const bool is_optimal =
        w->best.excess == 0 && w->goal == AS_MINIMIZE_STEP && w->best.goal <= w->sim->lower_bound_us;
    return is_optimal || w->sim->devices->count == 1 || as_now() > w->stop_at;
}

struct as_place_score as_place_anneal(struct as_place_annealer *w, int32_t *device_of, double hot, double cold,
                        int64_t effort)
{
    struct as_mover *m = &w->mover;
    const int64_t began = w->sim->steps + m->steps;
    copy(w, m->device_of, device_of);
    as_simulate_time(w->sim, device_of, INT64_MAX);
    struct walk k = {judge(w, device_of), .best_device_of = device_of};
    as_mover_accept(m, w->sim);
    k.best = k.now.grade;
    double dearness = 1;
    for (int epoch = 1; epoch <= EPOCHS && !is_over(w); epoch++) {
        const double scale = (double)AS_MAX(w->best.goal, 1);
        int64_t tries = 0, overflowing = 0;
        k.temperature = scale * hot * pow(cold / hot, (double)epoch / EPOCHS);
        k.price = scale * dearness;
        for (; w->sim->steps + m->steps - began < effort / EPOCHS * epoch; tries++) {
            try_move(w, &k);
            overflowing += k.now.overflow > 0;
        }
        if (tries > 0)
            dearness = fmin(fmax(dearness * (2 * overflowing > tries ? 1.4 : 0.85), 0.01), 1e6);
    }
    return k.best;
}
