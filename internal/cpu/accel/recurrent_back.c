// The gradient of an LSTM or GRU. It goes back through a stretch of steps at a time, which leaves the
// gradients of their sums in the cache, and then takes those of the weights and the inputs from them.
#include "planners.h"
#include "recurrent.h"

// Enough columns to repay a pass over the gradients of the weights.
enum { STRETCH_COLUMNS = 256 };

struct back {
    struct gg_recurrence r;
    float *              tape;
    const float *        d_outputs; // a slab for each step, or NULL
    float *              d_w, *d_u, *d_bias, *d_hidden, *d_cell, *d_x;

    // The transposes of the weights, as in the forward kernel.
    struct gg_panels input, feedback, recall;

    // A column for each sample of each step of the stretch, with the gates in the order of the weights.
    float * d_sums;
    int64_t sums_step;
};

static int64_t stretch_of(const struct gg_recurrence * r) { return gg_min(r->steps, gg_ceil_div(STRETCH_COLUMNS, r->batch)); }

// The extra line keeps the columns out of each other's cache sets.
static int64_t sums_step_of(const struct gg_recurrence * r) {
    return gg_round_up(gg_bias_blocks(r->cell) * r->units, GG_LINE_FLOATS) + GG_LINE_FLOATS;
}

// Returns the number of blocks of u that multiply the hidden state as it is and add to the sums as they are.
static int direct_blocks(const struct gg_recurrence * r) { return r->cell == GG_LSTM ? r->gates : GG_CANDIDATE; }

// Returns the block of d_sums that has the gradient of a GRU's product with its candidate's block of u.
static int recall_block(const struct gg_recurrence * r) { return r->cell == GG_GRU ? GG_CANDIDATE : GG_RECALL; }

// Packs the transpose of some columns of count blocks of the weights. It takes room for all the columns from *room.
static struct gg_panels pack_transposed(const struct gg_recurrence * r, float ** room, const float * weights, int count,
                                        struct gg_span columns, int64_t all_columns, bool common) {
    const int64_t          k = count * r->units, weights_step = r->gates * r->units;
    const struct gg_panels panels = { *room + columns.begin * k, k > 0 ? gg_length(columns) : 0, k };
    *room += gg_panels_size(all_columns, k);

    for (struct gg_panel panel = { 0 }; gg_next_panel(r, &panels, common, &panel);) {
        const float * from = weights + (columns.begin + panel.rows.begin) * weights_step;
        r->team->loops->transpose(panel.data, panel.width, from, weights_step, gg_length(panel.rows), k);
    }
    return panels;
}

// Turns the gradients of the states after step t into those before it, and leaves those of its sums in d_sums.
static void go_back(const struct back * b, int64_t t, float * d_sums) {
    const struct gg_recurrence * r    = &b->r;
    const struct gg_cell_loops * cell = &r->loops->cells[r->cell];
    const int64_t                at = r->own_samples.begin * r->units + r->own_units.begin, before = gg_step_before(r, t);

    struct gg_cell_step s = gg_step_of(r);

    s.samples        = gg_length(r->own_samples);
    s.sums_step      = b->sums_step;
    s.hidden_before  = gg_slab(r, b->tape, GG_PLANE_HIDDEN, before) + at;
    s.cell_before    = gg_slab(r, b->tape, GG_PLANE_CELL, before) + at;
    s.cell           = gg_slab(r, b->tape, GG_PLANE_CELL, t) + at;
    s.d_output       = b->d_outputs ? b->d_outputs + t * r->units * r->batch + at : NULL;
    s.d_hidden       = b->d_hidden + at;
    s.d_cell         = b->d_cell + at;
    d_sums += r->own_samples.begin * b->sums_step;
    for (int g = 0; g < GG_MAX_GATES; g++) {
        s.sums[g]  = d_sums + r->order[g] * r->units + r->own_units.begin;
        s.gates[g] = g < r->gates ? gg_slab(r, b->tape, GG_PLANE_GATES + g, t) + at : NULL;
    }

    const struct gg_columns nothing = { 0 }, so_far = { s.d_hidden, r->units };
    const struct gg_columns d_recall = { d_sums + recall_block(r) * r->units, s.sums_step };
    cell->back[0](&s);
    gg_await_units(r);
    if (r->cell == GG_GRU) {
        r->loops->multiply(s.sums[GG_RESET], s.sums_step, nothing, &b->recall, d_recall, s.samples);
        cell->back[1](&s);
        gg_await_units(r);
    } else if (r->cell == GG_GRU_LINEAR) {
        r->loops->multiply(s.d_hidden, r->units, so_far, &b->recall, d_recall, s.samples);
    }
    r->loops->multiply(s.d_hidden, r->units, r->cell == GG_LSTM ? nothing : so_far, &b->feedback,
                       (struct gg_columns){ d_sums, s.sums_step }, s.samples);
}

// The steps of a stretch, as columns.
struct stretch {
    int64_t earliest, columns;
    bool    accumulate; // an earlier stretch has begun the gradients of the weights
};

