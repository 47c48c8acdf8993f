/* as-report --explain, for a placed graph. */
#include "report/graph/graph.h"

#include "graph/sim/holdings.h"
#include "graph/sim/schedule.h"
#include "report/render/numbers.h"
#include "report/render/escape.h"

enum { MOST_LISTED = 5 };

struct explaining {
    const struct as_simulation *sim;
    const int32_t *device_of;
    struct as_text *words;
};

/* The largest of some amounts, largest first. Each is an op's, and of some kind. */
struct ranking {
    struct entry {
        int64_t amount;
        int32_t op;
        int kind;
    } entries[MOST_LISTED];
    int64_t count;
};

static void rank(struct ranking *ranking, struct entry entry)
{
    ranking->count += entry.amount > 0;
    for (struct entry *held = ranking->entries; held < ranking->entries + MOST_LISTED; held++) {
        if (entry.amount > held->amount) {
            const struct entry lesser = *held;
            *held = entry;
            entry = lesser;
        }
    }
}

static struct as_numeral ms(int64_t us)
{
    return as_format_us_as_ms((double)us);
}

static double percent(int64_t part, int64_t whole)
{
    return 100 * (double)part / (double)whole;
}

/* Time. */

enum spent { RUNNING, SENDING, AWAITING_UNIT, AWAITING_CHANNEL, WAYS };

/* The input that an op had last. */
struct input {
    int32_t op;
    int64_t ready_us, sending_us;
};

static struct input last_input(const struct explaining *e, int32_t v)
{
    const struct as_graph *g = e->sim->graph;
    struct input last = {AS_NO_OP};
    AS_EACH_IN (in, g, v) {
        const struct as_edge *edge = &g->edges[g->in_edges[in]];
        AS_EACH_CARRIED (c, edge) {
            const struct as_shipment *t = as_transfer_find(e->sim, g->carried[c], e->device_of[v]);
            const int64_t ready_us = t ? t->arrival_us : e->sim->end_us[edge->from];
            if (ready_us > last.ready_us)
                last = (struct input){edge->from, ready_us, t ? t->time_us : 0};
        }
    }
    return last;
}

/* Walks back from the op that ends last, so that the ways add up to the step. */
static void walk_back(const struct explaining *e, int64_t spent[WAYS], struct ranking *longest)
{
    const struct as_simulation *sim = e->sim;
    int32_t v = 0;
    while (sim->end_us[v] < sim->step_us)
        v++;
    while (v != AS_NO_OP) {
        const struct input input = last_input(e, v);
        const int64_t made_us = input.op == AS_NO_OP ? 0 : sim->end_us[input.op];
        const struct entry parts[] = {
            {sim->end_us[v] - sim->start_us[v], v, RUNNING},
            {sim->start_us[v] - input.ready_us, v, AWAITING_UNIT},
            {input.sending_us, input.op, SENDING},
            {input.ready_us - input.sending_us - made_us, input.op, AWAITING_CHANNEL},
        };
        for (size_t i = 0; i < AS_COUNT(parts); i++) {
            spent[parts[i].kind] += parts[i].amount;
            rank(longest, parts[i]);
        }
        v = input.op;
    }
}

static void explain_time(const struct explaining *e)
{
    static const char *const ways[] = {"running", "in transfers", "waiting for a busy device",
                                       "waiting for a busy channel"};
    static const char *const doings[] = {"runs on", "is sent from", "waits for",
                                         "waits to be sent from"};
    const struct as_simulation *sim = e->sim;
    int64_t spent[WAYS] = {0};
    struct ranking longest = {0};
    walk_back(e, spent, &longest);
    as_text_printf(e->words,
                   "The step takes %s ms, %.2f times the lower bound of %s, which is %s.\n",
                   ms(sim->step_us).text, (double)sim->step_us / (double)sim->lower_bound_us,
                   ms(sim->lower_bound_us).text,
                   sim->critical_path_us >= sim->work_per_device_us ? "the critical path"
                                                                    : "the work per device");
    as_text_puts(e->words, "The chain of ops that ends last spends it:\n");
    for (int way = 0; way < WAYS; way++)
        if (spent[way] > 0)
            as_text_printf(e->words, "  %7s ms  %3.0f%%  %s\n", ms(spent[way]).text,
                           percent(spent[way], sim->step_us), ways[way]);
    as_text_puts(e->words, "Its longest parts:\n");
    for (int i = 0; i < AS_MIN(longest.count, MOST_LISTED); i++) {
        const struct entry *part = &longest.entries[i];
        as_text_printf(e->words, "  %7s ms  %3.0f%%  ", ms(part->amount).text,
                       percent(part->amount, sim->step_us));
        as_put_sanitized(e->words, sim->graph->ops[part->op].name, "");
        as_text_printf(e->words, " %s device %d\n", doings[part->kind], e->device_of[part->op]);
    }
}

