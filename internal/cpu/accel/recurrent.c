// An LSTM or GRU over a whole sequence. The weights are packed once, and the sums of a step stay in the nearest cache.
#include "recurrent.h"

#include "planners.h"

enum {
    MIN_OWN_SAMPLES  = 8,       // with fewer, a thread would wait for the weights
    MAX_OWN_WEIGHTS  = 1 << 18, // more would not stay in its cache
    MIN_BARRIER_WORK = 1 << 17, // the multiply-adds of a step that repay waiting for the team
    MAX_COLUMNS      = 64,      // of sums that a thread holds
};

struct gg_recurrence gg_recurrence_of(const struct gg_team * team, const struct ggml_tensor * node) {
    const struct ggml_tensor * x = node->src[0];

    struct gg_recurrence r = {
        .team        = team,
        .cell        = gg_custom_arg(node, GG_RECURRENT_CELL),
        .activations = gg_custom_arg(node, GG_RECURRENT_ACTIVATIONS),
        .reverse     = gg_custom_arg(node, GG_RECURRENT_REVERSE),
        .more        = gg_custom_arg(node, GG_RECURRENT_MORE),
        .inputs      = x->ne[0],
        .units       = node->src[2]->ne[1],
        .batch       = x->ne[1],
        .steps       = x->ne[2],
        .x           = x->data,
        .w           = node->src[1]->data,
        .u           = node->src[2]->data,
    };
    r.gates = gg_gate_count(r.cell);
    for (int g = 0; g < GG_MAX_GATES; g++) {
        r.order[g] = g < r.gates ? gg_digit(gg_custom_arg(node, GG_RECURRENT_ORDER), g) : g;
    }
    if (team == NULL) {
        return r;
    }
    const int64_t weights = r.gates * r.units * (r.inputs + r.units);

    r.loops       = GG_FOR_LEVEL(gg_recurrent_loops, team->level);
    r.by_units    = team->nth > 1 && r.units >= GG_LINE_FLOATS * team->nth && weights * r.batch >= MIN_BARRIER_WORK &&
                    (r.batch < MIN_OWN_SAMPLES * team->nth || weights > MAX_OWN_WEIGHTS);
    r.own_units   = r.by_units ? gg_share(team, r.units, GG_LINE_FLOATS) : (struct gg_span){ 0, r.units };
    r.own_samples = r.by_units ? (struct gg_span){ 0, r.batch } : gg_share(team, r.batch, 1);
    return r;
}

struct gg_cell_step gg_step_of(const struct gg_recurrence * r) {
    return (struct gg_cell_step){
        .units     = gg_length(r->own_units),
        .gate      = gg_digit(r->activations, 0),
        .candidate = gg_digit(r->activations, 1),
        .output    = gg_digit(r->activations, 2),
        .slab_step = r->units,
    };
}

bool gg_next_panel(const struct gg_recurrence * r, const struct gg_panels * panels, bool common, struct gg_panel * panel) {
    const int64_t full  = r->loops->panel_rows;
    const int64_t begin = panel->data == NULL ? (common ? r->team->ith * full : 0) : panel->rows.begin + (common ? r->team->nth : 1) * full;
    if (begin >= panels->rows) {
        return false;
    }
    panel->data  = panels->data + begin * panels->k;
    panel->rows  = (struct gg_span){ begin, gg_min(begin + full, panels->rows) };
    panel->width = gg_round_up(gg_length(panel->rows), r->loops->lanes);
    if (panel->width > gg_length(panel->rows)) {
        memset(panel->data, 0, panel->width * panels->k * sizeof(float));
    }
    return true;
}

void gg_copy_states(const struct gg_recurrence * r, float * to, const float * from, struct gg_span samples) {
    const size_t bytes = gg_length(r->own_units) * sizeof(float);
    for (int64_t at = samples.begin * r->units + r->own_units.begin; at < samples.end * r->units; at += r->units) {
        if (from == NULL) {
            memset(to + at, 0, bytes);
        } else {
            memcpy(to + at, from + at, bytes);
        }
    }
}

