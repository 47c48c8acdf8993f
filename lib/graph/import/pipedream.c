/* Reads PipeDream's graph.txt, which has a line for each layer, then an indented one for each edge:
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

enum { FORWARD_MS, BACKWARD_MS, ACTIVATION_BYTES, WEIGHT_BYTES, FIELDS };
static const char *const field_names[] = {"forward_compute_time", "backward_compute_time",
                                          "activation_size", "parameter_size", NULL};

struct pipedream_layer {
    const char *name;
    int64_t line, forward_us, backward_us, activation_bytes, weight_bytes;
    bool is_input;
    bool requires_grad; /* its output depends on weights */
    bool gets_gradient; /* a gradient flows back to it */
    int32_t backward;   /* its backward op */
};

struct pipedream_edge {
    const char *from, *to;
    int64_t line;
};

struct pipedream_profile {
    const char *name;
    struct as_strbuf text; /* split in place: all names point into it */
    struct pipedream_layer *layers;
    struct pipedream_edge *edges;
    size_t nlayers, nedges, layers_capacity, edges_capacity;
};

/* Terminates the text at `mark`, and returns what follows the mark, or NULL if it is absent. */
static char *split_at(char *text, const char *mark)
{
    char *at = strstr(text, mark);
    if (!at)
        return NULL;
    *at = '\0';
    return at + strlen(mark);
}

/* A layer with several outputs has [a; b; c], which are added up. */
static bool parse_field(char *text, int which, double *sum, struct as_error *err)
{
    const double max = which < ACTIVATION_BYTES ? AS_MAX_OP_MS : (double)AS_MAX_OP_BYTES;
    const char *what = field_names[which];
    const size_t length = strlen(text);
    if (which != ACTIVATION_BYTES || *text != '[' || text[length - 1] != ']')
        return as_parse_real(text, what, 0, max, sum, err);
    text[length - 1] = '\0';
    *sum = 0;
    for (char *item = text[1] ? text + 1 : NULL, *rest; item; item = rest) {
        double value;
        rest = split_at(item, ";");
        if (!as_parse_real(as_trim(item), what, 0, max, &value, err))
            return false;
        *sum += value;
    }
    return as_check_real(*sum, what, 0, max, sum, err);
}

static bool parse_fields(char *text, struct pipedream_layer *layer, struct as_error *err)
{
    double fields[FIELDS] = {-1, -1, -1, -1};
    for (char *pair = text, *rest; pair; pair = rest) {
        int which;
        rest = split_at(pair, ",");
        char *value = split_at(pair, "=");
        if (!value)
            return as_fail(err, AS_BAD_INPUT,
                           "\"%.60s\" is not KEY=VALUE; is the line cut short, or does a number "
                           "contain a comma?",
                           as_trim(pair));
        if (!as_parse_choice(as_trim(pair), "a key", field_names, &which, err))
            return false;
        if (fields[which] >= 0)
            return as_fail(err, AS_BAD_INPUT, "%s appears twice", field_names[which]);
        if (!parse_field(as_trim(value), which, &fields[which], err))
            return false;
    }
    for (int which = 0; which < FIELDS; which++)
        if (fields[which] < 0)
            return as_fail(err, AS_BAD_INPUT, "%s is missing", field_names[which]);
    layer->forward_us = as_profiled_us(fields[FORWARD_MS]);
    layer->backward_us = as_profiled_us(fields[BACKWARD_MS]);
    layer->activation_bytes = llround(fields[ACTIVATION_BYTES]);
    layer->weight_bytes = llround(fields[WEIGHT_BYTES]);
    return true;
}

/* The description is free text, so the fields are located from the end of the line. PipeDream's
 * optimizer may have appended a stage_id after them. */
static bool add_layer(struct pipedream_profile *p, const char *name, char *description,
                      int64_t line, struct as_error *err)
{
    char *fields = NULL;
    if (!as_utf8_valid(name))
        return as_fail(err, AS_BAD_INPUT, "the node's name is not UTF-8; save the file as UTF-8");
    split_at(description, DASHES "stage_id=");
    for (char *at = description; (at = strstr(at, DASHES)); at++)
        fields = at + strlen(DASHES);
    if (!fields)
        return as_fail(err, AS_BAD_INPUT, "%.60s has no times and sizes", name);
    struct pipedream_layer *layers =
        as_grow(p->layers, &p->layers_capacity, p->nlayers + 1, sizeof *layers, err);
    if (!layers)
        return false;
    struct pipedream_layer *layer = &(p->layers = layers)[p->nlayers++];
    *layer = (struct pipedream_layer){
        .name = name, .line = line, .is_input = strncmp(description, "Input", 5) == 0};
    return parse_fields(fields, layer, err) || as_fail_at(err, "%.60s", name);
}

