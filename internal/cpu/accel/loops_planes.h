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

// Short rows keep too few accesses in flight for the processor's own prefetching.
INLINE void prefetch_past_windows(const float * x, int64_t width) {
    enum { AHEAD = 1024 };
    UNROLLED for (int i = 0; i < 2 * LANES; i += GG_LINE_FLOATS) {
        __builtin_prefetch(x + AHEAD + i);
        __builtin_prefetch(x + AHEAD + i + width);
    }
}

// Gives the four elements of each of count <= LANES windows, in the order in which ggml visits them.
INLINE void load_windows(vec taps[4], const float * x, int64_t width, int count) {
    prefetch_past_windows(x, width);
    const mask low = first(2 * count), high = first(gg_max(0, 2 * count - LANES));
    deinterleave(load_if(low, x), load_if(high, x + LANES), &taps[0], &taps[1]);
    deinterleave(load_if(low, x + width), load_if(high, x + width + LANES), &taps[2], &taps[3]);
}

INLINE void store_pairs(float * row, vec left, vec right, int count) {
    vec low, high;
    interleave(left, right, &low, &high);
    store_if(first(2 * count), row, low);
    if (2 * count > LANES) {
        store_if(first(2 * count - LANES), row + LANES, high);
    }
}

LOOP void max_pool(float * y, const float * x, int64_t width, int64_t cols, int64_t rows) {
    for (; rows > 0; rows--, x += 2 * width, y += cols) {
        EACH_VECTOR(cols, {
            vec taps[4];
            load_windows(taps, x + 2 * here.at, width, here.count);
            put(here, y, max(max(max(max(splat(-FLT_MAX), taps[0]), taps[1]), taps[2]), taps[3]));
        });
    }
}

// Sends each gradient to the first largest element of its window.
INLINE void route_gradients(float * dx, vec dy, const float * x, int64_t width, int count) {
    vec  taps[4], best = splat(-FLT_MAX);
    mask beaten[4];
    load_windows(taps, x, width, count);
    UNROLLED for (int t = 0; t < 4; t++) {
        beaten[t] = at_most(taps[t], best);
        best      = choose(beaten[t], best, taps[t]);
    }
    UNROLLED for (int t = 3; t >= 0; t--) {
        taps[t] = choose(beaten[t], splat(0), dy);
        dy      = choose(beaten[t], dy, splat(0));
    }
    prefetch_past_windows(dx, width);
    store_pairs(dx, taps[0], taps[1], count);
    store_pairs(dx + width, taps[2], taps[3], count);
}

LOOP void max_pool_back(float * dx, const float * dy, const float * x, int64_t width, int64_t cols, int64_t rows) {
    for (; rows > 0; rows--, x += 2 * width, dx += 2 * width, dy += cols) {
        EACH_VECTOR(cols, route_gradients(dx + 2 * here.at, get(here, dy), x + 2 * here.at, width, here.count));
    }
}