// Packs this thread's units of count gates, from gate first, as one block of rows after another.
// It takes room for all the units from *room.
static struct gg_panels pack_gates(const struct gg_recurrence * r, float ** room, const float * weights, int64_t k, int first, int count) {
    const int64_t          units = gg_length(r->own_units), weights_step = r->gates * r->units;
    const struct gg_panels panels = { *room + count * r->own_units.begin * k, count * units, k };
    const gg_map_loop      copy   = r->team->loops->maps[GG_MAP_COPY];
    *room += gg_panels_size(count * r->units, k);

    for (struct gg_panel panel = { 0 }; gg_next_panel(r, &panels, !r->by_units, &panel);) {
        for (int64_t row = panel.rows.begin, n; row < panel.rows.end; row += n) {
            const float * from = weights + r->order[first + row / units] * r->units + r->own_units.begin + row % units;
            n                  = gg_min(panel.rows.end - row, units - row % units);
            for (int64_t p = 0; p < k; p++) {
                copy(panel.data + p * panel.width + row - panel.rows.begin, from + p * weights_step, NULL, n);
            }
        }
    }
    return panels;
}

struct forward {
    struct gg_recurrence r;
    float *              result;
    struct gg_panels     input, feedback, recall; // the last has a GRU's candidate, which feedback then lacks
    float *              bias, *sums;
    int64_t              sums_step;
};

// Runs one step for some samples, whose sums hold the bias and the input's share.
static void advance(const struct forward * f, int64_t t, struct gg_span samples, float * sums) {
    const struct gg_recurrence * r     = &f->r;
    const struct gg_cell_loops * cell  = &r->loops->cells[r->cell];
    const int64_t                first = samples.begin * r->units, at = first + r->own_units.begin, before = gg_step_before(r, t);

    // Without a tape, the slab of the last cell serves every step.
    float * const last_cell = f->result + r->units * r->batch;
    float * const hidden    = gg_slab(r, f->result, GG_PLANE_HIDDEN, before);
    float * const cell_now  = r->more ? gg_slab(r, f->result, GG_PLANE_CELL, t) : last_cell;

    struct gg_cell_step s = gg_step_of(r);

    s.samples        = gg_length(samples);
    s.sums_step      = f->sums_step;
    s.hidden_before  = hidden + at;
    s.hidden         = gg_slab(r, f->result, GG_PLANE_HIDDEN, t) + at;
    s.cell_before    = (r->more ? gg_slab(r, f->result, GG_PLANE_CELL, before) : last_cell) + at;
    s.cell           = cell_now + at;
    for (int g = 0; g < GG_MAX_GATES; g++) {
        s.sums[g]  = sums + g * s.units;
        s.gates[g] = r->more && g < r->gates ? gg_slab(r, f->result, GG_PLANE_GATES + g, t) + at : NULL;
    }

    const struct gg_columns state = { hidden + first, r->units };
    r->loops->multiply(sums, s.sums_step, (struct gg_columns){ sums, s.sums_step }, &f->feedback, state, s.samples);
    if (r->cell == GG_GRU_LINEAR) {
        const struct gg_columns bias = { f->bias + GG_RECALL * s.units, 0 };
        r->loops->multiply(s.sums[GG_RECALL], s.sums_step, bias, &f->recall, state, s.samples);
    }
    cell->forward[0](&s);
    gg_await_units(r);
    if (r->cell == GG_GRU) {
        const struct gg_columns candidate = { s.sums[GG_CANDIDATE], s.sums_step }, reset_state = { cell_now + first, r->units };
        r->loops->multiply(s.sums[GG_CANDIDATE], s.sums_step, candidate, &f->recall, reset_state, s.samples);
        cell->forward[1](&s);
        gg_await_units(r);
    }
}

