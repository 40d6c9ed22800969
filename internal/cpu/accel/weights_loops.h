// The loops of weights.h, written once over the integer layer. Those that read weights take a struct format as a
// constant, so the compiler inlines its decoders into a copy for each format. The others are shared, and take a struct form.
#include "weights.h"
#include "weights_formats.h"

enum {
    RUNS           = 4 * LANES / GG_RUN, // in a vector
    STRIP_VECTORS  = GG_STRIP_RUNS / RUNS,
    LAST_RUN       = GG_STRIP_RUNS - 1,
    PREFETCH_BYTES = 2048,
};

// A strip of weights.
struct decoded {
    ivec bytes[STRIP_VECTORS];
    vec8 factors[4]; // the scales, in one vector or two, and then likewise any offsets
};

struct form {
    int              strip_bytes, halves, zero;
    bool             has_offsets;
    enum gg_range    range;
    enum activations activations;
    // Decodes so many runs of each of `count` strips that are `step` bytes apart, and fetches what lies `ahead` of each.
    void (*decode)(const uint8_t * strips, size_t step, int count, int runs, ptrdiff_t ahead, struct decoded * to);
};

#include "weights_activations.h"
#include "weights_encoders.h"
#include "weights_floats.h"
#include "weights_panels.h"

#define HALVES(group) (1 + ((group) == GG_RUN / 2))

INLINE int halves_of(const struct format f) { return HALVES(f.group); }

INLINE bool may_end_early(const struct format f) { return f.activations != LIKE_Q8_K; }

INLINE void prefetch(const uint8_t * p, int bytes) {
    UNROLLED for (int at = 0; at < bytes; at += GG_CACHE_LINE) {
        __builtin_prefetch(p + at);
    }
}

// Returns what f.bytes is to read.
INLINE const uint8_t * source_of(const struct format f, const uint8_t * strip, struct codes * codes) {
    if (f.codes == NULL) {
        return strip;
    }
    f.codes(strip, codes);
    __asm__("" : "+m"(*codes)); // loading each code is far cheaper than taking it from a register
    return (const uint8_t *) codes;
}

// Decoding.

INLINE struct groups groups_of(const struct format f, const uint8_t * strip, int last) {
    if (f.groups != NULL) {
        return f.groups(strip, last);
    }
    const struct steps s = f.steps(strip);
    struct groups      g;
    UNROLLED for (int h = 0; h < 2; h++) {
        g.scale[h]  = s.d * floats8(ints_of_half(s.scale, h));
        g.offset[h] = s.dmin * floats8(ints_of_half(s.offset, h));
    }
    return g;
}

INLINE void decode_strip(const struct format f, const uint8_t * strip, int last, struct decoded * to) {
    struct codes        codes;
    const uint8_t *     source = source_of(f, strip, &codes);
    const struct groups g      = groups_of(f, strip, last);
    UNROLLED for (int h = 0; h < halves_of(f); h++) {
        to->factors[h] = g.scale[h];
        if (f.zero == HAS_OFFSETS) {
            to->factors[halves_of(f) + h] = g.offset[h];
        }
    }
    UNROLLED for (int v = 0; v < STRIP_VECTORS; v++) {
        if (v * RUNS <= last) {
            to->bytes[v] = f.bytes(source, v * RUNS, last);
        }
    }
}

INLINE void decode(const struct format f, const uint8_t * strip, size_t step, int count, int runs, ptrdiff_t ahead, struct decoded * to) {
    for (int i = 0; i < count; i++, strip += step) {
        prefetch(strip + ahead, f.strip_bytes);
        if (may_end_early(f) && runs < GG_STRIP_RUNS) {
            decode_strip(f, strip, runs - 1, to + i);
        } else {
            decode_strip(f, strip, LAST_RUN, to + i);
        }
    }
}

LOOP __attribute__((noinline)) void to_float(const struct form * f, const uint8_t * strip, float * y, int64_t k) {
    for (; k > 0; k -= GG_STRIP, strip += f->strip_bytes) {
        const int      runs = gg_min(k, GG_STRIP) / GG_RUN;
        struct decoded d;
        f->decode(strip, 0, 1, runs, PREFETCH_BYTES / 4, &d);
        for (int v = 0; v * RUNS < runs; v++) {
            d.bytes[v] = (ivec) ((byte_vec) d.bytes[v] - (uint8_t) f->zero);
        }
        const vec8 none = splat8(0), *scales[2] = { d.factors, d.factors + f->halves - 1 };
        const vec8 * offsets[2] = { f->has_offsets ? scales[0] + f->halves : &none, f->has_offsets ? scales[1] + f->halves : &none };
        for (int run = 0; run < runs; run++, y += GG_RUN) {
            UNROLLED for (int i = 0; i < GG_RUN; i += LANES) {
                const int half = i / (GG_RUN / 2);
                store(y + i, mul_add(bytes_to_floats((const uint8_t *) d.bytes + GG_RUN * run + i), splat((*scales[half])[run]),
                                     -splat((*offsets[half])[run])));
            }
        }
    }
}