/* Editors change indentation, so an edge is recognised by its two bare names instead. */
static bool parse_line(struct pipedream_profile *p, char *text, int64_t line, struct as_error *err)
{
    char *rest = split_at(text, DASHES);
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
    struct pipedream_edge *edges =
        as_grow(p->edges, &p->edges_capacity, p->nedges + 1, sizeof *edges, err);
    if (!edges)
        return false;
    (p->edges = edges)[p->nedges++] =
        (struct pipedream_edge){.from = as_trim(text), .to = rest, .line = line};
    return true;
}

static bool parse_lines(struct pipedream_profile *p, struct as_error *err)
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
    return p->nlayers == 1 || p->nedges > 0 ||
           as_fail(err, AS_BAD_INPUT, "%s has %zu nodes but no edge; is the file cut short?",
                   p->name, p->nlayers);
}

static bool add_forward_ops(const struct pipedream_profile *p, struct as_graph_builder *builder,
                            struct as_error *err)
{
    for (const struct pipedream_layer *l = p->layers; l < p->layers + p->nlayers; l++) {
        const int32_t duplicate = as_graph_builder_find(builder, l->name);
        if (duplicate != AS_NO_OP)
            return as_fail(err, AS_BAD_INPUT,
                           "%s:%" PRId64 ": %s is already defined on line %" PRId64, p->name,
                           l->line, l->name, p->layers[duplicate].line);
        as_graph_add_op(builder,
                        (struct as_op){.name = l->name,
                                       .time_us = l->forward_us,
                                       .persistent = l->weight_bytes},
                        &l->activation_bytes, 1);
    }
    for (size_t i = 0; i < p->nedges && !builder->failed; i++) {
        const struct pipedream_edge *edge = &p->edges[i];
        const int32_t from = as_graph_builder_find(builder, edge->from),
                      to = as_graph_builder_find(builder, edge->to);
        if (from == AS_NO_OP || to == AS_NO_OP)
            return as_fail(err, AS_BAD_INPUT,
                           "%s:%" PRId64 ": the edge from %s to %s: no node is named %s", p->name,
                           edge->line, edge->from, edge->to,
                           from == AS_NO_OP ? edge->from : edge->to);
        as_graph_add_edge(builder, from, to, 0);
    }
    return true;
}

/* The loss is not profiled, so it is assumed to follow the deepest layer. Gradients start there and
 * at any other layer with backward work, and flow back as far as there are weights. */
static void trace_gradients(struct pipedream_layer *layers, const struct as_graph *g)
{
    for (int32_t v = 0; v < g->nops; v++)
        layers[v].requires_grad = layers[v].gets_gradient =
            layers[v].weight_bytes || layers[v].backward_us;
    layers[g->order[g->nops - 1]].gets_gradient = true;
    for (int32_t rank = 0; rank < g->nops; rank++)
        AS_EACH_OUT (e, g, g->order[rank])
            layers[g->edges[e].to].requires_grad |= layers[g->edges[e].from].requires_grad;
    for (int32_t rank = g->nops; rank-- > 0;)
        AS_EACH_OUT (e, g, g->order[rank])
            layers[g->edges[e].from].gets_gradient |= layers[g->edges[e].to].gets_gradient;
}

/* A backward op outputs a gradient for each input that needs one. Its persistent bytes are the
 * weights' gradient and the optimizer state. */
static void add_backward_op(struct pipedream_layer *layers, const struct as_graph *g, int32_t v,
                            int64_t slots, int64_t *sizes, struct as_graph_builder *builder)
{
    struct pipedream_layer *layer = &layers[v];
    struct as_strbuf name = {0};
    size_t count = 0;
    AS_EACH_IN (i, g, v) {
        const struct pipedream_layer *input = &layers[g->edges[g->in_edges[i]].from];
        if (input->requires_grad)
            sizes[count++] = input->activation_bytes;
    }
    as_strbuf_printf(&name, "%s.backward", layer->name);
    const struct as_op op = {.name = as_strbuf_cstr(&name),
                             .time_us = layer->backward_us,
                             .persistent = (1 + slots) * layer->weight_bytes,
                             .is_backward = true};
    layer->backward = as_graph_add_op(builder, op, sizes, count);
    as_graph_add_label(builder, v, layer->name);
    as_graph_add_label(builder, layer->backward, layer->name);
    as_strbuf_free(&name);
}

