// The elementwise functions, from which both their own loops (loops_map.h) and formulas (formula_loops.h) are made.
#pragma once

#include <ggml.h>

// Each is given by its result, in terms of the vector a and of b and c. For a BINARY one b is a vector;
// for the others they are constants. A gated one multiplies its activation of a by b.
#define GG_FUNCTIONS(UNARY, BINARY, WITH_SCALAR, WITH_SCALARS)                   \
    UNARY(NEG, -a)                                                               \
    UNARY(ABS, magnitude(a))                                                     \
    UNARY(SGN, if_positive(a, splat(1), if_positive(-a, splat(-1), splat(0))))   \
    UNARY(STEP, if_positive(a, splat(1), splat(0)))                              \
    UNARY(FLOOR, floor_of(a))                                                    \
    UNARY(CEIL, -floor_of(-a))                                                   \
    UNARY(ROUND, round_of(a))                                                    \
    UNARY(SQR, a * a)                                                            \
    UNARY(SQRT, square_root(a))                                                  \
    UNARY(EXP, exp_of(a))                                                        \
    UNARY(LOG, log_of(a))                                                        \
    UNARY(SIN, sine(a, 0))                                                       \
    UNARY(COS, sine(a, 1))                                                       \
    UNARY(RELU, max(a, splat(0)))                                                \
    UNARY(ELU, if_positive(a, a, bounded_expm1(a)))                              \
    UNARY(TANH, tanh_of(a))                                                      \
    UNARY(SIGMOID, times_sigmoid(splat(1), a))                                   \
    UNARY(SOFTPLUS, softplus(a))                                                 \
    UNARY(HARDSIGMOID, hardsigmoid(a))                                           \
    UNARY(HARDSWISH, a * hardsigmoid(a))                                         \
    UNARY(SILU, times_sigmoid(a, a))                                             \
    UNARY(GELU, gated_gelu(a, splat(1)))                                         \
    UNARY(GELU_ERF, gelu_erf(a))                                                 \
    UNARY(GELU_QUICK, gelu_quick(a))                                             \
    BINARY(ADD, a + b)                                                           \
    BINARY(SUB, a - b)                                                           \
    BINARY(MUL, a * b)                                                           \
    BINARY(DIV, a / b)                                                           \
    BINARY(SILU_BACK, silu_back(a, b))                                           \
    BINARY(REGLU, if_positive(a, a * b, splat(0)))                               \
    BINARY(SWIGLU, times_sigmoid(a, a) * b)                                      \
    BINARY(GEGLU, gated_gelu(a, b))                                              \
    BINARY(GEGLU_ERF, gelu_erf(a) * b)                                           \
    BINARY(GEGLU_QUICK, gelu_quick(a) * b)                                       \
    WITH_SCALAR(ADD_SCALAR, a + b)                                               \
    WITH_SCALAR(SUB_SCALAR, a - b)                                               \
    WITH_SCALAR(MUL_SCALAR, a * b)                                               \
    WITH_SCALAR(DIV_SCALAR, a / b)                                               \
    WITH_SCALAR(LEAKY_RELU, mul_add(b, min(a, splat(0)), max(a, splat(0))))      \
    WITH_SCALAR(OAI_LINEAR, min(b, max(-b, a)) + 1)                              \
    WITH_SCALARS(OAI_GATE, times_sigmoid(min(c, a), b * min(c, a)))              \
    WITH_SCALARS(SCALE_BIAS, mul_add(a, b, c))                                   \
    WITH_SCALARS(CLAMP, max(min(a, c), b))

// The loops that only move elements, which are F32 unless the name says otherwise. FILL reads only a[0].
// The elements of a GATHER's operand are as many bytes apart as the int64_t at b says. COPY_8 is for any type of one byte, and so on.
#define GG_MOVES(X)                                            \
    X(COPY) X(FILL) X(COPY_8) X(COPY_16) X(COPY_64)            \
    X(TO_F16) X(TO_BF16) X(FROM_F16) X(FROM_BF16)              \
    X(TO_I32) X(FROM_I32) X(GATHER) X(GATHER_F16) X(GATHER_BF16)

#define GG_MAPS(X) GG_MOVES(X) GG_FUNCTIONS(X, X, X, X)

enum gg_map {
    GG_MAP_NONE,
#define X(name, ...) GG_MAP_##name,
    GG_MAPS(X)
#undef X
    GG_MAP_COUNT,
};

// y[i] = f(a[i], b[i]) for i < n. y may be a or b.
typedef void (*gg_map_loop)(void * y, const void * a, const float * b, int64_t n);

// Returns the form of a map whose last operand stays the same along a run, or GG_MAP_NONE.
static inline enum gg_map gg_with_constant_operand(enum gg_map map) {
    switch (map) {
    case GG_MAP_COPY: return GG_MAP_FILL;
    case GG_MAP_ADD:  return GG_MAP_ADD_SCALAR;
    case GG_MAP_SUB:  return GG_MAP_SUB_SCALAR;
    case GG_MAP_MUL:  return GG_MAP_MUL_SCALAR;
    case GG_MAP_DIV:  return GG_MAP_DIV_SCALAR;
    default:          return GG_MAP_NONE;
    }
}

// Returns the map that converts adjacent elements, where one of the types is F32; or GG_MAP_NONE.
static inline enum gg_map gg_conversion(enum ggml_type from, enum ggml_type to) {
    const bool widens = to == GGML_TYPE_F32;
    switch (widens ? from : from == GGML_TYPE_F32 ? to : GGML_TYPE_COUNT) {
    case GGML_TYPE_F32:  return GG_MAP_COPY;
    case GGML_TYPE_F16:  return widens ? GG_MAP_FROM_F16 : GG_MAP_TO_F16;
    case GGML_TYPE_BF16: return widens ? GG_MAP_FROM_BF16 : GG_MAP_TO_BF16;
    case GGML_TYPE_I32:  return widens ? GG_MAP_FROM_I32 : GG_MAP_TO_I32;
    default:             return GG_MAP_NONE;
    }
}
