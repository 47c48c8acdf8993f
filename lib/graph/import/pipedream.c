/* PipeDream's graph.txt, which has a line for each layer and then an indented one for each edge:
 *
 *     node7 -- Linear(8, 4) -- forward_compute_time=0.3, backward_compute_time=0.5, ...
 *         node6 -- node7
 */
#include "core/utf8.h"
#include "graph/import/profiles.h"

#include "core/framer.h"
#include "core/names.h"
#include "core/number.h"
#include "graph/sim/graph_builder.h"

#include <stdlib.h>
#include <string.h>

#define DASHES " -- "

enum { FORWARD_MS, BACKWARD_MS, ACTIVATION_BYTES, WEIGHT_BYTES, FIGURES };
static const char *const figure_names[] = {"forward_compute_time", "backward_compute_time",
                                           "activation_size", "parameter_size", NULL};

struct layer {
    const char *name;
    int64_t line, forward_us, backward_us, activation_bytes, weight_bytes;
    bool is_input;
    bool learns, is_reached; /* its output depends on weights; a gradient comes back to it */
    int32_t backward;        /* its op */
};

struct link {
    const char *from, *to;
    int64_t line;
};

struct profile {
    const char *name;
    struct as_strbuf text; /* cut up in place: all names point into it */
    struct layer *layers;
    struct link *links;
    size_t nlayers, nlinks, layers_room, links_room;
};

/* Ends the text at `mark`, and returns what follows that, or NULL if there is none. */
static char *cut(char *text, const char *mark)
{
    char *at = strstr(text, mark);
    if (!at)
        return NULL;
    *at = '\0';
    return at + strlen(mark);
}

/* A layer with several outputs has [a; b; c], which are added up. */
static bool parse_figure(char *text, int which, double *sum, struct as_error *err)
{
    const double most = which < ACTIVATION_BYTES ? AS_MAX_OP_MS : (double)AS_MAX_OP_BYTES;
    const char *what = figure_names[which];
    const size_t length = strlen(text);
    if (which != ACTIVATION_BYTES || *text != '[' || text[length - 1] != ']')
        return as_parse_real(text, what, 0, most, sum, err);
    text[length - 1] = '\0';
    *sum = 0;
    for (char *item = text[1] ? text + 1 : NULL, *rest; item; item = rest) {
        double value;
        rest = cut(item, ";");
        if (!as_parse_real(as_trim(item), what, 0, most, &value, err))
            return false;
        *sum += value;
    }
    return as_check_real(*sum, what, 0, most, sum, err);
}

static bool parse_figures(char *text, struct layer *layer, struct as_error *err)
{
    double figures[FIGURES] = {-1, -1, -1, -1};
    for (char *pair = text, *rest; pair; pair = rest) {
        int which;
        rest = cut(pair, ",");
        char *value = cut(pair, "=");
        if (!value)
            return as_fail(err, AS_BAD_INPUT,
                           "\"%.60s\" is not KEY=VALUE; is the line cut short, or has a number a "
                           "comma?",
                           as_trim(pair));
        if (!as_parse_choice(as_trim(pair), "a key", figure_names, &which, err))
            return false;
        if (figures[which] >= 0)
            return as_fail(err, AS_BAD_INPUT, "%s stands twice", figure_names[which]);
        if (!parse_figure(as_trim(value), which, &figures[which], err))
            return false;
    }
    for (int which = 0; which < FIGURES; which++)
        if (figures[which] < 0)
            return as_fail(err, AS_BAD_INPUT, "%s is missing", figure_names[which]);
    layer->forward_us = as_profiled_us(figures[FORWARD_MS]);
    layer->backward_us = as_profiled_us(figures[BACKWARD_MS]);
    layer->activation_bytes = llround(figures[ACTIVATION_BYTES]);
    layer->weight_bytes = llround(figures[WEIGHT_BYTES]);
    return true;
}

/* The description is free text, so the figures are found from the end. After them, PipeDream's
 * optimizer may have noted a stage. */
static bool add_layer(struct profile *p, const char *name, char *description, int64_t line,
                      struct as_error *err)
{
    char *figures = NULL;
    if (!as_utf8_valid(name))
        return as_fail(err, AS_BAD_INPUT, "the node's name is not UTF-8; save the file as UTF-8");
    cut(description, DASHES "stage_id=");
    for (char *at = description; (at = strstr(at, DASHES)); at++)
        figures = at + strlen(DASHES);
    if (!figures)
        return as_fail(err, AS_BAD_INPUT, "%.60s has no times and sizes", name);
    struct layer *layers = as_grow(p->layers, &p->layers_room, p->nlayers + 1, sizeof *layers, err);
    if (!layers)
        return false;
    struct layer *layer = &(p->layers = layers)[p->nlayers++];
    *layer = (struct layer){name, line, .is_input = strncmp(description, "Input", 5) == 0};
    return parse_figures(figures, layer, err) || as_fail_at(err, "%.60s", name);
}

