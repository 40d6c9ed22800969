#include "walk.h"

void gg_walk_singly(struct gg_walk * w) {
    for (int d = GGML_MAX_DIMS - 1; d > 0; d--) {
        w->ne[d] = w->ne[d - 1];
        for (int i = 0; i < GG_WALK_ARRAYS; i++) {
            w->arrays[i].step[d] = w->arrays[i].step[d - 1];
        }
    }
    w->ne[0] = 1;
}

static void swap(int64_t values[GGML_MAX_DIMS], int dim) {
    const int64_t first = values[0];
    values[0]           = values[dim];
    values[dim]         = first;
}

void gg_walk_along(struct gg_walk * w, int dim) {
    swap(w->ne, dim);
    for (int i = 0; i < GG_WALK_ARRAYS; i++) {
        swap(w->arrays[i].step, dim);
    }
}

// Brings each index within its dimension, by adding to the next.
static inline void carry(const struct gg_walk * w, int64_t at[GGML_MAX_DIMS]) {
    for (int d = 0; d < GGML_MAX_DIMS - 1; d++) {
        if (at[d] == w->ne[d]) {
            at[d + 1]++;
            at[d] = 0;
        } else if (at[d] > w->ne[d]) {
            at[d + 1] += at[d] / w->ne[d];
            at[d] %= w->ne[d];
        }
    }
}

// Returns the address of an element of a span that begins with number first.
static inline char * element(const struct gg_array * a, const int64_t at[GGML_MAX_DIMS], int64_t first) {
    const int64_t offset = at[0] * a->step[0] + at[1] * a->step[1] + at[2] * a->step[2] + at[3] * a->step[3];
    return a->data + (a->is_buffer ? offset - first * (int64_t) sizeof(float) : offset);
}

struct gg_run gg_run_at(const struct gg_walk * w, int array, int64_t first) {
    int64_t at[GGML_MAX_DIMS] = { first };
    carry(w, at);
    return (struct gg_run){ element(&w->arrays[array], at, first), w->ne[0] - at[0] };
}

void gg_walk_span(const struct gg_walk * w, gg_map_loop loop, struct gg_span span) {
    const struct gg_array *ys = &w->arrays[GG_WALK_RESULT], *as = &w->arrays[GG_WALK_A], *bs = &w->arrays[GG_WALK_B];

    int64_t at[GGML_MAX_DIMS] = { span.begin };
    for (int64_t left = gg_length(span); left > 0;) {
        carry(w, at);
        char *y = element(ys, at, span.begin), *a = element(as, at, span.begin), *b = element(bs, at, span.begin);
        if (at[0] > 0 || left <= w->ne[0]) {
            const int64_t n = gg_min(left, w->ne[0] - at[0]);
            loop(y, a, (const float *) b, n);
            left -= n;
            at[0] += n;
            continue;
        }
        for (; left >= w->ne[0] && at[1] < w->ne[1]; left -= w->ne[0], at[1]++) {
            loop(y, a, (const float *) b, w->ne[0]);
            y += ys->step[1];
            a += as->step[1];
            b += bs->step[1];
        }
    }
}

void gg_walk_map(const struct gg_team * team, const struct gg_walk * w, enum gg_map map) {
    gg_walk_span(w, team->loops->maps[map], gg_share(team, w->ne[0] * w->ne[1] * w->ne[2] * w->ne[3], GG_ELEMENT_GRAIN));
}
