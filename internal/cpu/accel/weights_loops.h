// The loops of weights.h, written once over the integer layer.
// Each takes its struct format as a constant, so the compiler inlines the
// decoders into a copy for each format.

#include "weights.h"
#include "weights_formats.h"

#include "weights_activations.h"
#include "weights_floats.h"

enum {
    RUNS = LANES / 8, // runs of 32 bytes in a vector
    STRIP_VECTORS = GG_STRIP / (4 * LANES),
    STRIP_WORDS = sizeof(struct gg_strip) / 4,
    PANEL_ROWS = 2 * LANES,
    TILE_COLUMNS = REGISTERS > 16 ? 6 : 4,
    PREFETCH_BYTES = 2048,
};

INLINE void prefetch(const void * p, int bytes) {
    UNROLLED for (int at = 0; at < bytes; at += 64) {
        __builtin_prefetch((const char *) p + at);
    }
}

// One column at a time.

struct row_sums {
    vec products[2];
    vec8 offsets;
};

INLINE void add_strip(const struct format f, struct row_sums * s, const uint8_t * w, int last, const struct gg_strip * y) {
    struct groups g = f.groups(w, last);
    UNROLLED for (int h = 0; h < 32 / f.group; h++) {
        g.scale[h] *= load8(y->scale + 8 * h);
        s->offsets = mul_add8(g.offset[h], load8(y->offset + 8 * h), s->offsets);
    }
    UNROLLED for (int v = 0; v < STRIP_VECTORS; v++) {
        dot_sums dots = dot_bytes(f.range, (dot_sums) { 0 }, f.bytes(w, v * RUNS, last), ((const ivec *) y->bytes)[v]);
        int lead = v * 4 * LANES / f.group;
        vec scale = spread(g.scale[lead / 8], lead % 8, f.group / 4);
        s->products[v % 2] = mul_add(to_floats(widen(f.range, dots)), scale, s->products[v % 2]);
    }
}

INLINE void matvec(const struct format f, const struct gg_weight_job * p) {
    const int64_t strips = p->k / GG_STRIP, stride = p->y_stride;
    const int rest = (int) (p->k % GG_STRIP / 32);
    for (int64_t r = 0; r < p->rows; r++) {
        for (int64_t c = 0; c < p->columns; c++) {
            const uint8_t * w = (const uint8_t *) p->weights + r * p->row_bytes;
            const struct gg_strip * y = (const struct gg_strip *) p->y + c;
            struct row_sums s = { 0 };
            for (int64_t i = 0; i < strips; i++, w += f.strip_bytes, y += stride) {
                prefetch(w + PREFETCH_BYTES, f.strip_bytes);
                add_strip(f, &s, w, 7, y);
            }
            if (f.activations != LIKE_Q8_K && rest) {
                add_strip(f, &s, w, rest - 1, y);
            }
            p->out[c * p->out_stride + r] = sum8(fold(s.products[0] + s.products[1]) - s.offsets);
        }
    }
}

// Many columns. A panel is one decoded strip of each of PANEL_ROWS rows, turned
// so that a row is a lane: word i of the rows' strips is panel[0][i] and
// panel[1][i]. Products then need no sum across lanes.

typedef ivec panel[2][STRIP_WORDS];
typedef void decode_fn(const uint8_t * w, int last, struct gg_strip * out);
typedef void tile_fn(const panel w, const struct gg_strip * y, int group, int groups, vec (*sums)[2]);

INLINE void decode(const struct format f, const uint8_t * w, int last, struct gg_strip * out) {
    prefetch(w + f.strip_bytes, f.strip_bytes);
    struct groups g = f.groups(w, last);
    UNROLLED for (int v = 0; v < STRIP_VECTORS; v++) {
        ((ivec *) out->bytes)[v] = f.bytes(w, v * RUNS, last);
    }
    UNROLLED for (int h = 0; h < 2; h++) {
        store8(out->scale + 8 * h, g.scale[h]);
        store8(out->offset + 8 * h, g.offset[h]);
    }
}

// turn makes each of the rows a lane.
INLINE void turn(const struct gg_strip rows[LANES], ivec words[STRIP_WORDS]) {
    for (int i = 0; i < STRIP_WORDS; i += LANES) {
        vec v[LANES];
        UNROLLED for (int r = 0; r < LANES; r++) {
            v[r] = load((const float *) &rows[r] + i);
        }
        transpose(v);
        UNROLLED for (int j = 0; j < LANES; j++) {
            words[i + j] = (ivec) v[j];
        }
    }
}