/* Editors change indentation, so an edge is told by its two plain names. */
static bool parse_line(struct profile *p, char *text, int64_t line, struct as_error *err)
{
    char *rest = cut(text, DASHES);
    if (!rest && p->nlayers == 0)
        return as_fail(err, AS_BAD_INPUT,
                       "this is neither JSON nor PipeDream's graph.txt, whose lines are like "
                       "node1 -- Input -- forward_compute_time=...");
    if (!rest)
        return as_fail(err, AS_BAD_INPUT,
                       "\"%.60s\" is neither a node nor an edge; is the file cut short?", text);
    rest = as_trim(rest);
    if (strpbrk(rest, " ("))
        return add_layer(p, as_trim(text), rest, line, err);
    struct link *links = as_grow(p->links, &p->links_room, p->nlinks + 1, sizeof *links, err);
    if (!links)
        return false;
    (p->links = links)[p->nlinks++] = (struct link){as_trim(text), rest, line};
    return true;
}

static bool parse_lines(struct profile *p, struct as_error *err)
{
    int64_t line = 1;
    if (strlen(as_strbuf_cstr(&p->text)) < p->text.length)
        return as_fail(err, AS_BAD_INPUT, "%s is a binary file, not a graph", p->name);
    for (char *text = p->text.data, *rest; text; text = rest, line++) {
        char *end = text + strcspn(text, "\r\n");
        rest = *end ? end + 1 + (end[0] == '\r' && end[1] == '\n') : NULL;
        *end = '\0';
        text = as_trim(text);
        if (*text && !parse_line(p, text, line, err))
            return as_fail_at(err, "%s:%" PRId64, p->name, line);
    }
    if (p->nlayers == 0)
        return as_fail(err, AS_BAD_INPUT, "%s has no nodes", p->name);
    return p->nlayers == 1 || p->nlinks > 0 ||
           as_fail(err, AS_BAD_INPUT, "%s has %zu nodes but no edge; is the file cut short?",
                   p->name, p->nlayers);
}

static bool draft_forward(const struct profile *p, struct as_graph_builder *draft, struct as_error *err)
{
    for (const struct layer *l = p->layers; l < p->layers + p->nlayers; l++) {
        const int32_t twin = as_graph_builder_find(draft, l->name);
        if (twin != AS_NO_OP)
            return as_fail(err, AS_BAD_INPUT, "%s:%" PRId64 ": %s stands on line %" PRId64 " too",
                           p->name, l->line, l->name, p->layers[twin].line);
        as_graph_add_op(
            draft, (struct as_op){l->name, .time_us = l->forward_us, .persistent = l->weight_bytes},
            &l->activation_bytes, 1);
    }
    for (size_t i = 0; i < p->nlinks && !draft->failed; i++) {
        const struct link *link = &p->links[i];
        const int32_t from = as_graph_builder_find(draft, link->from), to = as_graph_builder_find(draft, link->to);
        if (from == AS_NO_OP || to == AS_NO_OP)
            return as_fail(err, AS_BAD_INPUT,
                           "%s:%" PRId64 ": the edge from %s to %s: no node is named %s", p->name,
                           link->line, link->from, link->to,
                           from == AS_NO_OP ? link->from : link->to);
        as_graph_add_edge(draft, from, to, 0);
    }
    return true;
}

/* The loss is not profiled; it is taken to follow the deepest layer. Gradients start there and at
 * any other layer with backward work, and flow back as far as there are weights. */
static void trace_gradients(struct layer *layers, const struct as_graph *g)
{
    for (int32_t v = 0; v < g->nops; v++)
        layers[v].learns = layers[v].is_reached = layers[v].weight_bytes || layers[v].backward_us;
    layers[g->order[g->nops - 1]].is_reached = true;
    for (int32_t rank = 0; rank < g->nops; rank++)
        AS_EACH_OUT (e, g, g->order[rank])
            layers[g->edges[e].to].learns |= layers[g->edges[e].from].learns;
    for (int32_t rank = g->nops; rank-- > 0;)
        AS_EACH_OUT (e, g, g->order[rank])
            layers[g->edges[e].from].is_reached |= layers[g->edges[e].to].is_reached;
}

/* It gives a gradient for each input that needs one, and holds the weights' gradient and the
 * optimizer's state. */
