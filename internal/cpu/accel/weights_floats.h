// The loops for F32, F16 and BF16 weights. As in ggml,
// activations are first rounded to the weights' type; products and sums are F32.

enum { DOT_ROWS = 4, DOT_COLUMNS = 3 * REGISTERS / 16, MIX_VECTORS = 64 / LANES };

// Loads n elements, at most a vector's worth, from index i of a row, and zeros.
typedef vec row_loader(const void * row, int64_t i, int n);

INLINE vec from_f32(const void * row, int64_t i, int n) {
    return n == LANES ? load((const float *) row + i) : load_if(first(n), (const float *) row + i);
}

INLINE vec from_f16(const void * row, int64_t i, int n) { return load_f16((const ggml_fp16_t *) row + i, n); }

INLINE vec from_bf16(const void * row, int64_t i, int n) { return load_bf16((const uint16_t *) row + i, n); }

INLINE vec nearest_f32(vec v) { return v; }

// Pads y with zeros to a whole vector.
INLINE void round_column(row_loader * from, vec (*nearest)(vec), const void * x, int64_t k, float * y) {
    EACH_VECTOR(k, store(y + here.at, nearest(from(x, here.at, here.count))));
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

LOOP void from_float_F32(const float * x, void * y, int64_t k) { row_to_float(from_f32, x, y, k); }
LOOP void from_float_F16(const float * x, void * y, int64_t k) { EACH_VECTOR(k, store_f16((ggml_fp16_t *) y + here.at, get(here, x), here.count)); }
LOOP void from_float_BF16(const float * x, void * y, int64_t k) { row_to_bf16(x, y, k); }

// How a vector of weights is loaded and multiplied with one of activations.
struct dot_kind {
    row_loader * from;
    vec (*multiply_add)(vec w, vec y, vec sums);
    int per_lane; // elements
};

// Adds the products of n elements from index i on.
INLINE void add_dots(struct dot_kind kind, const char * w[DOT_ROWS], const float * y, int64_t y_stride, int64_t i, int n,
                     const int columns, vec sums[][DOT_ROWS]) {
    UNROLLED for (int r = 0; r < DOT_ROWS; r++) {
        const vec x = kind.from(w[r], i * kind.per_lane, n);
        UNROLLED for (int j = 0; j < columns; j++) {
            sums[j][r] = kind.multiply_add(x, load(y + j * y_stride + i), sums[j][r]);
        }
    }
}

// Multiplies the given rows with `columns` columns from column c on.
INLINE void dot_tile(struct dot_kind kind, const struct gg_weight_job * p, const int64_t row[DOT_ROWS], int64_t c, const int columns) {
    const float * y = (const float *) p->y + c * p->y_stride;
    const char * w[DOT_ROWS];
    vec sums[DOT_COLUMNS][DOT_ROWS];
    UNROLLED for (int r = 0; r < DOT_ROWS; r++) {
        w[r] = p->weights + row[r] * p->row_bytes;
        UNROLLED for (int j = 0; j < columns; j++) {
            sums[j][r] = splat(0);
        }
    }
    const int step = LANES * kind.per_lane, rest = p->k % step;
    const int64_t whole = p->k / step * LANES;
    for (int64_t i = 0; i < whole; i += LANES) {
        add_dots(kind, w, y, p->y_stride, i, step, columns, sums);
    }
    if (rest > 0) {
        add_dots(kind, w, y, p->y_stride, whole, rest, columns, sums);
    }
    UNROLLED for (int j = 0; j < columns; j++) {
        const vec4 dots = sum_each_of_four(fold(sums[j][0]), fold(sums[j][1]), fold(sums[j][2]), fold(sums[j][3]));
        UNROLLED for (int r = 0; r < DOT_ROWS; r++) {
            p->out[(c + j) * p->out_stride + row[r]] = dots[r];
        }
    }
}

INLINE void float_matvec(struct dot_kind kind, const struct gg_weight_job * p) {
    // The rows taken together lie far apart, so that each is one long stream for the prefetcher.
    const int64_t apart = gg_ceil_div(p->rows, DOT_ROWS);
    for (int64_t top = 0; top < apart; top++) {
        int64_t row[DOT_ROWS], c = 0;
        UNROLLED for (int r = 0; r < DOT_ROWS; r++) {
            row[r] = gg_min(top + r * apart, p->rows - 1);
        }
        // Narrow tiles wait for their loads, so two that are a little narrower beat a whole one and a narrow one.
        for (; c + DOT_COLUMNS <= p->columns && p->columns - c != 4 * DOT_COLUMNS / 3; c += DOT_COLUMNS) {
            dot_tile(kind, p, row, c, DOT_COLUMNS);
        }
        for (; DOT_COLUMNS > 4 && c + 4 <= p->columns; c += 4) {
            dot_tile(kind, p, row, c, 4);
        }
        for (; c + 2 <= p->columns; c += 2) {
            dot_tile(kind, p, row, c, 2);
        }
        if (c < p->columns) {
            dot_tile(kind, p, row, c, 1);
        }
    }
}

// Mixes `vectors` vectors of n elements from index i of the rows.
INLINE void mix_part(row_loader * from, const struct gg_weight_job * p, int64_t c, int64_t i, const int vectors, int n) {
    const float * shares = (const float *) p->y + c * p->y_stride;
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
        float * out = p->out + c * p->out_stride + i + v * LANES;
        store_if(first(n), out, sums[v] + load_if(first(n), out));
    }
}