// tile adds the products of a panel with TILE_COLUMNS columns to their sums.
INLINE void tile(enum gg_range range, const panel w, const struct gg_strip * y, int group, int groups, vec (*sums)[2]) {
    enum { SCALES = offsetof(struct gg_strip, scale) / 4, OFFSETS = offsetof(struct gg_strip, offset) / 4 };
    vec total[TILE_COLUMNS][2];
    UNROLLED for (int i = 0; i < 2 * TILE_COLUMNS; i++) {
        total[i / 2][i % 2] = sums[i / 2][i % 2];
    }
    for (int g = 0, word = 0; g < groups; g++) {
        dot_sums dots[TILE_COLUMNS][2];
        UNROLLED for (int i = 0; i < 2 * TILE_COLUMNS; i++) {
            dots[i / 2][i % 2] = (dot_sums) { 0 };
        }
        int end = word + group / 4;
        do {
            UNROLLED for (int c = 0; c < TILE_COLUMNS; c++) {
                ivec four = splat_word(read32(y[c].bytes + 4 * word));
                UNROLLED for (int h = 0; h < 2; h++) {
                    dots[c][h] = dot_bytes(range, dots[c][h], w[h][word], four);
                }
            }
        } while (++word < end);
        UNROLLED for (int i = 0; i < 2 * TILE_COLUMNS; i++) {
            int c = i / 2, h = i % 2;
            vec scale = (vec) w[h][SCALES + g] * y[c].scale[g];
            total[c][h] = mul_add(to_floats(widen(range, dots[c][h])), scale, total[c][h]);
            total[c][h] = mul_add(-(vec) w[h][OFFSETS + g], splat(y[c].offset[g]), total[c][h]);
        }
    }
    UNROLLED for (int i = 0; i < 2 * TILE_COLUMNS; i++) {
        sums[i / 2][i % 2] = total[i / 2][i % 2];
    }
}

#define TILE(range)                                                                                          \
    LOOP void tile_##range(const panel w, const struct gg_strip * y, int group, int groups, vec(*sums)[2]) { \
        tile(range, w, y, group, groups, sums);                                                              \
    }
TILE(GG_SMALL)
#if RANGE_MATTERS
TILE(GG_NIBBLES)
TILE(GG_SIGNED)
#else
#define tile_GG_NIBBLES tile_GG_SMALL
#define tile_GG_SIGNED tile_GG_SMALL
#endif

LOOP __attribute__((noinline)) void matmul(const struct gg_weight_job * p, int strip_bytes, int group, decode_fn * decode_strip,
                                           tile_fn * add_tile) {
    _Static_assert(GG_COLUMN_GRAIN % TILE_COLUMNS == 0 && TILE_COLUMNS <= (int) GG_COLUMN_SLACK, "tiles must fit");
    vec sums[GG_MAX_COLUMNS][2];
    panel w;
    struct gg_strip decoded[LANES];
    for (int64_t top = 0; top < p->rows; top += PANEL_ROWS) {
        int64_t rows = gg_min(p->rows - top, PANEL_ROWS);
        memset(sums, 0, sizeof *sums * gg_round_up(p->columns, TILE_COLUMNS));
        for (int64_t s = 0; s * GG_STRIP < p->k; s++) {
            int length = gg_min(p->k - s * GG_STRIP, GG_STRIP);
            const uint8_t * corner = (const uint8_t *) p->weights + top * p->row_bytes + s * strip_bytes;
            for (int h = 0; h < 2; h++) {
                for (int i = 0, r = h * LANES; i < LANES; i++, r++) { // a short panel repeats its first row
                    decode_strip(corner + (r < rows ? r : 0) * p->row_bytes, length / 32 - 1, &decoded[i]);
                }
                turn(decoded, w[h]);
            }
            const struct gg_strip * y = (const struct gg_strip *) p->y + s * p->y_stride;
            for (int64_t c = 0; c < p->columns; c += TILE_COLUMNS) {
                add_tile(w, y + c, group, length / group, sums + c);
            }
        }
        for (int64_t c = 0; c < p->columns; c++) {
            float * out = p->out + c * p->out_stride + top;
            store_if(first(rows), out, sums[c][0]);
            store_if(first(gg_max(rows - LANES, 0)), out + LANES, sums[c][1]);
        }
    }
}

#define FORMAT(...) ((struct format) { __VA_ARGS__ })
#define DEFINE_LOOPS(type, strip_bytes, group, range, activations, ...)                    \
    LOOP void prepare_##type(const float * x, int64_t k, void * y, int64_t y_stride) {     \
        quantize_column(activations, group, x, k, y, y_stride);                            \
    }                                                                                      \
    LOOP void matvec_##type(const struct gg_weight_job * p) {                              \
        matvec(FORMAT(strip_bytes, group, range, activations, __VA_ARGS__), p);            \
    }                                                                                      \
    LOOP void decode_##type(const uint8_t * w, int last, struct gg_strip * out) {          \
        decode(FORMAT(strip_bytes, group, range, activations, __VA_ARGS__), w, last, out); \
    }                                                                                      \
    LOOP void matmul_##type(const struct gg_weight_job * p) { matmul(p, strip_bytes, group, decode_##type, tile_##range); }
FORMATS(DEFINE_LOOPS)

#define LIST_LOOPS(type, ...) [GGML_TYPE_##type] = { prepare_##type, matvec_##type, matmul_##type },
const struct gg_weight_loops AT_LEVEL(gg_weights)[GGML_TYPE_COUNT] = {
    [GGML_TYPE_F32] = FLOAT_LOOPS(f32), [GGML_TYPE_F16] = FLOAT_LOOPS(f16), [GGML_TYPE_BF16] = FLOAT_LOOPS(bf16), FORMATS(LIST_LOOPS)
};
