// F32 products with few rows or columns, which do not repay packing.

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

// c = (accumulate ? c : 0) + the sum of so many columns of a, each times its element of b.
INLINE void mix_band(const int terms, const struct gg_gemm g, const char * a, const char * b, float * c, bool accumulate) {
    vec factors[GG_COLUMN_BAND];
    UNROLLED for (int p = 0; p < terms; p++) {
        factors[p] = splat(*(const float *) (b + p * g.b.k_step));
    }
    EACH_VECTOR(g.m, {
        vec band = splat(0);
        UNROLLED for (int p = 0; p < terms; p++) {
            band = mul_add(get(here, (const float *) (a + p * g.a.k_step)), factors[p], band);
        }
        put(here, c, accumulate ? get(here, c) + band : band);
    });
}

// Takes a few columns of a at a time, so that each is read once and in order.
LOOP void mix_columns(const struct gg_gemm * g) {
    for (int64_t p = 0, terms; p < g->k; p += terms) {
        terms = g->k - p >= GG_COLUMN_BAND ? GG_COLUMN_BAND : 1;
        for (int64_t j = 0; j < g->n; j++) {
            const char *a = g->a.data + p * g->a.k_step, *b = g->b.data + j * g->b.step + p * g->b.k_step;
            if (terms == GG_COLUMN_BAND) {
                mix_band(GG_COLUMN_BAND, *g, a, b, g->c + j * g->ldc, g->accumulate || p > 0);
            } else {
                mix_band(1, *g, a, b, g->c + j * g->ldc, g->accumulate || p > 0);
            }
        }
    }
}
