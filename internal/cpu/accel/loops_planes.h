// Loops over one two-dimensional plane.

LOOP void transpose_plane(float * y, int64_t y_step, const float * x, int64_t x_step, int64_t m, int64_t n) {
    for (int64_t j = 0; j < n; j += LANES) {
        for (int64_t i = 0; i < m; i += LANES) {
            vec v[LANES];
            load_transposed(v, (const char *) (x + i * x_step + j), x_step * sizeof(float), gg_min(LANES, m - i), first(n - j));
            UNROLLED for (int r = 0; r < LANES; r++) {
                if (j + r < n) {
                    store_if(first(m - i), y + (j + r) * y_step + i, v[r]);
                }
            }
        }
    }
}

// Adds a few rows at a time, so that each is read in order and y is seldom stored.
LOOP void sum_columns(float * y, const float * x, int64_t x_step, int64_t n, int64_t rows, bool accumulate) {
    for (; rows > 0; rows -= GG_COLUMN_BAND, x += GG_COLUMN_BAND * x_step, accumulate = true) {
        EACH_VECTOR(n, {
            vec band = splat(0);
            for (int r = 0; r < gg_min(rows, GG_COLUMN_BAND); r++) {
                band += get(here, x + r * x_step);
            }
            put(here, y, accumulate ? get(here, y) + band : band);
        });
    }
}