// One column at a time.

struct row_sums {
    vec  wide[2];
    vec8 narrow[2];
};

INLINE dot_sums dot_split(const struct format f, const uint8_t * strip, int run, const struct gg_strip * y) {
    const ivec * x = (const ivec *) y->split + 2 * run;
    return dot_bytes_twice(f.range, (dot_sums){ 0 }, f.split(strip, run, 0), x[0], f.split(strip, run, 1), x[1]);
}

INLINE void add_by_groups(const struct format f, struct row_sums * s, const uint8_t * strip, int last, const struct gg_strip * y) {
    struct groups g = f.groups(strip, last);
    UNROLLED for (int h = 0; h < halves_of(f); h++) {
        if (f.zero != 0) {
            s->narrow[h] = mul_add8(f.zero == HAS_OFFSETS ? g.offset[h] : g.scale[h], load8(y->sum[h]), s->narrow[h]);
        }
        g.scale[h] *= load8(y->scale);
    }
    if (f.split != NULL && __builtin_constant_p(last) && last == LAST_RUN) {
        UNROLLED for (int run = 0; run < SPLIT_STEP; run++) {
            s->wide[run % 2] = mul_add(to_floats(widen(f.range, dot_split(f, strip, run, y))), spread_split(g.scale[0], run), s->wide[run % 2]);
        }
        return;
    }
    UNROLLED for (int v = 0; v < STRIP_VECTORS; v++) {
        if (v * RUNS <= last) {
            const dot_sums dots  = dot_bytes(f.range, (dot_sums){ 0 }, f.bytes(strip, v * RUNS, last), ((const ivec *) y->bytes)[v]);
            const vec      scale = spread(g.scale[0], g.scale[halves_of(f) - 1], v * RUNS);
            s->wide[v % 2]       = mul_add(to_floats(widen(f.range, dots)), scale, s->wide[v % 2]);
        }
    }
}

INLINE void add_by_steps(const struct format f, struct row_sums * s, const uint8_t * strip, const struct gg_strip * y) {
    struct codes       codes;
    const uint8_t *    source    = source_of(f, strip, &codes);
    const struct steps steps     = f.steps(strip);
    const shorts16     byte_sums = (shorts16) read256(y->byte_sum);

    dot_sums dots = { 0 };
    UNROLLED for (int v = 0; v < STRIP_VECTORS; v++) {
        const ivec w = f.bytes(source, v * RUNS, LAST_RUN), x = ((const ivec *) y->bytes)[v];
        if (f.split != NULL) {
            dots = v < SPLIT_STEP ? dot_split_steps(dots, dot_split(f, strip, v, y), steps.scale, v) : dots;
        } else {
            dots = f.group == GG_STRIP ? dot_bytes(f.range, dots, w, x) : dot_steps(dots, w, x, steps.scale, v * RUNS);
        }
        __asm__("" : "+v"(dots)); // or gcc computes all the terms first, and runs out of registers
    }
    ints8 total = fold_ints(f.group == GG_STRIP ? widen(f.range, dots) : (ivec) dots);
    if (f.zero == HAS_OFFSETS) {
        s->narrow[1] = mul_add8(floats8(dot_shorts(steps.offset, byte_sums)), steps.dmin * load8(y->scale), s->narrow[1]);
    } else {
        total -= dot_shorts(steps.scale, byte_sums) * f.zero;
    }
    s->narrow[0] = mul_add8(floats8(total), steps.d * load8(y->scale), s->narrow[0]);
}

// Returns eight numbers whose sum is the product of a row and a column.
INLINE vec8 dot_row(const struct format f, const uint8_t * strip, int64_t k, size_t ahead, const struct gg_strip * y, int64_t y_stride) {
    struct row_sums s = { 0 };
    for (; k >= GG_STRIP; k -= GG_STRIP, strip += f.strip_bytes, y += y_stride) {
        prefetch(strip + ahead, f.strip_bytes);
        if (f.steps != NULL) {
            add_by_steps(f, &s, strip, y);
        } else {
            add_by_groups(f, &s, strip, LAST_RUN, y);
        }
    }
    if (f.steps != NULL) {
        return f.zero == HAS_OFFSETS ? s.narrow[0] - s.narrow[1] : s.narrow[0];
    }
    if (may_end_early(f) && k > 0) {
        add_by_groups(f, &s, strip, k / GG_RUN - 1, y);
    }
    const vec8 offsets = halves_of(f) == 2 ? s.narrow[0] + s.narrow[1] : s.narrow[0];
    return mul_add8(offsets, splat8(f.zero == HAS_OFFSETS ? -1 : -f.zero), fold(s.wide[0] + s.wide[1]));
}

