// The transforms of Winograd's F(2x2, 3x3). Each is one-dimensional, and is applied down the columns and then along the rows.
// A lane is a channel in the kernel's transform, and a tile in the others.

INLINE void spread_weights(vec g0, vec g1, vec g2, vec * to, int step) {
    const vec ends = g0 + g2;

    to[0]        = g0;
    to[step]     = 0.5f * (ends + g1);
    to[2 * step] = 0.5f * (ends - g1);
    to[3 * step] = g2;
}

INLINE void store_points(struct gg_points to, int64_t at, const vec points[GG_TILE_POINTS]) {
    UNROLLED for (int i = 0; i < GG_TILE_POINTS; i++) {
        store(to.data + i * to.step + at, points[i]);
    }
}

LOOP void transform_kernel(struct gg_points to, const float * weights, int64_t channels) {
    enum { TAPS = 9, AHEAD = 1024 };
    EACH_VECTOR(channels, {
        const float * from = weights + here.at * TAPS;
        UNROLLED for (int i = 0; i < TAPS * LANES; i += GG_LINE_FLOATS) {
            __builtin_prefetch(from + AHEAD + i);
        }
        vec g[TAPS + LANES], columns[4 * 3], points[GG_TILE_POINTS];
        UNROLLED for (int t = 0; t < TAPS; t += LANES) {
            load_transposed(g + t, (const char *) (from + t), TAPS * sizeof(float), here.count, first(TAPS - t));
        }
        UNROLLED for (int i = 0; i < 3; i++) {
            spread_weights(g[i], g[3 + i], g[6 + i], columns + i, 3);
        }
        UNROLLED for (int i = 0; i < 4; i++) {
            spread_weights(columns[3 * i], columns[3 * i + 1], columns[3 * i + 2], points + 4 * i, 1);
        }
        store_points(to, here.at, points);
    });
}

INLINE void take_differences(vec * d, int step) {
    const vec d0 = d[0], d1 = d[step], d2 = d[2 * step], d3 = d[3 * step];

    d[0]        = d0 - d2;
    d[step]     = d1 + d2;
    d[2 * step] = d2 - d1;
    d[3 * step] = d1 - d3;
}

LOOP void transform_input(struct gg_points to, const struct gg_taps * taps) {
    for (int64_t at = 0; at < taps->n; at += LANES) {
        vec d[GG_TILE_POINTS];
        UNROLLED for (int i = 0; i < GG_TILE_POINTS; i++) {
            d[i] = load(taps->data + taps->offsets[i] + at);
        }
        UNROLLED for (int i = 0; i < 4; i++) {
            take_differences(d + i, 4);
        }
        UNROLLED for (int i = 0; i < 4; i++) {
            take_differences(d + 4 * i, 1);
        }
        store_points(to, at, d);
    }
}

// Leaves the two outputs in place of the first two points.
INLINE void sum_points(vec * m, int step) {
    m[0] += m[step] + m[2 * step];
    m[step] -= m[2 * step] + m[3 * step];
}

LOOP bool transform_output(float * y, int64_t line_step, int64_t width, int64_t height, struct gg_points from) {
    const int64_t tiles = gg_ceil_div(width, 2);

    vec zeros = splat(0); // until a result that is not finite makes one NaN
    for (int64_t line = 0; line < height; line += 2, from.data += tiles) {
        for (int64_t at = 0; at < tiles; at += LANES) {
            vec m[GG_TILE_POINTS];
            UNROLLED for (int i = 0; i < GG_TILE_POINTS; i++) {
                m[i] = load(from.data + i * from.step + at);
            }
            UNROLLED for (int i = 0; i < 4; i++) {
                sum_points(m + i, 4);
            }
            UNROLLED for (int i = 0; i < 2; i++) {
                if (line + i < height) {
                    sum_points(m + 4 * i, 1);
                    zeros += choose(first(tiles - at), (m[4 * i] + m[4 * i + 1]) * 0, splat(0));
                    store_pairs(y + (line + i) * line_step + 2 * at, m[4 * i], m[4 * i + 1], width - 2 * at);
                }
            }
        }
    }
    return sum_lanes(zeros) == 0;
}
