// Finding the largest element of windows, and sending gradients to it.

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
    store_pairs(dx, taps[0], taps[1], 2 * count);
    store_pairs(dx + width, taps[2], taps[3], 2 * count);
}

LOOP void max_pool_back(float * dx, const float * dy, const float * x, int64_t width, int64_t cols, int64_t rows) {
    for (; rows > 0; rows--, x += 2 * width, dx += 2 * width, dy += cols) {
        EACH_VECTOR(cols, route_gradients(dx + 2 * here.at, get(here, dy), x + 2 * here.at, width, here.count));
    }
}

LOOP void route(float * rows, int64_t step, int64_t taps, const float * dy, int64_t n) {
    const vec padding = splat(-FLT_MAX);
    EACH_VECTOR(n, {
        vec best = padding, winner = splat(-1);
        for (int64_t t = 0; t < taps; t++) {
            const vec  x      = load(rows + t * step + here.at);
            const mask beaten = at_most(x, best) | equal(x, padding);
            best              = choose(beaten, best, x);
            winner            = choose(beaten, winner, splat(t));
        }
        const vec gradient = get(here, dy);
        for (int64_t t = 0; t < taps; t++) {
            store(rows + t * step + here.at, choose(equal(winner, splat(t)), gradient, splat(0)));
        }
    });
}

LOOP float largest(const float * x, int64_t n) {
    vec best = splat(-FLT_MAX), nans = splat(0);
    EACH_VECTOR(n, {
        const vec v = padded(here, get(here, x), -FLT_MAX);
        best        = max(v, best);
        nans        = choose(equal(v, v), nans, v);
    });
    return sum_lanes(nans) == 0 ? max_lanes(best) : NAN;
}