static void explain_load(const struct explaining *e)
{
    const struct as_simulation *sim = e->sim;
    int64_t compute_us[AS_MAX_GRAPH_DEVICES], channel_us[AS_MAX_GRAPH_DEVICES];
    const int64_t most_us = as_simulation_busy(sim, e->device_of, compute_us, channel_us);
    int32_t d = 0;
    while (d + 1 < sim->devices->count && AS_MAX(compute_us[d], channel_us[d]) < most_us)
        d++;
    as_text_printf(e->words,
                   "Device %d is busiest: it computes for %s ms, %.0f%% of the step, and its "
                   "channel works for %s ms, %.0f%%.\n",
                   d, ms(compute_us[d]).text, percent(compute_us[d], sim->step_us),
                   ms(channel_us[d]).text, percent(channel_us[d], sim->step_us));
}

/* Memory. */

static int32_t find_fullest(const struct as_simulation *sim)
{
    int32_t fullest = 0;
    for (int32_t d = 1; d < sim->devices->count; d++)
        if (percent(sim->peak_bytes[d], as_device_limit(sim->devices, d)) >
            percent(sim->peak_bytes[fullest], as_device_limit(sim->devices, fullest)))
            fullest = d;
    return fullest;
}

static void add_size(const struct explaining *e, int64_t bytes, int64_t peak)
{
    as_text_printf(e->words, "  %10s  %3.0f%%  ", as_bytes((double)bytes).text,
                   percent(bytes, peak));
}

static void list_holdings(const struct explaining *e, const struct as_holding *held, int64_t peak)
{
    static const char *const kinds[] = {"persistent", "outputs", "received copies", "scratch"};
    const struct as_graph *g = e->sim->graph;
    struct ranking largest = {0};
    for (int kind = 0; kind < AS_HOLDING_KINDS; kind++) {
        int64_t bytes = 0;
        for (int32_t v = 0; v < g->nops; v++) {
            bytes += held[v].bytes[kind];
            rank(&largest, (struct entry){held[v].bytes[kind], v, kind});
        }
        if (bytes > 0) {
            add_size(e, bytes, peak);
            as_text_printf(e->words, "%s\n", kinds[kind]);
        }
    }
    as_text_puts(e->words, "Its largest parts:\n");
    for (int i = 0; i < AS_MIN(largest.count, MOST_LISTED); i++) {
        const struct entry *part = &largest.entries[i];
        add_size(e, part->amount, peak);
        as_put_sanitized(e->words, g->ops[part->op].name, "");
        as_text_printf(e->words, ", %s\n", kinds[part->kind]);
    }
    if (largest.count > MOST_LISTED)
        as_text_printf(e->words, "%20sand %" PRId64 " more\n", "", largest.count - MOST_LISTED);
}

static bool explain_memory(const struct explaining *e, struct as_pool *pool, struct as_error *err)
{
    const struct as_simulation *sim = e->sim;
    const int32_t d = find_fullest(sim);
    const int64_t peak = sim->peak_bytes[d], limit = as_device_limit(sim->devices, d);
    const struct as_holding *held = as_holdings_at_peak(sim, e->device_of, d, pool, err);
    if (!held)
        return false;
    if (peak == 0) {
        as_text_puts(e->words, "No device holds anything.\n");
        return true;
    }
    as_text_printf(e->words, "Device %d is fullest: at %s ms it holds %s", d,
                   ms(sim->peak_us[d]).text, as_bytes((double)peak).text);
    if (sim->devices->limits)
        as_text_printf(e->words, " of %s", as_bytes((double)limit).text);
    if (peak > limit)
        as_text_printf(e->words, ", which is %s too much", as_bytes((double)(peak - limit)).text);
    as_text_puts(e->words, ":\n");
    list_holdings(e, held, peak);
    return true;
}

bool as_explain_graph(const struct as_stage *stage, const struct as_record *record,
                      struct as_text *words, struct as_error *err)
{
    struct as_placement p;
    struct as_simulation sim = {0};
    bool ok = as_placement_read(&p, record->json, err) &&
              as_resimulate(&sim, &p, stage, record, false, err);
    if (ok) {
        const struct explaining e = {&sim, p.device_of, words};
        struct as_text title = {0};
        as_text_printf(&title, "Graph %s, %s, on %d device%s, simulated (%s) from %s costs",
                       as_json_string_or(record->json, "name", "unnamed"), p.label, p.devices.count,
                       AS_PLURAL(p.devices.count), as_simulator_names[sim.simulator],
                       as_json_string_or(record->json, "costs", "given"));
        as_put_sanitized(words, as_text_string(&title), "");
        as_text_putc(words, '\n');
        as_text_free(&title);
        explain_time(&e);
        explain_load(&e);
        ok = explain_memory(&e, &sim.pool, err);
    }
    as_simulation_free(&sim);
    as_placement_free(&p);
    return ok;
}