// Takes up to MAX_COLUMNS samples through the whole sequence.
static void run_samples(const struct forward * f, const float * first_states, struct gg_span samples) {
    const struct gg_recurrence * r = &f->r;

    const int64_t slab = r->units * r->batch, n = gg_length(samples);
    const int64_t start = r->reverse ? r->steps : -1, end = r->reverse ? 0 : r->steps - 1;
    float * const last_cell = f->result + slab;
    gg_copy_states(r, gg_slab(r, f->result, GG_PLANE_HIDDEN, start), first_states, samples);
    gg_copy_states(r, r->more ? gg_slab(r, f->result, GG_PLANE_CELL, start) : last_cell, first_states ? first_states + slab : NULL, samples);
    gg_await_units(r);

    // A small batch has its inputs multiplied for several steps at once, since they are adjacent.
    const int64_t stretch = n == r->batch ? MAX_COLUMNS / n : 1;
    for (int64_t done = 0; done < r->steps; done += stretch) {
        const int64_t           count = gg_min(stretch, r->steps - done), earliest = r->reverse ? r->steps - done - count : done;
        const struct gg_columns x     = { r->x + (earliest * r->batch + samples.begin) * r->inputs, r->inputs };
        r->loops->multiply(f->sums, f->sums_step, (struct gg_columns){ f->bias, 0 }, &f->input, x, count * n);
        for (int64_t i = 0; i < count; i++) {
            const int64_t offset = r->reverse ? count - 1 - i : i;
            advance(f, earliest + offset, samples, f->sums + offset * n * f->sums_step);
        }
    }
    gg_copy_states(r, f->result, gg_slab(r, f->result, GG_PLANE_HIDDEN, end), samples);
    if (r->more) {
        gg_copy_states(r, last_cell, gg_slab(r, f->result, GG_PLANE_CELL, end), samples);
    }
}

// The extra line keeps the columns out of each other's cache sets.
static int64_t sums_step(int64_t units) { return gg_round_up(GG_MAX_GATES * units, GG_LINE_FLOATS) + GG_LINE_FLOATS; }

static void recurrent(const struct gg_team * team, const struct ggml_tensor * node) {
    struct forward               f = { .r = gg_recurrence_of(team, node), .result = node->data, .bias = team->own };
    const struct gg_recurrence * r = &f.r;

    const int64_t units  = gg_length(r->own_units);
    const int     direct = r->cell == GG_LSTM ? r->gates : GG_CANDIDATE;
    float *       room   = team->shared;
    f.input              = pack_gates(r, &room, r->w, r->inputs, 0, r->gates);
    f.feedback           = pack_gates(r, &room, r->u, r->units, 0, direct);
    f.recall             = pack_gates(r, &room, r->u, r->units, direct, r->gates - direct);
    f.sums_step          = sums_step(units);
    f.sums               = f.bias + f.sums_step;
    for (int g = 0; g < gg_bias_blocks(r->cell); g++) {
        memcpy(f.bias + g * units, (const float *) node->src[3]->data + r->order[g] * r->units + r->own_units.begin, units * sizeof(float));
    }
    gg_barrier(team);

    const int64_t n = gg_length(r->own_samples), groups = gg_ceil_div(n, MAX_COLUMNS), first = r->own_samples.begin;
    for (int64_t group = 0; group < groups; group++) {
        const struct gg_span part = gg_part(n, 1, group, groups);
        run_samples(&f, node->src[4] ? node->src[4]->data : NULL, (struct gg_span){ first + part.begin, first + part.end });
    }
}

struct gg_plan gg_plan_recurrent(const struct ggml_tensor * node) {
    const struct gg_recurrence r = gg_recurrence_of(NULL, node);

    const int64_t weights = gg_panels_size(r.gates * r.units, r.inputs) + r.gates * gg_panels_size(r.units, r.units);
    return (struct gg_plan){
        .kernel       = recurrent,
        .shared_bytes = weights * sizeof(float),
        .own_bytes    = (1 + MAX_COLUMNS) * sums_step(r.units) * sizeof(float),
    };
}
