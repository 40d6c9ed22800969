// Moving strips between planes and a block, and blending a block's rows.
// Lines are often shorter than two vectors, so the loops go down a column of vectors, which keeps its masks.

// The lanes of a vector of a strip's line that are inside the plane, and the elements of the plane's line that they span.
struct column {
    mask    lanes, low, high;
    int64_t begin, end;
};

INLINE struct column column_at(const struct gg_reach * x, int64_t at) {
    const int64_t begin = gg_max(0, x->inside.begin - at), end = gg_max(0, x->inside.end - at);
    return (struct column){
        between(begin, end), between(2 * begin, 2 * end - 1), between(2 * begin - LANES, 2 * end - 1 - LANES), begin, gg_min(end, LANES),
    };
}

INLINE vec load_strided(const int64_t stride, struct column c, const float * from) {
    if (stride == 1) {
        return load_if(c.lanes, from);
    }
    if (stride == 2) {
        vec even, odd;
        deinterleave(load_if(c.low, from), load_if(c.high, from + LANES), &even, &odd);
        return even;
    }
    vec v = splat(0);
    for (int64_t i = c.begin; i < c.end; i++) {
        v[i] = from[i * stride];
    }
    return v;
}

// Whole vectors are stored. The last column goes first, so that the start of each next line mends what it spoils.
INLINE void gather_with(const int64_t stride, const bool is_padded, const struct gg_strips s) {
    const int64_t width = s.x.length, down = s.y.stride * s.line_step;
    const float * corner  = s.plane + s.y.origin * s.line_step + s.x.origin;
    const vec     padding = splat(s.padding);
    for (int64_t channel = 0; channel < s.channels; channel++, corner += s.plane_step) {
        for (int64_t at = (width - 1) / LANES * LANES; at >= 0; at -= LANES) {
            const struct column c    = column_at(&s.x, at);
            const float *       from = corner + s.y.inside.begin * down + at * stride;
            float *             to   = s.strip + channel * s.channel_step + at;

            int64_t line = 0;
            for (; line < s.y.inside.begin; line++, to += width) {
                store(to, padding);
            }
            for (; line < s.y.inside.end; line++, to += width, from += down) {
                UNROLLED for (int64_t i = 0; i < gg_min(stride, 2); i++) { // the processor does not foresee this order
                    __builtin_prefetch(from + s.plane_step + i * LANES);
                }
                const vec v = load_strided(stride, c, from);
                store(to, is_padded ? choose(c.lanes, v, padding) : v);
            }
            for (; line < s.y.length; line++, to += width) {
                store(to, padding);
            }
        }
    }
}

// Copies strips that are one line of adjacent elements, all inside their planes, which may be far from the cache.
INLINE void gather_runs(const struct gg_strips s) {
    enum { CHANNELS_AHEAD = 2 };
    for (int64_t channel = 0; channel < s.channels; channel++) {
        const float * from = s.plane + channel * s.plane_step + s.y.origin * s.line_step + s.x.origin;
        EACH_VECTOR(s.x.length, {
            __builtin_prefetch(from + CHANNELS_AHEAD * s.plane_step + here.at);
            store(s.strip + channel * s.channel_step + here.at, get(here, from));
        });
    }
}

LOOP void gather(const struct gg_strips * s) {
    if (s->x.stride == 1 && s->y.length == 1 && gg_length(s->y.inside) == 1 && gg_length(s->x.inside) == s->x.length) {
        gather_runs(*s);
    } else if (s->x.stride == 1 && s->padding == 0) {
        gather_with(1, false, *s);
    } else if (s->x.stride == 1) {
        gather_with(1, true, *s);
    } else if (s->x.stride == 2) {
        gather_with(2, true, *s);
    } else {
        gather_with(s->x.stride, true, *s);
    }
}

INLINE void add_strided(const int64_t stride, struct column c, float * to, const float * from) {
    if (stride == 1) {
        store_if(c.lanes, to, load_if(c.lanes, to) + load(from));
    } else if (stride == 2) {
        vec low, high;
        interleave(load(from), splat(0), &low, &high);
        store_if(c.low, to, load_if(c.low, to) + low);
        if (2 * c.end > LANES) {
            store_if(c.high, to + LANES, load_if(c.high, to + LANES) + high);
        }
    } else {
        for (int64_t i = c.begin; i < c.end; i++) {
            to[i * stride] += from[i];
        }
    }
}

// Channels take turns, since loading what overlaps a recent store is slow.
INLINE void scatter_with(const int64_t stride, const struct gg_strips s) {
    for (int64_t at = s.x.inside.begin; at < s.x.inside.end; at += LANES) {
        const struct column c = column_at(&s.x, at);
        for (int64_t line = s.y.inside.begin; line < s.y.inside.end; line++) {
            float *       to   = s.plane + (s.y.origin + line * s.y.stride) * s.line_step + s.x.origin + at * stride;
            const float * from = s.strip + line * s.x.length + at;
            for (int64_t channel = 0; channel < s.channels; channel++, to += s.plane_step, from += s.channel_step) {
                add_strided(stride, c, to, from);
            }
        }
    }
}

LOOP void scatter(const struct gg_strips * s) {
    if (s->x.stride == 1) {
        scatter_with(1, *s);
    } else if (s->x.stride == 2) {
        scatter_with(2, *s);
    } else {
        scatter_with(s->x.stride, *s);
    }
}

enum { BLEND_VECS = 8 };

// Blends so many vectors from element at on, of which the last may be the row's last.
INLINE void blend_vectors(const enum gg_blend kind, const int vectors, float * y, const struct gg_taps taps, const float * weights,
                          int64_t at) {
    const vec start = splat(kind == GG_MAXIMUM ? -FLT_MAX : 0);
    vec       result[BLEND_VECS];
    UNROLLED for (int v = 0; v < vectors; v++) {
        result[v] = start;
    }
    for (int64_t t = 0; t < taps.count; t++) {
        const float * row = taps.data + taps.offsets[t] + at;
        UNROLLED for (int v = 0; v < vectors; v++) {
            const vec x = load(row + v * LANES);
            result[v]   = kind == GG_WEIGHTED_SUM ? mul_add(x, splat(weights[t]), result[v])
                          : kind == GG_AVERAGE    ? result[v] + x
                                                  : choose(equal(x, start), result[v], max(result[v], x));
        }
    }
    UNROLLED for (int v = 0; v < vectors; v++) {
        const struct lanes here = { at + v * LANES, v < vectors - 1 ? LANES : gg_min(LANES, taps.n - at - v * LANES) };
        put(here, y, kind == GG_AVERAGE ? result[v] / (float) taps.count : result[v]);
    }
}

INLINE void blend_as(const enum gg_blend kind, float * y, const struct gg_taps taps, const float * weights) {
    int64_t at = 0;
    UNROLLED for (int vectors = BLEND_VECS; vectors > 0; vectors /= 2) {
        for (; at + (vectors - 1) * LANES < taps.n; at += vectors * LANES) {
            blend_vectors(kind, vectors, y, taps, weights, at);
        }
    }
}

LOOP void blend(enum gg_blend kind, float * y, const struct gg_taps * taps, const float * weights) {
    switch (kind) {
    case GG_WEIGHTED_SUM: blend_as(GG_WEIGHTED_SUM, y, *taps, weights); break;
    case GG_AVERAGE:      blend_as(GG_AVERAGE, y, *taps, weights);      break;
    case GG_MAXIMUM:      blend_as(GG_MAXIMUM, y, *taps, weights);      break;
    }
}
