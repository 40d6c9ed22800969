// What the two recurrent kernels share, and their inner loops. abi/recurrent.h says what they compute.
#pragma once

#include "../../abi/recurrent.h"
#include "loops.h"

// A matrix (rows,k) that is packed once and multiplied at every step: panels of panel_rows rows, each
// stored column by column. The last panel may be narrower, by whole vectors.
struct gg_panels {
    float * data;
    int64_t rows, k;
};

// Some columns of a matrix, step elements apart.
struct gg_columns {
    const float * data;
    int64_t       step;
};

// The gates, in the order in which the loops know them.
enum { GG_INPUT, GG_FORGET, GG_CANDIDATE, GG_OUTPUT };
enum { GG_UPDATE, GG_RESET, GG_RECALL = 3 }; // the last is the feedback of GG_GRU_LINEAR's candidate

// One step, for some units of some samples. Each pointer is to the first of them.
struct gg_cell_step {
    int64_t            units, samples;
    enum gg_activation gate, candidate, output;

    // The sums before each gate's activation or, going back, their gradients.
    float * sums[GG_MAX_GATES];
    int64_t sums_step;

    // These are slabs. Without a tape the gates are NULL.
    int64_t       slab_step;
    const float * hidden_before, *cell_before;
    float *       hidden, *cell, *gates[GG_MAX_GATES];

    // Going back: the gradient of this step's output, or NULL, and those that the steps hand on, which change in place.
    const float * d_output;
    float *       d_hidden, *d_cell;
};

typedef void (*gg_step_loop)(const struct gg_cell_step * step);

// A GG_GRU needs a product between the two parts of its step. The other cells have only the first.
struct gg_cell_loops {
    gg_step_loop forward[2], back[2];
};

struct gg_recurrent_loops {
    int panel_rows, lanes;

    // c = start + a b, for n columns. start may be c, or have no data.
    void (*multiply)(float * c, int64_t c_step, struct gg_columns start, const struct gg_panels * a, struct gg_columns b, int64_t n);

    struct gg_cell_loops cells[GG_GRU_LINEAR + 1];
};

GG_DECLARE_LEVELS(struct gg_recurrent_loops, gg_recurrent_loops);

// A node's sizes and arguments, and one thread's share of it.
struct gg_recurrence {
    const struct gg_team *            team;
    const struct gg_recurrent_loops * loops;

    enum gg_cell cell;
    int          gates, order[GG_MAX_GATES];
    int32_t      activations;
    bool         reverse, more;
    int64_t      inputs, units, batch, steps;
    const float *x, *w, *u;

    // The threads share out the samples, and then need not wait for each other, or else the units.
    bool           by_units;
    struct gg_span own_units, own_samples;
};

// The team may be NULL, for the sizes alone.
struct gg_recurrence gg_recurrence_of(const struct gg_team * team, const struct ggml_tensor * node);

// Returns a step with the activations, the slab_step and this thread's units.
struct gg_cell_step gg_step_of(const struct gg_recurrence * r);

// Returns the slab of a plane at a step, from -1 to r->steps, in the result of the forward node.
static inline float * gg_slab(const struct gg_recurrence * r, float * result, int plane, int64_t step) {
    return result + (GG_LAST_SLABS + plane * (r->steps + 2) + 1 + step) * r->units * r->batch;
}

// Returns the step that runs just before the given one.
static inline int64_t gg_step_before(const struct gg_recurrence * r, int64_t step) { return r->reverse ? step + 1 : step - 1; }

// Waits until all the units of the step are done, if other threads have some.
static inline void gg_await_units(const struct gg_recurrence * r) {
    if (r->by_units) {
        gg_barrier(r->team);
    }
}

// Returns the most floats that panels of the given size take.
static inline int64_t gg_panels_size(int64_t rows, int64_t k) { return gg_round_up(rows, GG_LINE_FLOATS) * k; }

// One of the panels, with the rows that it has and room for width.
struct gg_panel {
    float *        data;
    struct gg_span rows;
    int64_t        width;
};

// Steps to the next panel that this thread is to fill, from a zeroed one, and clears it if it has room to spare.
// Panels that are common to the team are shared out.
bool gg_next_panel(const struct gg_recurrence * r, const struct gg_panels * panels, bool common, struct gg_panel * panel);

// Copies the same units of some samples between slabs. A source that is NULL is zeros.
void gg_copy_states(const struct gg_recurrence * r, float * to, const float * from, struct gg_span samples);
