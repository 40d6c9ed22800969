// Runs the instructions of formula.h, at the level whose float layer was included before it.
#include "formula.h"
#include "loops_math.h"

#include "formula_layers.h"

// The elements that are left after the whole tiles go in short ones.
enum { TILE_VECS = 8, SHORT_TILE_VECS = 4 };

_Static_assert(TILE_VECS * LANES <= GG_TILE_FLOATS, "a value that is held for later has room");

// Reports whether a function needs more registers than a tile leaves free. The compiler would then keep the tile in memory for all.
INLINE bool crowds_registers(int op) {
    switch (op) {
    case GG_MAP_COPY: case GG_MAP_FILL: case GG_MAP_FROM_F16: case GG_MAP_FROM_BF16:
    case GG_MAP_NEG: case GG_MAP_ABS: case GG_MAP_SGN: case GG_MAP_STEP: case GG_MAP_SQR: case GG_MAP_SQRT:
    case GG_MAP_RELU: case GG_MAP_LEAKY_RELU: case GG_MAP_HARDSIGMOID: case GG_MAP_HARDSWISH: case GG_MAP_SCALE_BIAS: case GG_MAP_CLAMP:
    case GG_MAP_ADD: case GG_MAP_SUB: case GG_MAP_MUL: case GG_MAP_DIV:
    case GG_MAP_ADD_SCALAR: case GG_MAP_SUB_SCALAR: case GG_MAP_MUL_SCALAR: case GG_MAP_DIV_SCALAR:
        return false;
    default:
        return REGISTERS < 4 * TILE_VECS;
    }
}

// Runs the statements for each vector a of an array that holds the tile. They know it as number v, and as here in the operand.
#define EACH_OF(array, ...)                                                                                           \
    for (int v = 0; v < vecs; v++) {                                                                                  \
        const struct lanes here = { v * LANES, vecs == TILE_VECS ? LANES : gg_max(0, gg_min(LANES, n - v * LANES)) }; \
        const vec          a    = array[v];                                                                           \
        (void) here, (void) a;                                                                                        \
        __VA_ARGS__;                                                                                                  \
    }
#define EACH_OF_TILE(...) UNROLLED EACH_OF(value, __VA_ARGS__) break;

#define FUNCTION(name, operands, result)                      \
    case GG_MAP_##name:                                       \
        if (crowds_registers(GG_MAP_##name)) {                \
            UNROLLED EACH_OF(value, aside[v] = a)             \
            EACH_OF(aside, operands; aside[v] = result)       \
            EACH_OF_TILE(value[v] = aside[v])                 \
        }                                                     \
        EACH_OF_TILE(operands; value[v] = result)

#define UNARY(name, result)        FUNCTION(name, , result)
#define BINARY(name, result)       FUNCTION(name, const vec b = get(here, operand), result)
#define WITH_SCALAR(name, result)  FUNCTION(name, const vec b = splat(operand[0]), result)
#define WITH_SCALARS(name, result) FUNCTION(name, const vec b = splat(operand[0]); const vec c = splat(operand[1]), result)

// Computes the tile that begins at element at, where n elements are left.
INLINE void run_tile(const int vecs, const struct gg_instruction * i, const struct gg_instruction * end, int64_t at, int64_t n) {
    vec value[TILE_VECS] = { 0 }, aside[TILE_VECS];
    for (; i < end; i++) {
        float * const    operand = (float *) (i->operand + at * i->step);
        uint16_t * const halves  = (uint16_t *) operand;
        switch (i->op) {
            GG_FUNCTIONS(UNARY, BINARY, WITH_SCALAR, WITH_SCALARS)
            BINARY(COPY, b)
            WITH_SCALAR(FILL, b)
            UNARY(FROM_F16, load_f16(halves + here.at, here.count))
            UNARY(FROM_BF16, load_bf16(halves + here.at, here.count))
        case GG_MAP_TO_F16:        EACH_OF_TILE(store_f16(halves + here.at, a, here.count))
        case GG_MAP_TO_BF16:
            EACH_OF_TILE(if (vecs != TILE_VECS) store_bf16(halves + here.at, a, here.count);
                         else if (v % 2 == 0) store_two_bf16(halves + here.at, a, value[v | 1]))
        case GG_STORE:             EACH_OF_TILE(put(here, operand, a))
        case GG_STORE_PAST_CACHES: EACH_OF_TILE(here.count == LANES ? store_past_caches(operand + here.at, a) : put(here, operand, a))
        default:                   __builtin_unreachable();
        }
    }
}

// On its own, it has all the registers.
LOOP __attribute__((noinline)) void run_row(const struct gg_instruction * code, const struct gg_instruction * end, int64_t n) {
    int64_t at = 0;
    for (; at + TILE_VECS * LANES <= n; at += TILE_VECS * LANES) {
        run_tile(TILE_VECS, code, end, at, n - at);
    }
    for (; at < n; at += SHORT_TILE_VECS * LANES) {
        run_tile(SHORT_TILE_VECS, code, end, at, n - at);
    }
}

LOOP void run(struct gg_instruction * code, const struct gg_instruction * end, int64_t n, int64_t rows) {
    if (run_as_layer(code, end, n, rows)) {
        return;
    }
    run_row(code, end, n);
    for (; rows > 1; rows--) {
        for (struct gg_instruction * i = code; i < end; i++) {
            i->operand += i->row_step;
        }
        run_row(code, end, n);
    }
}

LOOP void await_stores(void) { await_stores_past_caches(); }

const struct gg_formula_loops AT_LEVEL(gg_formula_loops) = { run, await_stores };
