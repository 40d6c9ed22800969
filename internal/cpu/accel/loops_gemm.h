// The F32 matrix product. A block of a is packed to stay in the second-level
// cache, and tiles of c are summed in registers. b is read where it lies, one
// broadcast element at a time, so it may have any layout.

enum {
    TILE_VECS  = REGISTERS / 8,
    TILE_ROWS  = TILE_VECS * LANES,
    TILE_COLS  = 6,
    BLOCK_K    = LANES > 8 ? 512 : 256, // a multiple of every quantized block size
    BLOCK_ROWS = 16 * LANES,
    PANEL_SIZE = TILE_ROWS * (BLOCK_K + 1), // the gap keeps panels out of each other's cache sets
    BLOCK_SIZE = BLOCK_ROWS / TILE_ROWS * PANEL_SIZE,
};

_Static_assert((BLOCK_SIZE + LANES * BLOCK_K) * sizeof(float) <= GG_GEMM_BYTES, "the scratch holds a block and LANES decoded rows");

// to[r + p*to_step] = from(r,p) for r < rows <= LANES and p < k.
LOOP void pack_transposed(const char * from, int64_t step, int rows, int64_t k, float * to, int64_t to_step) {
    const char * next = from + LANES * step;
    for (int64_t p = 0, at = 0; p < k; p += LANES) {
        vec v[LANES];
        // Fetches the rows of the next call in order, since it reads too many at once for the processor to foresee.
        UNROLLED for (int line = 0; line < LANES * LANES; line += GG_LINE_FLOATS) {
            __builtin_prefetch((const float *) next + at + line, 0, 2);
        }
        if ((at += LANES * LANES) >= k) {
            at = 0;
            next += step;
        }
        load_transposed(v, from + p * sizeof(float), step, rows, first(k - p));
        // BLOCK_K is a multiple of LANES, so the panel has room for the columns past k.
        UNROLLED for (int i = 0; i < LANES; i++) {
            store(to + (p + i) * to_step, v[i]);
        }
    }
}

// Packs k columns of m adjacent elements that are step bytes apart.
LOOP void pack_columns(const char * from, int64_t step, int64_t m, int64_t k, float * block) {
    enum { COLUMNS_AHEAD = 6 };
    for (; k > 0; k--, from += step, block += TILE_ROWS) {
        EACH_VECTOR(m, {
            __builtin_prefetch((const float *) (from + COLUMNS_AHEAD * step) + here.at);
            store(block + (size_t) here.at / TILE_ROWS * PANEL_SIZE + (size_t) here.at % TILE_ROWS, get(here, (const float *) from));
        });
    }
}

// Packs g's a as panels of TILE_ROWS by BLOCK_K, padded to whole vectors.
LOOP void pack_block(const struct gg_gemm * g, float * block) {
    const struct gg_factor a = g->a;
    const int64_t          m = g->m, k = g->k;

    if (!g->decode && a.step == sizeof(float)) {
        pack_columns(a.data, a.k_step, m, k, block);
        return;
    }
    float * const staged = block + BLOCK_SIZE;
    for (int64_t i = 0; i < m; i += LANES) {
        const int    rows = gg_min(LANES, m - i);
        const char * from = a.data + i * a.step;
        float *      to   = block + i / TILE_ROWS * PANEL_SIZE + i % TILE_ROWS;
        if (!g->decode && a.k_step == sizeof(float)) {
            pack_transposed(from, a.step, rows, k, to, TILE_ROWS);
            continue;
        }
        for (int r = 0; r < rows; r++) {
            if (g->decode) {
                g->decode(from + r * a.step, staged + r * BLOCK_K, k);
                continue;
            }
            for (int64_t p = 0; p < k; p++) {
                staged[r * BLOCK_K + p] = *(const float *) (from + r * a.step + p * a.k_step);
            }
        }
        pack_transposed((const char *) staged, BLOCK_K * sizeof(float), rows, k, to, TILE_ROWS);
    }
}

// Rows of a that are to be packed next, with their terms adjacent. Each tile fetches its share while it computes.
struct coming {
    const char * data;
    int64_t      step, rows;
};

struct tile {
    const char *    a, *b;
    const int32_t * a_offsets; // or NULL
    int64_t         a_step, b_step, k;
    int64_t         column[TILE_COLS]; // from b. Those past the edge repeat the last one, and are not stored.
    int64_t         next_columns;      // from each column to its place in the next tile; 0 if another tile fetches that
    struct coming   coming;
    float *         c;
    int64_t         ldc;
    int             rows, cols;
    bool            accumulate;
};

typedef vec tile_sums[TILE_COLS][TILE_VECS];

INLINE void add_term(const int vecs, const int cols, tile_sums sum, const float * a, const char * b, const int64_t column[]) {
    vec rows[TILE_VECS];
    UNROLLED for (int v = 0; v < vecs; v++) {
        rows[v] = load(a + v * LANES);
    }
    UNROLLED for (int j = 0; j < cols; j++) {
        const vec x = splat(*(const float *) (b + column[j]));
        UNROLLED for (int v = 0; v < vecs; v++) {
            sum[j][v] = mul_add(rows[v], x, sum[j][v]);
        }
    }
}

