// The inner loops of recurrent.h, for the level whose float layer was included before it.
#include "loops_math.h"
#include "recurrent.h"

enum { PANEL_VECS = REGISTERS / 8, PANEL_ROWS = PANEL_VECS * LANES, MAX_COLS = 6 };

// The product of one panel, which has rows rows.
struct panel_product {
    float *           c;
    int64_t           c_step, rows, k;
    const float *     a;
    struct gg_columns start, b;
};

// Computes cols columns, from column j. Each sum goes through k in order, whatever tile it is in.
INLINE void multiply_tile(const int vecs, const int cols, const struct panel_product * p, int64_t j) {
    const mask last = first(p->rows - (vecs - 1) * LANES);

    vec sum[MAX_COLS][PANEL_VECS];
    UNROLLED for (int c = 0; c < cols; c++) {
        UNROLLED for (int v = 0; v < vecs; v++) {
            const int64_t at = (j + c) * p->start.step + v * LANES;
            sum[c][v]        = p->start.data == NULL ? splat(0) : v < vecs - 1 ? load(p->start.data + at) : load_if(last, p->start.data + at);
        }
    }
    const int64_t b_step = p->b.step;
    const float * a = p->a, *b = p->b.data + j * b_step;
#pragma GCC unroll 2
    for (int64_t left = p->k; left > 0; left--, a += vecs * LANES, b++) {
        vec rows[PANEL_VECS];
        UNROLLED for (int v = 0; v < vecs; v++) {
            rows[v] = load(a + v * LANES);
        }
        UNROLLED for (int c = 0; c < cols; c++) {
            const vec x = splat(b[c * b_step]);
            UNROLLED for (int v = 0; v < vecs; v++) {
                sum[c][v] = mul_add(rows[v], x, sum[c][v]);
            }
        }
    }
    const int64_t c_step = p->c_step;
    float *       to     = p->c + j * c_step;
    UNROLLED for (int c = 0; c < cols; c++, to += c_step) {
        UNROLLED for (int v = 0; v < vecs - 1; v++) {
            store(to + v * LANES, sum[c][v]);
        }
        store_if(last, to + (vecs - 1) * LANES, sum[c][vecs - 1]);
    }
}

// Two tiles of four columns are faster than one of six and one of two.
INLINE void multiply_panel(const int vecs, const struct panel_product * p, int64_t n) {
    int64_t j = 0;
    for (; n - j >= MAX_COLS && n - j != 8; j += MAX_COLS) {
        multiply_tile(vecs, MAX_COLS, p, j);
    }
    for (; n - j >= 4; j += 4) {
        multiply_tile(vecs, 4, p, j);
    }
    if (n - j >= 2) {
        multiply_tile(vecs, 2, p, j);
        j += 2;
    }
    if (j < n) {
        multiply_tile(vecs, 1, p, j);
    }
}

LOOP void multiply(float * c, int64_t c_step, struct gg_columns start, const struct gg_panels * a, struct gg_columns b, int64_t n) {
    for (int64_t i = 0; i < a->rows; i += PANEL_ROWS) {
        const struct panel_product p = {
            .c      = c + i,
            .c_step = c_step,
            .rows   = gg_min(PANEL_ROWS, a->rows - i),
            .k      = a->k,
            .a      = a->data + i * a->k,
            .start  = { start.data ? start.data + i : NULL, start.step },
            .b      = b,
        };
        if (p.rows > PANEL_ROWS - LANES) {
            multiply_panel(PANEL_VECS, &p, n);
        } else if (p.rows <= LANES) {
            multiply_panel(1, &p, n);
        } else if (p.rows <= 2 * LANES) {
            multiply_panel(2, &p, n);
        } else {
            multiply_panel(PANEL_VECS - 1, &p, n);
        }
    }
}

INLINE vec activate(enum gg_activation f, vec x) {
    switch (f) {
    case GG_SIGMOID:     return times_sigmoid(splat(1), x);
    case GG_TANH:        return tanh_of(x);
    case GG_RELU:        return max(x, splat(0));
    case GG_HARDSIGMOID: return hardsigmoid(x);
    default:             return x;
    }
}