// Returns how far ahead to fetch. Where rows have gaps between them, as the heads of a cache do, that is whole rows.
INLINE size_t fetched_ahead(const struct format f, const struct gg_weight_job * p) {
    const size_t used = gg_ceil_div(p->k, GG_STRIP) * f.strip_bytes;
    return p->row_bytes <= used + GG_CACHE_LINE ? PREFETCH_BYTES : gg_ceil_div(PREFETCH_BYTES, used) * p->row_bytes;
}

INLINE void matvec(const struct format f, const struct gg_weight_job * p) {
    const size_t ahead   = fetched_ahead(f, p);
    vec8         dots[8] = { 0 };
    for (int64_t top = 0; top < p->rows; top += 8) {
        const int rows = gg_min(p->rows - top, 8);
        for (int64_t c = 0; c < p->columns; c++) {
            for (int r = 0; r < rows; r++) {
                const uint8_t * row = (const uint8_t *) p->weights + (top + r) * p->row_bytes;
                dots[r]             = dot_row(f, row, p->k, ahead, (const struct gg_strip *) p->y + c, p->y_stride);
            }
            const vec8 sums = combine_each(add8, dots);
            float *    out  = p->out + c * p->out_stride + top;
            if (rows == 8) {
                store8(out, sums);
            } else {
                memcpy(out, &sums, rows * sizeof(float));
            }
        }
    }
}

#define FORMAT(...) ((struct format){ __VA_ARGS__ })
#define FORM(strip_bytes, group, zero, range, activations, ...) \
    strip_bytes, HALVES(group), (int) (zero) == HAS_OFFSETS ? 0 : (zero), (int) (zero) == HAS_OFFSETS, range, activations
#define DEFINE_LOOPS(type, ...)                                                                                              \
    LOOP void decode_##type(const uint8_t * strips, size_t step, int count, int runs, ptrdiff_t ahead, struct decoded * to) { \
        decode(FORMAT(__VA_ARGS__), strips, step, count, runs, ahead, to);                                                   \
    }                                                                                                                        \
    static const struct form form_##type = { FORM(__VA_ARGS__), decode_##type };                                             \
    LOOP void prepare_##type(const void * x, enum ggml_type x_type, int64_t k, void * y, int64_t y_stride) {                 \
        quantize_column(&form_##type, FORMAT(__VA_ARGS__).split != NULL, x, x_type, k, y, y_stride);                         \
    }                                                                                                                        \
    LOOP void matvec_##type(const struct gg_weight_job * p) { matvec(FORMAT(__VA_ARGS__), p); }                              \
    LOOP void matmul_##type(const struct gg_weight_job * p) { matmul(&form_##type, p); }                                     \
    LOOP void to_float_##type(const void * x, float * y, int64_t k) { to_float(&form_##type, x, y, k); }
FORMATS(DEFINE_LOOPS)

// The more a format costs to decode for each column, the sooner panels pay.
#define MATMUL_COLUMNS(strip_bytes, group, zero, range, ...) ((group) == GG_STRIP ? 5 : (range) == GG_SMALL ? 2 : (range) == GG_SIXES ? 3 : 4)
#define LIST_LOOPS(type, ...) \
    [GGML_TYPE_##type] = { prepare_##type, matvec_##type, matmul_##type, MATMUL_COLUMNS(__VA_ARGS__), to_float_##type },
const struct gg_weight_loops AT_LEVEL(gg_weights)[GGML_TYPE_COUNT] = {
    [GGML_TYPE_F32] = FLOAT_LOOPS(f32), [GGML_TYPE_F16] = FLOAT_LOOPS(f16), [GGML_TYPE_BF16] = FLOAT_LOOPS(bf16), FORMATS(LIST_LOOPS)
};

#define ENCODER(type) [GGML_TYPE_##type] = from_float_##type
const gg_encoder AT_LEVEL(gg_encoders)[GGML_TYPE_COUNT] = {
    ENCODER(F32),  ENCODER(F16),  ENCODER(BF16),
    ENCODER(Q8_0), ENCODER(Q4_0), ENCODER(Q4_1), ENCODER(Q5_0), ENCODER(Q5_1), ENCODER(IQ4_NL),
};