INLINE void store_tile(const int vecs, const int cols, const struct tile t, tile_sums sum) {
    const mask last = first(t.rows - (vecs - 1) * LANES);
    float *    c    = t.c;
    UNROLLED for (int j = 0; j < cols; j++, c += t.ldc) {
        if (j == t.cols) {
            break;
        }
        if (t.accumulate) {
            UNROLLED for (int v = 0; v < vecs; v++) {
                sum[j][v] += v < vecs - 1 ? load(c + v * LANES) : load_if(last, c + v * LANES);
            }
        }
        UNROLLED for (int v = 0; v < vecs - 1; v++) {
            store(c + v * LANES, sum[j][v]);
        }
        store_if(last, c + (vecs - 1) * LANES, sum[j][vecs - 1]);
    }
}

INLINE void multiply_tile_of(const int vecs, const int cols, const bool has_offsets, const struct tile * t) {
    int64_t   column[TILE_COLS];
    tile_sums sum;
    UNROLLED for (int j = 0; j < cols; j++) {
        column[j] = t->column[j];
        UNROLLED for (int v = 0; v < vecs; v++) {
            sum[j][v] = splat(0);
            __builtin_prefetch(t->c + j * t->ldc + v * LANES, 1);
        }
    }
    const char *    a = t->a, *b = t->b;
    const int32_t * offset = t->a_offsets;
    // Stopping to prefetch costs a tenth of a tile's time, so a tile with nothing to fetch takes all its terms at once.
    const int64_t at_once = t->next_columns != 0 || t->coming.rows > 0 ? GG_LINE_FLOATS : t->k;
    for (int64_t left = t->k; left > 0; left -= at_once) {
        // Each row of b is too short a stream for the processor to foresee.
        UNROLLED for (int j = 0; j < cols; j++) {
            __builtin_prefetch(b + t->next_columns + column[j], 0, 2);
        }
        for (int i = 0; !has_offsets && i < t->coming.rows; i++) {
            __builtin_prefetch(t->coming.data + i * t->coming.step + (t->k - left) * sizeof(float), 0, 2);
        }
#pragma GCC unroll 2
        for (int p = gg_min(left, at_once); p > 0; p--, b += t->b_step, a += has_offsets ? 0 : t->a_step) {
            add_term(vecs, cols, sum, (const float *) a + (has_offsets ? *offset++ : 0), b, column);
        }
    }
    store_tile(vecs, cols, *t, sum);
}

INLINE void multiply_columns(const int cols, const bool has_offsets, const struct tile * t) {
    if (t->rows > TILE_ROWS - LANES) {
        multiply_tile_of(TILE_VECS, cols, has_offsets, t);
    } else if (t->rows <= LANES || TILE_VECS == 2) {
        multiply_tile_of(1, cols, has_offsets, t);
    } else if (t->rows <= 2 * LANES) {
        multiply_tile_of(2, cols, has_offsets, t);
    } else {
        multiply_tile_of(TILE_VECS - 1, cols, has_offsets, t);
    }
}

INLINE void multiply_any_tile(const bool has_offsets, const struct tile * t) {
    if (t->cols > 4) {
        multiply_columns(TILE_COLS, has_offsets, t);
    } else if (t->cols > 2) {
        multiply_columns(4, has_offsets, t);
    } else {
        multiply_columns(2, has_offsets, t);
    }
}

LOOP __attribute__((noinline)) void multiply_tile(const struct tile * t) { multiply_any_tile(false, t); }
LOOP __attribute__((noinline)) void multiply_tile_at_offsets(const struct tile * t) { multiply_any_tile(true, t); }

// A row or two past the last whole vector, as in a plane of 7 by 7, cost less as dot products.
enum { MAX_STRAY_ROWS = LANES / 8 };

// Computes the tile's columns for one row of a, which is given with its terms adjacent, as b's are.
LOOP __attribute__((noinline)) void multiply_stray_row(const struct tile * t, const float * row, float * c) {
    vec sum[TILE_COLS] = { 0 };
    EACH_VECTOR(t->k, {
        const vec x = get(here, row);
        UNROLLED for (int j = 0; j < TILE_COLS; j++) {
            sum[j] = mul_add(x, get(here, (const float *) (t->b + t->column[j])), sum[j]);
        }
    });
    UNROLLED for (int j = 0; j < TILE_COLS; j++) {
        if (j < t->cols) {
            c[j * t->ldc] = t->accumulate ? c[j * t->ldc] + sum_lanes(sum[j]) : sum_lanes(sum[j]);
        }
    }
}