// Returns the gradient of an activation's operand, from its value y and the gradient of that.
INLINE vec through(enum gg_activation f, vec y, vec dy) {
    switch (f) {
    case GG_SIGMOID:     return dy * y * (1 - y);
    case GG_TANH:        return dy * (1 - y * y);
    case GG_RELU:        return if_positive(y, dy, splat(0));
    case GG_HARDSIGMOID: return if_positive(y * (1 - y), dy * (1.f / 6), splat(0));
    default:             return dy;
    }
}

// A gradient that fades over many steps becomes zero before it is subnormal, which many processors take a hundred times as long over.
INLINE vec unless_faded(vec gradient) { return choose(at_most(magnitude(gradient), splat(0x1p-90f)), splat(0), gradient); }

// A vector of the units of one sample, and where that sample is in the sums and in the slabs.
struct spot {
    struct lanes lanes;
    int64_t      sums, slab;
};

INLINE vec  get_sum(const struct gg_cell_step * s, struct spot at, int gate) { return get(at.lanes, s->sums[gate] + at.sums); }
INLINE void put_sum(const struct gg_cell_step * s, struct spot at, int gate, vec v) { put(at.lanes, s->sums[gate] + at.sums, v); }
INLINE vec  get_slab(struct spot at, const float * slab) { return get(at.lanes, slab + at.slab); }
INLINE void put_slab(struct spot at, float * slab, vec v) { put(at.lanes, slab + at.slab, v); }

// Returns the value of a gate, and puts it on the tape if there is one.
INLINE vec open_gate(const struct gg_cell_step * s, struct spot at, int gate, enum gg_activation f, vec sum) {
    const vec value = activate(f, sum);
    if (s->gates[0] != NULL) {
        put_slab(at, s->gates[gate], value);
    }
    return value;
}

INLINE void lstm(const struct gg_cell_step * s, struct spot at) {
    const vec input     = open_gate(s, at, GG_INPUT, s->gate, get_sum(s, at, GG_INPUT));
    const vec forget    = open_gate(s, at, GG_FORGET, s->gate, get_sum(s, at, GG_FORGET));
    const vec candidate = open_gate(s, at, GG_CANDIDATE, s->candidate, get_sum(s, at, GG_CANDIDATE));
    put_slab(at, s->cell, mul_add(forget, get_slab(at, s->cell_before), input * candidate));
}

// A loop of its own lets the processor overlap more vectors, since this one waits for the whole of the other.
INLINE void lstm_output(const struct gg_cell_step * s, struct spot at) {
    const vec output = open_gate(s, at, GG_OUTPUT, s->gate, get_sum(s, at, GG_OUTPUT));
    put_slab(at, s->hidden, output * activate(s->output, get_slab(at, s->cell)));
}

// Leaves the update gate in place of its sum, and returns the reset gate.
INLINE vec open_gru_gates(const struct gg_cell_step * s, struct spot at) {
    put_sum(s, at, GG_UPDATE, open_gate(s, at, GG_UPDATE, s->gate, get_sum(s, at, GG_UPDATE)));
    return open_gate(s, at, GG_RESET, s->gate, get_sum(s, at, GG_RESET));
}

INLINE void gru_reset(const struct gg_cell_step * s, struct spot at) {
    put_slab(at, s->cell, open_gru_gates(s, at) * get_slab(at, s->hidden_before));
}

INLINE void linear_gru_reset(const struct gg_cell_step * s, struct spot at) {
    const vec recall = get_sum(s, at, GG_RECALL);
    put_slab(at, s->cell, recall);
    put_sum(s, at, GG_CANDIDATE, mul_add(open_gru_gates(s, at), recall, get_sum(s, at, GG_CANDIDATE)));
}

INLINE void gru_update(const struct gg_cell_step * s, struct spot at) {
    const vec candidate = open_gate(s, at, GG_CANDIDATE, s->candidate, get_sum(s, at, GG_CANDIDATE));
    put_slab(at, s->hidden, mul_add(get_sum(s, at, GG_UPDATE), get_slab(at, s->hidden_before) - candidate, candidate));
}

INLINE vec hidden_gradient(const struct gg_cell_step * s, struct spot at) {
    const vec handed_on = get_slab(at, s->d_hidden);
    return unless_faded(s->d_output != NULL ? handed_on + get_slab(at, s->d_output) : handed_on);
}