// Adds to this thread's rows of count blocks of some weights' gradient, from that of their sums and the operand that they multiplied.
static void add_to_weights(const struct back * b, struct stretch s, float * d_weights, const float * d_sums, int count,
                           const float * operand, int64_t length) {
    const struct gg_recurrence * r    = &b->r;
    const struct gg_span         rows = gg_share(r->team, count * r->units, GG_LINE_FLOATS);
    if (gg_length(rows) == 0) {
        return;
    }
    const struct gg_gemm g = {
        .m          = gg_length(rows),
        .n          = length,
        .k          = s.columns,
        .a          = { (const char *) (d_sums + rows.begin), sizeof(float), b->sums_step * sizeof(float) },
        .b          = { (const char *) operand, sizeof(float), length * sizeof(float) },
        .c          = d_weights + rows.begin,
        .ldc        = r->gates * r->units,
        .accumulate = s.accumulate,
    };
    r->team->loops->gemm(&g, r->team->own);
}

static void finish_stretch(const struct back * b, struct stretch s) {
    const struct gg_recurrence * r = &b->r;

    const int64_t first  = s.earliest * r->batch;
    const float * hidden = gg_slab(r, b->tape, GG_PLANE_HIDDEN, gg_step_before(r, s.earliest));
    add_to_weights(b, s, b->d_w, b->d_sums, r->gates, r->x + first * r->inputs, r->inputs);
    add_to_weights(b, s, b->d_u, b->d_sums, direct_blocks(r), hidden, r->units);
    if (r->cell != GG_LSTM) {
        const float * recalled = r->cell == GG_GRU ? gg_slab(r, b->tape, GG_PLANE_CELL, s.earliest) : hidden;
        add_to_weights(b, s, b->d_u + GG_CANDIDATE * r->units, b->d_sums + recall_block(r) * r->units, 1, recalled, r->units);
    }
    const struct gg_span rows = gg_share(r->team, gg_bias_blocks(r->cell) * r->units, GG_LINE_FLOATS);
    r->team->loops->sum_columns(b->d_bias + rows.begin, b->d_sums + rows.begin, b->sums_step, gg_length(rows), s.columns, s.accumulate);
    if (r->more) {
        const struct gg_span    columns = gg_share(r->team, s.columns, 1);
        const struct gg_columns d_sums  = { b->d_sums + columns.begin * b->sums_step, b->sums_step };
        r->loops->multiply(b->d_x + (first + columns.begin) * r->inputs, r->inputs, (struct gg_columns){ 0 }, &b->input, d_sums, gg_length(columns));
    }
}

static void recurrent_back(const struct gg_team * team, const struct ggml_tensor * node) {
    struct back                  b = { .r = gg_recurrence_of(team, node), .tape = node->src[3]->data, .d_w = node->data };
    const struct gg_recurrence * r = &b.r;

    const int64_t slab = r->units * r->batch, rows = r->gates * r->units, stretch = stretch_of(r);
    float *       d_head = node->src[4]->data;
    b.d_outputs          = node->src[4]->ne[2] > GG_LAST_SLABS ? gg_slab(r, d_head, GG_PLANE_HIDDEN, 0) : NULL;
    b.d_u                = b.d_w + rows * r->inputs;
    b.d_bias             = b.d_u + rows * r->units;
    b.d_hidden           = b.d_bias + gg_bias_blocks(r->cell) * r->units;
    b.d_cell             = b.d_hidden + slab;
    b.d_x                = b.d_cell + slab;
    b.d_sums             = team->shared;
    b.sums_step          = sums_step_of(r);

    const int direct = direct_blocks(r);
    float *   room   = b.d_sums + stretch * r->batch * b.sums_step;
    b.feedback       = pack_transposed(r, &room, r->u, direct, r->own_units, r->units, !r->by_units);
    b.recall         = pack_transposed(r, &room, r->u + direct * r->units, r->gates - direct, r->own_units, r->units, !r->by_units);
    b.input          = pack_transposed(r, &room, r->w, r->more ? r->gates : 0, (struct gg_span){ 0, r->inputs }, r->inputs, true);
    gg_copy_states(r, b.d_hidden, d_head, r->own_samples);
    gg_copy_states(r, b.d_cell, d_head + slab, r->own_samples);

    for (int64_t done = 0; done < r->steps; done += stretch) {
        const int64_t count = gg_min(stretch, r->steps - done), earliest = r->reverse ? done : r->steps - done - count;
        gg_barrier(team);
        for (int64_t i = 0; i < count; i++) {
            const int64_t offset = r->reverse ? i : count - 1 - i;
            go_back(&b, earliest + offset, b.d_sums + offset * r->batch * b.sums_step);
        }
        gg_barrier(team);
        finish_stretch(&b, (struct stretch){ earliest, count * r->batch, done > 0 });
    }
}

struct gg_plan gg_plan_recurrent_back(const struct ggml_tensor * node) {
    const struct gg_recurrence r = gg_recurrence_of(NULL, node);

    const int64_t rows    = r.gates * r.units;
    const int64_t weights = gg_panels_size(r.units, rows) + (r.more ? gg_panels_size(r.inputs, rows) : 0);
    return (struct gg_plan){
        .kernel       = recurrent_back,
        .shared_bytes = (stretch_of(&r) * r.batch * sums_step_of(&r) + weights) * sizeof(float),
        .own_bytes    = GG_PRODUCT_OWN_BYTES,
    };
}
