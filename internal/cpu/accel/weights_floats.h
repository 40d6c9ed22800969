// The loops for F16 and BF16 weights, and for attention also F32. As in ggml,
// activations are first rounded to the weights' type; products and sums are F32.

enum { DOT_ROWS = 4, DOT_COLUMNS = REGISTERS / 8, MIX_VECTORS = 4 };

// Loads n <= LANES elements from index i of a row, and zeros.
typedef vec row_loader(const void * row, int64_t i, int n);

INLINE vec from_f32(const void * row, int64_t i, int n) {
    return n == LANES ? load((const float *) row + i) : load_if(first(n), (const float *) row + i);
}

INLINE vec from_f16(const void * row, int64_t i, int n) { return load_f16((const ggml_fp16_t *) row + i, n); }

INLINE vec from_bf16(const void * row, int64_t i, int n) { return load_bf16((const uint16_t *) row + i, n); }

INLINE vec nearest_f32(vec v) { return v; }

INLINE vec nearest_bf16(vec v) {
    const words bits = (words) v, is_number = (words) (v == v);
    // A NaN is not rounded, which could carry into its sign, and is made quiet.
    return (vec) (((bits + ((0x7fff + (bits >> 16 & 1)) & is_number)) | (0x400000 & ~is_number)) & 0xffff0000);
}

// Pads y with zeros to a whole vector.
INLINE void round_column(vec (*nearest)(vec), const float * x, int64_t k, float * y) {
    for (int64_t i = 0; i < k; i += LANES) {
        store(y + i, nearest(load_if(first(k - i), x + i)));
    }
}

INLINE void row_to_float(row_loader * from, const void * x, float * y, int64_t k) {
    int64_t i = 0;
    for (; i + LANES <= k; i += LANES) {
        store(y + i, from(x, i, LANES));
    }
    if (i < k) {
        store_if(first(k - i), y + i, from(x, i, k - i));
    }
}

// Multiplies the given rows with `columns` columns from column c on.
INLINE void dot_tile(row_loader * from, const struct gg_weight_job * p, const int64_t row[DOT_ROWS], int64_t c,
                     const int columns) {
    const float * y = (const float *) p->y + c * p->y_stride;
    const char * w[DOT_ROWS];
    vec sums[DOT_COLUMNS][DOT_ROWS];
    UNROLLED for (int r = 0; r < DOT_ROWS; r++) {
        w[r] = p->weights + row[r] * p->row_bytes;
        UNROLLED for (int j = 0; j < columns; j++) {
            sums[j][r] = splat(0);
        }
    }
    int64_t i = 0;
    for (; i + LANES <= p->k; i += LANES) {
        UNROLLED for (int r = 0; r < DOT_ROWS; r++) {
            const vec x = from(w[r], i, LANES);
            UNROLLED for (int j = 0; j < columns; j++) {
                sums[j][r] = mul_add(x, load(y + j * p->y_stride + i), sums[j][r]);
            }
        }
    }
    if (i < p->k) {
        UNROLLED for (int r = 0; r < DOT_ROWS; r++) {
            const vec x = from(w[r], i, p->k - i);
            UNROLLED for (int j = 0; j < columns; j++) {
                sums[j][r] = mul_add(x, load(y + j * p->y_stride + i), sums[j][r]);
            }
        }
    }
    UNROLLED for (int j = 0; j < columns; j++) {
        UNROLLED for (int r = 0; r < DOT_ROWS; r++) {
            p->out[(c + j) * p->out_stride + row[r]] = sum_lanes(sums[j][r]);
        }
    }
}

// Takes up to `widest` columns in one pass over the rows.
INLINE void float_matvec(row_loader * from, const struct gg_weight_job * p, const int widest) {
    // The rows taken together lie far apart, so that each is one long stream for the prefetcher.
    const int64_t apart = gg_ceil_div(p->rows, DOT_ROWS);
    for (int64_t top = 0; top < apart; top++) {
        int64_t row[DOT_ROWS], c = 0;
        UNROLLED for (int r = 0; r < DOT_ROWS; r++) {
            row[r] = gg_min(top + r * apart, p->rows - 1);
        }
        UNROLLED for (int columns = widest; columns > 0; columns--) {
            for (; c + columns <= p->columns; c += columns) {
                dot_tile(from, p, row, c, columns);
            }
        }
    }
}

// Mixes `vectors` vectors of n elements from index i of the rows.
INLINE void mix_part(row_loader * from, const struct gg_weight_job * p, int64_t i, const int vectors, int n) {
    const float * shares = p->y;
    vec sums[MIX_VECTORS] = { 0 };
    for (int64_t r = 0; r < p->rows; r++) {
        if (shares[r] == 0) {
            continue;
        }
        UNROLLED for (int v = 0; v < vectors; v++) {
            sums[v] = mul_add(from(p->weights + r * p->row_bytes, i + v * LANES, n), splat(shares[r]), sums[v]);
        }
    }
    UNROLLED for (int v = 0; v < vectors; v++) {
        store_if(first(n), p->out + i + v * LANES, sums[v]);
    }
}

INLINE void mix_rows(row_loader * from, const struct gg_weight_job * p) {
    int64_t i = 0;
    for (; i + MIX_VECTORS * LANES <= p->k; i += MIX_VECTORS * LANES) {
        mix_part(from, p, i, MIX_VECTORS, LANES);
    }
    for (; i < p->k; i += LANES) {
        mix_part(from, p, i, 1, gg_min(p->k - i, LANES));
    }
}

#define DEFINE_FLOAT_LOOPS(type, widest)                                                                                         \
    LOOP void round_to_##type(const float * x, int64_t k, void * y, int64_t y_stride) { round_column(nearest_##type, x, k, y); } \
    LOOP void matvec_##type(const struct gg_weight_job * p) { float_matvec(from_##type, p, widest); }                            \
    LOOP void type##_to_float(const void * x, float * y, int64_t k) { row_to_float(from_##type, x, y, k); }                      \
    LOOP void mix_##type(const struct gg_weight_job * p) { mix_rows(from_##type, p); }
DEFINE_FLOAT_LOOPS(f32, 1)
DEFINE_FLOAT_LOOPS(f16, DOT_COLUMNS)
DEFINE_FLOAT_LOOPS(bf16, DOT_COLUMNS)

#define FLOAT_LOOPS(type) { round_to_##type, matvec_##type, NULL, type##_to_float, mix_##type }