INLINE void lstm_back(const struct gg_cell_step * s, struct spot at) {
    const vec input = get_slab(at, s->gates[GG_INPUT]), forget = get_slab(at, s->gates[GG_FORGET]);
    const vec candidate = get_slab(at, s->gates[GG_CANDIDATE]), output = get_slab(at, s->gates[GG_OUTPUT]);
    const vec shown = activate(s->output, get_slab(at, s->cell)), d_hidden = hidden_gradient(s, at);
    const vec d_cell = unless_faded(get_slab(at, s->d_cell) + through(s->output, shown, d_hidden * output));

    put_sum(s, at, GG_INPUT, through(s->gate, input, d_cell * candidate));
    put_sum(s, at, GG_FORGET, through(s->gate, forget, d_cell * get_slab(at, s->cell_before)));
    put_sum(s, at, GG_CANDIDATE, through(s->candidate, candidate, d_cell * input));
    put_sum(s, at, GG_OUTPUT, through(s->gate, output, d_hidden * shown));
    put_slab(at, s->d_cell, d_cell * forget);
}

INLINE void gru_update_back(const struct gg_cell_step * s, struct spot at) {
    const vec update = get_slab(at, s->gates[GG_UPDATE]), candidate = get_slab(at, s->gates[GG_CANDIDATE]);
    const vec d_hidden = hidden_gradient(s, at);

    put_sum(s, at, GG_UPDATE, through(s->gate, update, d_hidden * (get_slab(at, s->hidden_before) - candidate)));
    put_sum(s, at, GG_CANDIDATE, through(s->candidate, candidate, d_hidden * (1 - update)));
    put_slab(at, s->d_hidden, d_hidden * update);
}

// The reset gate's sums come holding the gradient of the state that it scaled.
INLINE void gru_reset_back(const struct gg_cell_step * s, struct spot at) {
    const vec reset = get_slab(at, s->gates[GG_RESET]), d_scaled = get_sum(s, at, GG_RESET);

    put_sum(s, at, GG_RESET, through(s->gate, reset, d_scaled * get_slab(at, s->hidden_before)));
    put_slab(at, s->d_hidden, mul_add(d_scaled, reset, get_slab(at, s->d_hidden)));
}

INLINE void linear_gru_reset_back(const struct gg_cell_step * s, struct spot at) {
    const vec reset = get_slab(at, s->gates[GG_RESET]), d_sum = get_sum(s, at, GG_CANDIDATE);

    put_sum(s, at, GG_RESET, through(s->gate, reset, d_sum * get_slab(at, s->cell)));
    put_sum(s, at, GG_RECALL, d_sum * reset);
}

// Defines each_name, which calls name for every vector of a step. The copy of the step is one that no store can change.
#define STEP_LOOP(name)                                                                                \
    LOOP void each_##name(const struct gg_cell_step * step) {                                          \
        const struct gg_cell_step s = *step;                                                           \
        for (int64_t j = 0; j < s.samples; j++) {                                                      \
            EACH_VECTOR(s.units, name(&s, (struct spot){ here, j * s.sums_step, j * s.slab_step }));   \
        }                                                                                              \
    }

STEP_LOOP(lstm)
STEP_LOOP(lstm_output)
STEP_LOOP(lstm_back)
STEP_LOOP(gru_reset)
STEP_LOOP(gru_reset_back)
STEP_LOOP(gru_update)
STEP_LOOP(gru_update_back)
STEP_LOOP(linear_gru_reset)
STEP_LOOP(linear_gru_reset_back)

LOOP void lstm_step(const struct gg_cell_step * s) {
    each_lstm(s);
    each_lstm_output(s);
}

LOOP void linear_gru_step(const struct gg_cell_step * s) {
    each_linear_gru_reset(s);
    each_gru_update(s);
}

LOOP void linear_gru_step_back(const struct gg_cell_step * s) {
    each_gru_update_back(s);
    each_linear_gru_reset_back(s);
}

const struct gg_recurrent_loops AT_LEVEL(gg_recurrent_loops) = {
    .panel_rows = PANEL_ROWS,
    .lanes      = LANES,
    .multiply   = multiply,
    .cells      = {
        [GG_LSTM]       = { { lstm_step }, { each_lstm_back } },
        [GG_GRU]        = { { each_gru_reset, each_gru_update }, { each_gru_update_back, each_gru_reset_back } },
        [GG_GRU_LINEAR] = { { linear_gru_step }, { linear_gru_step_back } },
    },
};
