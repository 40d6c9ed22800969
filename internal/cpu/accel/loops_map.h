// The elementwise loops.
#include "loops_math.h"

// Each defines a gg_map_loop by its result, in terms of the vector a and of b and c, which are vectors or constants.
#define MAP(name, constants, ...)                                                  \
    LOOP void map_##name(void * y, const void * as, const float * bs, int64_t n) { \
        constants;                                                                 \
        EACH_VECTOR(n, const vec a = get(here, as); __VA_ARGS__);                  \
    }
#define UNARY(name, result)        MAP(name, , put(here, y, result))
#define BINARY(name, result)       MAP(name, , const vec b = get(here, bs); put(here, y, result))
#define WITH_SCALAR(name, result)  MAP(name, const vec b = splat(bs[0]), put(here, y, result))
#define WITH_SCALARS(name, result) MAP(name, const vec b = splat(bs[0]); const vec c = splat(bs[1]), put(here, y, result))

UNARY(COPY, a)
UNARY(NEG, -a)
UNARY(SQR, a * a)
UNARY(SQRT, square_root(a))
UNARY(STEP, if_positive(a, splat(1), splat(0)))
UNARY(RELU, max(a, splat(0)))
UNARY(ELU, if_positive(a, a, bounded_expm1(a)))
UNARY(EXP, exp_of(a))
UNARY(TANH, tanh_of(a))
UNARY(SIGMOID, times_sigmoid(splat(1), a))
UNARY(SILU, times_sigmoid(a, a))
UNARY(GELU, gated_gelu(a, splat(1)))
UNARY(GELU_ERF, gelu_erf(a))
UNARY(GELU_QUICK, gelu_quick(a))

BINARY(ADD, a + b)
BINARY(SUB, a - b)
BINARY(MUL, a * b)
BINARY(DIV, a / b)
BINARY(SILU_BACK, silu_back(a, b))
BINARY(REGLU, if_positive(a, a * b, splat(0)))
BINARY(SWIGLU, times_sigmoid(a, a) * b)
BINARY(GEGLU, gated_gelu(a, b))
BINARY(GEGLU_ERF, gelu_erf(a) * b)
BINARY(GEGLU_QUICK, gelu_quick(a) * b)

WITH_SCALAR(ADD_SCALAR, a + b)
WITH_SCALAR(SUB_SCALAR, a - b)
WITH_SCALAR(MUL_SCALAR, a * b)
WITH_SCALAR(DIV_SCALAR, a / b)
WITH_SCALAR(LEAKY_RELU, mul_add(b, min(a, splat(0)), max(a, splat(0))))

WITH_SCALARS(SCALE_BIAS, mul_add(a, b, c))
WITH_SCALARS(CLAMP, max(min(a, c), b))

LOOP void map_FILL(void * y, const void * a, const float * b, int64_t n) {
    const vec value = splat(*(const float *) a);
    EACH_VECTOR(n, put(here, y, value));
}

LOOP void map_TO_F16(void * y, const void * a, const float * b, int64_t n) {
    EACH_VECTOR(n, store_f16((ggml_fp16_t *) y + here.at, get(here, a), here.count));
}

LOOP void map_FROM_F16(void * y, const void * a, const float * b, int64_t n) {
    EACH_VECTOR(n, put(here, y, load_f16((const ggml_fp16_t *) a + here.at, here.count)));
}