static void draft_backward_op(struct layer *layers, const struct as_graph *g, int32_t v,
                              int64_t slots, int64_t *sizes, struct as_graph_builder *draft)
{
    struct layer *layer = &layers[v];
    struct as_strbuf name = {0};
    size_t count = 0;
    AS_EACH_IN (i, g, v) {
        const struct layer *input = &layers[g->edges[g->in_edges[i]].from];
        if (input->learns)
            sizes[count++] = input->activation_bytes;
    }
    as_strbuf_printf(&name, "%s.backward", layer->name);
    const struct as_op op = {as_strbuf_cstr(&name), .time_us = layer->backward_us,
                             .persistent = (1 + slots) * layer->weight_bytes, .is_backward = true};
    layer->backward = as_graph_add_op(draft, op, sizes, count);
    as_graph_add_label(draft, v, layer->name);
    as_graph_add_label(draft, layer->backward, layer->name);
    as_strbuf_free(&name);
}

/* It reads the layer's inputs and output, which are thereby kept, and waits for the loss. */
static void draft_backward_edges(const struct layer *layers, const struct as_graph *g, int32_t v,
                                 struct as_graph_builder *draft)
{
    const int32_t backward = layers[v].backward;
    int32_t output = 0;
    bool is_fed = false;
    as_graph_add_edge(draft, v, backward, 0);
    AS_EACH_IN (i, g, v) {
        const int32_t input = g->edges[g->in_edges[i]].from;
        as_graph_add_edge(draft, input, backward, 0);
        if (layers[input].learns)
            as_graph_add_edge(draft, backward, layers[input].backward, output++);
    }
    AS_EACH_OUT (e, g, v)
        is_fed |= layers[g->edges[e].to].is_reached;
    if (!is_fed)
        as_graph_add_edge(draft, g->order[g->nops - 1], backward, AS_CONTROL_EDGE);
}

static bool draft_backward(struct profile *p, const struct as_graph *g, enum as_graph_optimizer update,
                           struct as_graph_builder *draft, struct as_error *err)
{
    int64_t *sizes;
    if (!AS_NEW(sizes, g->nops, err))
        return false;
    trace_gradients(p->layers, g);
    for (int32_t rank = g->nops; rank-- > 0;)
        if (p->layers[g->order[rank]].learns && p->layers[g->order[rank]].is_reached)
            draft_backward_op(p->layers, g, g->order[rank], as_graph_optimizer_slots(update), sizes, draft);
    for (int32_t v = 0; v < g->nops; v++)
        if (p->layers[v].learns && p->layers[v].is_reached)
            draft_backward_edges(p->layers, g, v, draft);
    free(sizes);
    return true;
}

/* With a `forward` graph, of the same profile, the result has both passes. */
static bool make_graph(struct profile *p, const struct as_graph *forward, enum as_graph_optimizer update,
                       struct as_graph *graph, struct as_error *err)
{
    struct as_graph_builder draft = {0};
    const bool ok = draft_forward(p, &draft, err) &&
                    (!forward || draft_backward(p, forward, update, &draft, err)) &&
                    (as_graph_builder_finish(&draft, graph, err) || as_fail_at(err, "%s", p->name));
    as_graph_builder_free(&draft);
    return ok;
}

static void note_oddities(const struct profile *p, const struct as_graph *g,
                          const struct as_observer *observer)
{
    int64_t total_us = 0, loading_us = 0;
    int32_t alone = 0, example = 0;
    for (int32_t v = 0; v < g->nops; v++)
        total_us += g->ops[v].time_us;
    for (int32_t v = (int32_t)p->nlayers; v-- > 0;) {
        loading_us += p->layers[v].is_input ? p->layers[v].forward_us : 0;
        if (as_in_degree(g, v) + as_out_degree(g, v) == 0 && p->nlayers > 1) {
            alone++;
            example = v;
        }
    }
    if (loading_us > total_us / 4)
        as_warn(observer,
                  "%s: %.0f%% of the time is the Input node's, which is data loading; no placement "
                  "shortens that",
                  p->name, 100 * (double)loading_us / (double)total_us);
    if (alone > 0)
        as_warn(observer, "%s: no edge touches %d node%s, such as %s; is the file cut short?",
                  p->name, alone, AS_PLURAL(alone), g->ops[example].name);
}

bool as_pipedream_read(struct as_graph *graph, struct as_input *input, bool forward_only,
                       enum as_graph_optimizer update, const struct as_observer *observer,
                       struct as_error *err)
{
    struct profile p = {input->name};
    struct as_graph forward = {0};
    *graph = (struct as_graph){0};
    const bool ok = as_input_expect_text(input, err) &&
                    as_input_read_all(input, AS_MAX_RECORD_BYTES, &p.text, err) &&
                    parse_lines(&p, err) &&
                    make_graph(&p, NULL, update, forward_only ? graph : &forward, err) &&
                    (forward_only || make_graph(&p, &forward, update, graph, err));
    if (ok)
        note_oddities(&p, forward_only ? graph : &forward, observer);
    as_graph_free(&forward);
    as_strbuf_free(&p.text);
    free(p.layers);
    free(p.links);
    return ok;
}
