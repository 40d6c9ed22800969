// The F32 matrix product. A block of a is packed to stay in the second-level
// cache, and tiles of c are summed in registers. b is read where it lies, one
// broadcast element at a time, which makes its layout irrelevant.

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
    for (int64_t p = 0; p < k; p += LANES) {
        vec v[LANES];
        // Fetches a row of the next call, which reads too many at once for the processor to foresee.
        UNROLLED for (int line = 0; line < LANES * LANES; line += GG_LINE_FLOATS) {
            const int64_t ahead = p * LANES + line;
            __builtin_prefetch((const float *) (from + (LANES + ahead / BLOCK_K) * step) + ahead % BLOCK_K, 0, 2);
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

// Packs a(i0.., p0..) as panels of TILE_ROWS by BLOCK_K, padded to whole vectors.
LOOP void pack_block(const struct gg_gemm * g, int64_t i0, int64_t m, int64_t p0, int64_t k, float * block) {
    const struct gg_factor a      = g->a;
    const char *           corner = a.data + i0 * a.step + (g->decode ? p0 / g->block_size : p0) * a.k_step;

    if (!g->decode && a.step == sizeof(float)) {
        pack_columns(corner, a.k_step, m, k, block);
        return;
    }
    float * const staged = block + BLOCK_SIZE;
    for (int64_t i = 0; i < m; i += LANES) {
        const int    rows = gg_min(LANES, m - i);
        const char * from = corner + i * a.step;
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

struct tile {
    struct gg_factor a, b;
    float *          c;
    int64_t          ldc, k;
    int              rows, cols;
    bool             accumulate;
};

INLINE void multiply_tile_of(const int vecs, const struct tile * t) {
    // Columns past the edge repeat the last one and are not stored.
    int64_t column[TILE_COLS];
    vec     sum[TILE_COLS][TILE_VECS];
    UNROLLED for (int j = 0; j < TILE_COLS; j++) {
        column[j] = gg_min(j, t->cols - 1) * t->b.step;
        UNROLLED for (int v = 0; v < vecs; v++) {
            sum[j][v] = splat(0);
            __builtin_prefetch(t->c + j * t->ldc + v * LANES, 1);
        }
    }
    const char *a = t->a.data, *b = t->b.data;
#pragma GCC unroll 2
    for (int64_t p = t->k; p > 0; p--, a += t->a.k_step, b += t->b.k_step) {
        vec rows[TILE_VECS];
        UNROLLED for (int v = 0; v < vecs; v++) {
            rows[v] = load((const float *) a + v * LANES);
        }
        UNROLLED for (int j = 0; j < TILE_COLS; j++) {
            const vec x = splat(*(const float *) (b + column[j]));
            UNROLLED for (int v = 0; v < vecs; v++) {
                sum[j][v] = mul_add(rows[v], x, sum[j][v]);
            }
        }
    }
    const mask    last = first(t->rows - (vecs - 1) * LANES);
    const int64_t ldc = t->ldc, cols = t->cols;
    const bool    accumulate = t->accumulate;
    float *       c          = t->c;
    UNROLLED for (int j = 0; j < TILE_COLS; j++, c += ldc) {
        if (j == cols) {
            break;
        }
        if (accumulate) {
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

LOOP __attribute__((noinline)) void multiply_tile(const struct tile * t) {
    if (t->rows > TILE_ROWS - LANES) {
        multiply_tile_of(TILE_VECS, t);
    } else if (t->rows <= LANES) {
        multiply_tile_of(1, t);
    } else if (t->rows <= 2 * LANES) {
        multiply_tile_of(2, t);
    } else {
        multiply_tile_of(TILE_VECS - 1, t);
    }
}

LOOP void gemm(const struct gg_gemm * g, float * block) {
    for (int64_t i0 = 0; i0 < g->m; i0 += BLOCK_ROWS) {
        const int64_t m = gg_min(BLOCK_ROWS, g->m - i0);
        for (int64_t p0 = 0; p0 < g->k; p0 += BLOCK_K) {
            struct tile t = { .b = g->b, .ldc = g->ldc, .k = gg_min(BLOCK_K, g->k - p0), .accumulate = g->accumulate || p0 > 0 };
            t.a.k_step = g->a_is_packed ? g->a.k_step : (int64_t) (TILE_ROWS * sizeof(float));
            if (!g->a_is_packed) {
                pack_block(g, i0, m, p0, t.k, block);
            }
            for (int64_t j = 0; j < g->n; j += TILE_COLS) {
                t.cols   = gg_min(TILE_COLS, g->n - j);
                t.b.data = g->b.data + j * g->b.step + p0 * g->b.k_step;
                for (int64_t i = 0; i < m; i += TILE_ROWS) {
                    t.rows   = gg_min(TILE_ROWS, m - i);
                    t.a.data = g->a_is_packed ? g->a.data + (i0 + i) * g->a.step + p0 * g->a.k_step : (char *) (block + i / TILE_ROWS * PANEL_SIZE);
                    t.c      = g->c + i0 + i + j * g->ldc;
                    multiply_tile(&t);
                }
            }
        }
    }
}

enum { DOT_ROWS = 4, DOT_COLS = REGISTERS / 8 };

// out[j][i] = dot(a[i], b[j]) for i < DOT_ROWS and j < cols.
INLINE void dot_tile(const int cols, const float * a[], const float * b[], int64_t k, float out[][DOT_ROWS]) {
    vec sum[DOT_COLS][DOT_ROWS];
    UNROLLED for (int j = 0; j < cols; j++) {
        UNROLLED for (int i = 0; i < DOT_ROWS; i++) {
            sum[j][i] = splat(0);
        }
    }
    int64_t p = 0;
    for (; p + LANES <= k; p += LANES) {
        UNROLLED for (int i = 0; i < DOT_ROWS; i++) {
            const vec x = load(a[i] + p);
            UNROLLED for (int j = 0; j < cols; j++) {
                sum[j][i] = mul_add(x, load(b[j] + p), sum[j][i]);
            }
        }
    }
    const mask rest = first(k - p);
    UNROLLED for (int j = 0; j < cols; j++) {
        UNROLLED for (int i = 0; i < DOT_ROWS; i++) {
            out[j][i] = sum_lanes(mul_add(load_if(rest, a[i] + p), load_if(rest, b[j] + p), sum[j][i]));
        }
    }
}

LOOP void dots(const struct gg_gemm * g) {
    // The factor with more rows streams past the other, which stays in the cache.
    const bool             swap = g->n > g->m;
    const struct gg_factor many = swap ? g->b : g->a, few = swap ? g->a : g->b;
    const int64_t          m = swap ? g->n : g->m, n = swap ? g->m : g->n;
    const int64_t          c_step = swap ? g->ldc : 1, c_col_step = swap ? 1 : g->ldc;

    // The rows of a tile lie far apart, so that each is one long stream for the prefetcher.
    const int64_t apart = gg_ceil_div(m, DOT_ROWS);
    for (int64_t i0 = 0; i0 < apart; i0++) {
        const float *a[DOT_ROWS], *b[DOT_COLS];
        for (int i = 0; i < DOT_ROWS; i++) {
            a[i] = (const float *) (many.data + gg_min(i0 + i * apart, m - 1) * many.step);
        }
        for (int64_t j0 = 0; j0 < n; j0 += DOT_COLS) {
            const int cols = gg_min(DOT_COLS, n - j0);
            for (int j = 0; j < DOT_COLS; j++) {
                b[j] = (const float *) (few.data + (j0 + gg_min(j, cols - 1)) * few.step);
            }
            float out[DOT_COLS][DOT_ROWS];
            if (cols == 1) {
                dot_tile(1, a, b, g->k, out);
            } else {
                dot_tile(DOT_COLS, a, b, g->k, out);
            }
            for (int j = 0; j < cols; j++) {
                for (int i = 0; i < DOT_ROWS && i0 + i * apart < m; i++) {
                    float * c = g->c + (i0 + i * apart) * c_step + (j0 + j) * c_col_step;
                    *c        = g->accumulate ? *c + out[j][i] : out[j][i];
                }
            }
        }
    }
}