// Computes g, which has at most BLOCK_K terms. If its a is not packed, the panels of block hold it.
LOOP void multiply_block(const struct gg_gemm * g, const float * block, struct coming coming) {
    struct tile t = {
        .a_offsets  = g->a_offsets,
        .a_step     = g->a_is_packed ? g->a.k_step : (int64_t) (TILE_ROWS * sizeof(float)),
        .b          = g->b.data,
        .b_step     = g->b.k_step,
        .k          = g->k,
        .coming     = coming,
        .ldc        = g->ldc,
        .accumulate = g->accumulate,
    };
    const float * a          = g->a_is_packed ? (const float *) g->a.data : block;
    const int64_t panel_step = g->a_is_packed ? TILE_ROWS : PANEL_SIZE;
    const bool    has_strays = g->m % LANES <= MAX_STRAY_ROWS && t.b_step == sizeof(float) && g->k >= LANES;
    const int64_t m          = has_strays ? g->m / LANES * LANES : g->m;
    const int64_t share      = coming.rows > 0 ? gg_ceil_div(coming.rows, gg_ceil_div(g->n, TILE_COLS)) : 0;

    float stray[MAX_STRAY_ROWS + 1][BLOCK_K];
    for (int64_t i = m; i < g->m; i++) {
        const float * row = a + i / TILE_ROWS * panel_step + i % TILE_ROWS;
        for (int64_t p = 0; p < g->k; p++) {
            stray[i - m][p] = row[t.a_offsets != NULL ? t.a_offsets[p] : p * t.a_step / (int64_t) sizeof(float)];
        }
    }
    for (int64_t j = 0; j < g->n; j += t.cols) {
        // Two tiles of four columns are faster than one of six and one of two.
        t.cols = g->n - j == TILE_COLS + 1 || g->n - j == TILE_COLS + 2 ? 4 : gg_min(TILE_COLS, g->n - j);
        UNROLLED for (int i = 0; i < TILE_COLS; i++) {
            const int64_t row = j + gg_min(i, t.cols - 1);
            t.column[i]       = g->b_offsets != NULL ? g->b_offsets[row] * (int64_t) sizeof(float) : row * g->b.step;
        }
        for (int64_t i = 0; i < m; i += t.rows) {
            // A last tile of one vector has too few sums to keep the processor busy.
            const bool lends = g->a_is_packed && TILE_VECS > 2 && m - i > TILE_ROWS && m - i <= TILE_ROWS + LANES;
            t.rows           = lends ? TILE_ROWS - LANES : gg_min(TILE_ROWS, m - i);
            t.a              = (const char *) (a + i / TILE_ROWS * panel_step + i % TILE_ROWS);
            t.c              = g->c + i + j * g->ldc;
            t.next_columns   = i == 0 && j + t.cols < g->n ? TILE_COLS * g->b.step : 0;
            t.coming.rows    = gg_min(share, coming.rows);
            (t.a_offsets != NULL ? multiply_tile_at_offsets : multiply_tile)(&t);
            t.coming.data += share * coming.step;
            coming.rows -= share;
        }
        for (int64_t i = m; i < g->m; i++) {
            multiply_stray_row(&t, stray[i - m], g->c + i + j * g->ldc);
        }
    }
}

// With few columns, packing would mostly wait for memory. So each panel is packed and used
// on its own, while the next is fetched. after is where the rows that follow g's last begin.
INLINE void multiply_panels(const struct gg_gemm * g, float * block, const char * after) {
    for (int64_t i = 0; i < g->m; i += TILE_ROWS) {
        const struct gg_gemm panel = gg_block_of(*g, (struct gg_span){ i, gg_min(g->m, i + TILE_ROWS) }, (struct gg_span){ 0, g->n });
        const char *         next  = i + TILE_ROWS < g->m ? panel.a.data + TILE_ROWS * g->a.step : after;
        pack_block(&panel, block);
        multiply_block(&panel, block, (struct coming){ next, g->a.step, TILE_ROWS });
    }
}

LOOP void gemm(const struct gg_gemm * g, float * block) {
    enum { FEW_COLUMNS = 256 }; // a block of b stays in the second-level cache
    const bool    by_panels    = !g->a_is_packed && !g->decode && g->a.k_step == sizeof(float) && g->n <= FEW_COLUMNS;
    const int64_t rows_at_once = g->a_is_packed && g->m <= 2 * BLOCK_ROWS ? g->m : BLOCK_ROWS;
    for (int64_t i = 0; i < g->m; i += rows_at_once) {
        const struct gg_gemm rows = gg_block_of(*g, (struct gg_span){ i, gg_min(g->m, i + rows_at_once) }, (struct gg_span){ 0, g->n });
        for (int64_t p = 0; p < g->k; p += BLOCK_K) {
            struct gg_gemm part = gg_terms_of(rows, (struct gg_span){ p, gg_min(g->k, p + BLOCK_K) });
            part.accumulate |= p > 0;
            if (by_panels) {
                const char * after = p + BLOCK_K < g->k ? part.a.data + BLOCK_K * sizeof(float) : rows.a.data + rows.m * g->a.step;
                multiply_panels(&part, block, after);
                continue;
            }
            if (!g->a_is_packed) {
                pack_block(&part, block);
            }
            multiply_block(&part, block, (struct coming){ 0 });
        }
    }
}
