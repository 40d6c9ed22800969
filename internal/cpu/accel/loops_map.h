// The loop of each map of maps.h.
#include "loops_math.h"

#define MAP(name, constants, ...)                                                  \
    LOOP void map_##name(void * y, const void * as, const float * bs, int64_t n) { \
        constants;                                                                 \
        EACH_VECTOR(n, const vec a = get(here, as); __VA_ARGS__);                  \
    }
#define UNARY(name, result)        MAP(name, , put(here, y, result))
#define BINARY(name, result)       MAP(name, , const vec b = get(here, bs); put(here, y, result))
#define WITH_SCALAR(name, result)  MAP(name, const vec b = splat(bs[0]), put(here, y, result))
#define WITH_SCALARS(name, result) MAP(name, const vec b = splat(bs[0]); const vec c = splat(bs[1]), put(here, y, result))

GG_FUNCTIONS(UNARY, BINARY, WITH_SCALAR, WITH_SCALARS)
UNARY(COPY, a)

LOOP void map_FILL(void * y, const void * a, const float * b, int64_t n) {
    const vec value = splat(*(const float *) a);
    EACH_VECTOR(n, put(here, y, value));
}

LOOP void map_COPY_8(void * y, const void * a, const float * b, int64_t n) { memmove(y, a, n); }
LOOP void map_COPY_16(void * y, const void * a, const float * b, int64_t n) { memmove(y, a, 2 * n); }
LOOP void map_COPY_64(void * y, const void * a, const float * b, int64_t n) { memmove(y, a, 8 * n); }

LOOP void map_TO_F16(void * y, const void * a, const float * b, int64_t n) {
    EACH_VECTOR(n, store_f16((ggml_fp16_t *) y + here.at, get(here, a), here.count));
}

LOOP void map_FROM_F16(void * y, const void * a, const float * b, int64_t n) {
    EACH_VECTOR(n, put(here, y, load_f16((const ggml_fp16_t *) a + here.at, here.count)));
}

LOOP void map_TO_BF16(void * y, const void * a, const float * b, int64_t n) {
    row_to_bf16(a, y, n);
}

LOOP void map_FROM_BF16(void * y, const void * a, const float * b, int64_t n) {
    EACH_VECTOR(n, put(here, y, load_bf16((const uint16_t *) a + here.at, here.count)));
}

UNARY(TO_I32, (vec) __builtin_convertvector(a, integers))
UNARY(FROM_I32, __builtin_convertvector((integers) a, vec))

LOOP void map_GATHER(void * y, const void * a, const float * b, int64_t n) {
    const int64_t step = *(const int64_t *) b;
    for (int64_t i = 0; i < n; i++) {
        ((float *) y)[i] = *(const float *) ((const char *) a + i * step);
    }
}

// Gathers elements of 16 bits, which widen converts.
INLINE void gather_halves(gg_map_loop widen, float * y, const char * a, int64_t step, int64_t n) {
    enum { CHUNK = 64 };
    if (step == 0) {
        widen(y, a, NULL, 1);
        map_FILL(y, y, NULL, n);
        return;
    }
    for (; n > 0; n -= CHUNK, y += CHUNK) {
        uint16_t halves[CHUNK];
        for (int i = 0; i < gg_min(CHUNK, n); i++, a += step) {
            halves[i] = *(const uint16_t *) a;
        }
        widen(y, halves, NULL, gg_min(CHUNK, n));
    }
}

LOOP void map_GATHER_F16(void * y, const void * a, const float * b, int64_t n) {
    gather_halves(map_FROM_F16, y, a, *(const int64_t *) b, n);
}

LOOP void map_GATHER_BF16(void * y, const void * a, const float * b, int64_t n) {
    gather_halves(map_FROM_BF16, y, a, *(const int64_t *) b, n);
}