INLINE void mix_rows(row_loader * from, const struct gg_weight_job * p) {
    for (int64_t c = 0; c < p->columns; c++) {
        int64_t i = 0;
        for (; i + MIX_VECTORS * LANES <= p->k; i += MIX_VECTORS * LANES) {
            mix_part(from, p, c, i, MIX_VECTORS, LANES);
        }
        for (; i < p->k; i += LANES) {
            mix_part(from, p, c, i, 1, gg_min(p->k - i, LANES));
        }
    }
}

#define DEFINE_FLOAT_LOOPS(name)                                                                                   \
    LOOP void prepare_##name(const void * x, enum ggml_type x_type, int64_t k, void * y, int64_t y_stride) {       \
        if (x_type == GGML_TYPE_F32) {                                                                             \
            round_column(from_f32, nearest_##name, x, k, y);                                                       \
        } else {                                                                                                   \
            round_column(from_##name, nearest_f32, x, k, y);                                                       \
        }                                                                                                          \
    }                                                                                                              \
    LOOP void matvec_##name(const struct gg_weight_job * p) { float_matvec((struct dot_kind){ from_##name, mul_add, 1 }, p); } \
    LOOP void name##_to_float(const void * x, float * y, int64_t k) { row_to_float(from_##name, x, y, k); }        \
    LOOP void mix_##name(const struct gg_weight_job * p) { mix_rows(from_##name, p); }
DEFINE_FLOAT_LOOPS(f32)
DEFINE_FLOAT_LOOPS(f16)
DEFINE_FLOAT_LOOPS(bf16)

#define FLOAT_LOOPS(name) { .prepare = prepare_##name, .matvec = matvec_##name, .to_float = name##_to_float, .mix = mix_##name }

#if HAS_BF16_PRODUCTS
INLINE vec from_bf16_pairs(const void * row, int64_t i, int n) { return load_pairs((const uint16_t *) row + i, n); }

LOOP void prepare_bf16_pairs(const void * x, enum ggml_type x_type, int64_t k, void * y, int64_t y_stride) {
    store((float *) y + (k - 1) / (2 * LANES) * LANES, splat(0));
    if (x_type == GGML_TYPE_BF16) {
        memcpy(y, x, k * sizeof(uint16_t));
    } else {
        from_float_BF16(x, y, k);
    }
}

LOOP void matvec_bf16_pairs(const struct gg_weight_job * p) { float_matvec((struct dot_kind){ from_bf16_pairs, dot_bf16_pairs, 2 }, p); }

const struct gg_weight_loops gg_bf16_pair_loops = { .prepare = prepare_bf16_pairs, .matvec = matvec_bf16_pairs };
#endif
