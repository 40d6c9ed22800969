// Loops over one two-dimensional plane.

INLINE void transpose_square(float * y, int64_t y_step, const float * x, int64_t x_step, const int m, const int n) {
    vec v[LANES];
    load_transposed(v, (const char *) x, x_step * sizeof(float), m, first(n));
    UNROLLED for (int r = 0; r < LANES; r++, y += y_step) {
        if (r < n) {
            put((struct lanes){ 0, m }, y, v[r]);
        }
    }
}

// At an edge, a whole square that overlaps the one before is faster than a part of one.
LOOP void transpose_plane(float * y, int64_t y_step, const float * x, int64_t x_step, int64_t m, int64_t n) {
    for (int64_t col = 0; col < n; col += LANES) {
        for (int64_t row = 0; row < m; row += LANES) {
            const int64_t i = gg_max(0, gg_min(row, m - LANES)), j = gg_max(0, gg_min(col, n - LANES));
            if (m >= LANES && n >= LANES) {
                transpose_square(y + j * y_step + i, y_step, x + i * x_step + j, x_step, LANES, LANES);
            } else {
                transpose_square(y + j * y_step + i, y_step, x + i * x_step + j, x_step, gg_min(LANES, m), gg_min(LANES, n));
            }
        }
    }
}

INLINE void sum_band(const int rows, float * y, const float * x, int64_t x_step, int64_t n, bool accumulate) {
    EACH_VECTOR(n, {
        vec band = splat(0);
        UNROLLED for (int r = 0; r < GG_COLUMN_BAND; r++) {
            if (r < rows) {
                band += get(here, x + r * x_step);
            }
        }
        put(here, y, accumulate ? get(here, y) + band : band);
    });
}

// Adds a few rows at a time, so that each is read in order and y is seldom stored.
LOOP void sum_columns(float * y, const float * x, int64_t x_step, int64_t n, int64_t rows, bool accumulate) {
    for (; rows >= GG_COLUMN_BAND; rows -= GG_COLUMN_BAND, x += GG_COLUMN_BAND * x_step, accumulate = true) {
        sum_band(GG_COLUMN_BAND, y, x, x_step, n, accumulate);
    }
    if (rows > 0) {
        sum_band(rows, y, x, x_step, n, accumulate);
    }
}
