// Computes several elementwise functions in one pass over memory, handing their values on in the processor's
// registers. The operands may be F32, F16 or BF16, in any layout; the result has contiguous rows.
#pragma once

#include "../../abi/chain.h"
#include "walk.h"

// A tensor or, if that is NULL, the value of an earlier term.
struct gg_input {
    const struct ggml_tensor * tensor;
    int                        term;
};

// One function of a formula. Its inputs go element by element in order, whatever their shapes.
struct gg_term {
    enum gg_map     map; // a function, or COPY
    int             n_inputs;
    struct gg_input inputs[2];
    const float *   constants;
    const int64_t * ne; // the shape to which a tensor with fewer elements than the result is repeated
};

// The last term is the result.
struct gg_formula {
    int            n_terms;
    struct gg_term terms[GG_MAX_LINKS];
};

// Runs of elements of a result: the first begins at element first, and each next one step elements on.
struct gg_runs {
    int64_t first, length, count, step;
};

// Computes some of the result on this thread.
void gg_evaluate(const struct gg_team * team, const struct gg_formula * formula, const struct ggml_tensor * result, struct gg_runs runs);

// Computes this thread's share of it.
static inline void gg_evaluate_share(const struct gg_team * team, const struct gg_formula * formula, const struct ggml_tensor * result) {
    const struct gg_span share = gg_share(team, gg_elements(result), GG_ELEMENT_GRAIN);
    gg_evaluate(team, formula, result, (struct gg_runs){ share.begin, gg_length(share), gg_length(share) > 0, 0 });
}

// Reports whether formulas take tensors of a type.
static inline bool gg_is_float(enum ggml_type type) { return type == GGML_TYPE_F32 || type == GGML_TYPE_F16 || type == GGML_TYPE_BF16; }

// A formula becomes instructions that change one value, of which several vectors are in the registers at a time.
// Beside the functions, COPY, FROM_F16 and FROM_BF16 load the value, FILL sets it to a constant, and TO_F16 and TO_BF16 store it.
enum {
    GG_STORE = GG_MAP_COUNT,
    GG_STORE_PAST_CACHES, // only last, and at the start of a cache line
};

struct gg_instruction {
    int     op;
    char *  operand;
    int64_t step; // from one element to the next; 0 for constants, and for where a value is held for later
    int64_t row_step;
};

// The most elements in the registers.
enum { GG_TILE_FLOATS = 128 };

struct gg_formula_loops {
    // Leaves the instructions pointing at any of the rows.
    void (*run)(struct gg_instruction * code, const struct gg_instruction * end, int64_t n, int64_t rows);
    void (*await_stores)(void); // those past the caches, so that other threads see them
};

GG_DECLARE_LEVELS(struct gg_formula_loops, gg_formula_loops);