/* A backward op reads its layer's inputs and output, which keeps them alive. If no later layer
 * sends it a gradient, it waits for the loss. */
static void add_backward_edges(const struct pipedream_layer *layers, const struct as_graph *g,
                               int32_t v, struct as_graph_builder *builder)
{
    const int32_t backward = layers[v].backward;
    int32_t output = 0;
    bool has_output_gradient = false;
    as_graph_add_edge(builder, v, backward, 0);
    AS_EACH_IN (i, g, v) {
        const int32_t input = g->edges[g->in_edges[i]].from;
        as_graph_add_edge(builder, input, backward, 0);
        if (layers[input].requires_grad)
            as_graph_add_edge(builder, backward, layers[input].backward, output++);
    }
    AS_EACH_OUT (e, g, v)
        has_output_gradient |= layers[g->edges[e].to].gets_gradient;
    if (!has_output_gradient)
        as_graph_add_edge(builder, g->order[g->nops - 1], backward, AS_CONTROL_EDGE);
}

static bool add_backward_pass(struct pipedream_profile *p, const struct as_graph *g,
                              enum as_graph_optimizer optimizer, struct as_graph_builder *builder,
                              struct as_error *err)
{
    int64_t *sizes;
    if (!AS_NEW(sizes, g->nops, err))
        return false;
    trace_gradients(p->layers, g);
    for (int32_t rank = g->nops; rank-- > 0;)
        if (p->layers[g->order[rank]].requires_grad && p->layers[g->order[rank]].gets_gradient)
            add_backward_op(p->layers, g, g->order[rank], as_graph_optimizer_slots(optimizer),
                            sizes, builder);
    for (int32_t v = 0; v < g->nops; v++)
        if (p->layers[v].requires_grad && p->layers[v].gets_gradient)
            add_backward_edges(p->layers, g, v, builder);
    free(sizes);
    return true;
}

/* Builds the forward graph or, given that graph as `forward`, the graph with both passes. */
static bool make_graph(struct pipedream_profile *p, const struct as_graph *forward,
                       enum as_graph_optimizer optimizer, struct as_graph *graph,
                       struct as_error *err)
{
    struct as_graph_builder builder = {0};
    const bool ok =
        add_forward_ops(p, &builder, err) &&
        (!forward || add_backward_pass(p, forward, optimizer, &builder, err)) &&
        (as_graph_builder_finish(&builder, graph, err) || as_fail_at(err, "%s", p->name));
    as_graph_builder_free(&builder);
    return ok;
}

static void warn_if_misleading(const struct pipedream_profile *p, const struct as_graph *g,
                               const struct as_observer *observer)
{
    int64_t total_us = 0, loading_us = 0;
    int32_t nisolated = 0, example = 0;
    for (int32_t v = 0; v < g->nops; v++)
        total_us += g->ops[v].time_us;
    for (int32_t v = (int32_t)p->nlayers; v-- > 0;) {
        loading_us += p->layers[v].is_input ? p->layers[v].forward_us : 0;
        if (as_in_degree(g, v) + as_out_degree(g, v) == 0 && p->nlayers > 1) {
            nisolated++;
            example = v;
        }
    }
    if (loading_us > total_us / 4)
        as_warn(observer,
                "%s: %.0f%% of the time is in the Input node, which is data loading; no "
                "placement can shorten that",
                p->name, 100 * (double)loading_us / (double)total_us);
    if (nisolated > 0)
        as_warn(observer, "%s: no edge touches %d node%s, such as %s; is the file cut short?",
                p->name, nisolated, AS_PLURAL(nisolated), g->ops[example].name);
}

bool as_pipedream_read(struct as_graph *graph, struct as_input *input, bool forward_only,
                       enum as_graph_optimizer optimizer, const struct as_observer *observer,
                       struct as_error *err)
{
    struct pipedream_profile p = {.name = input->name};
    struct as_graph forward = {0};
    *graph = (struct as_graph){0};
    bool ok = as_input_expect_text(input, err) &&
              as_input_read_all(input, AS_MAX_RECORD_BYTES, &p.text, err) && parse_lines(&p, err);
    ok = ok && make_graph(&p, NULL, optimizer, forward_only ? graph : &forward, err);
    ok = ok && (forward_only || make_graph(&p, &forward, optimizer, graph, err));
    if (ok)
        warn_if_misleading(&p, forward_only ? graph : &forward, observer);
    as_graph_free(&forward);
    as_strbuf_free(&p.text);
    free(p.layers);
    free(p.edges);
    return ok;
}
