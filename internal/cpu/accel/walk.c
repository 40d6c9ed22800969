#include "walk.h"

struct gg_array gg_array_of(const struct ggml_tensor * t) {
    struct gg_array array = { .data = t->data };
    for (int d = 0; d < GGML_MAX_DIMS; d++) {
        array.step[d] = t->ne[d] == 1 ? 0 : t->nb[d];
    }
    return array;
}

static struct gg_array packed(void * data, int64_t element_size, const int64_t ne[GGML_MAX_DIMS]) {
    struct gg_array array = { .data = data, .step = { element_size } };
    for (int d = 1; d < GGML_MAX_DIMS; d++) {
        array.step[d] = array.step[d - 1] * ne[d - 1];
    }
    return array;
}

struct gg_array gg_reshaped(const struct ggml_tensor * t, const int64_t ne[GGML_MAX_DIMS]) {
    return packed(t->data, ggml_type_size(t->type), ne);
}

struct gg_array gg_register_array(gg_register * r, const int64_t ne[GGML_MAX_DIMS]) {
    struct gg_array array = packed(r->values, sizeof(float), ne);
    array.is_register     = true;
    return array;
}

struct gg_walk gg_walk_of(const int64_t ne[GGML_MAX_DIMS], struct gg_array result, struct gg_array a, struct gg_array b) {
    struct gg_walk w = { { 1, 1, 1, 1 }, { result, a, b } };

    int dims = 0;
    for (int d = 0; d < GGML_MAX_DIMS; d++) {
        if (ne[d] == 1) {
            continue;
        }
        bool continues = dims > 0;
        for (int i = 0; continues && i < GG_WALK_ARRAYS; i++) {
            continues = w.arrays[i].step[d] == w.arrays[i].step[dims - 1] * w.ne[dims - 1];
        }
        if (continues) {
            w.ne[dims - 1] *= ne[d];
            continue;
        }
        for (int i = 0; i < GG_WALK_ARRAYS; i++) {
            w.arrays[i].step[dims] = w.arrays[i].step[d];
        }
        w.ne[dims++] = ne[d];
    }
    return w;
}

void gg_walk_singly(struct gg_walk * w) {
    for (int d = GGML_MAX_DIMS - 1; d > 0; d--) {
        w->ne[d] = w->ne[d - 1];
        for (int i = 0; i < GG_WALK_ARRAYS; i++) {
            w->arrays[i].step[d] = w->arrays[i].step[d - 1];
        }
    }
    w->ne[0] = 1;
}

// Returns the address of an element, in a run of elements that begins with number first.
static inline char * element(const struct gg_array * a, const int64_t at[GGML_MAX_DIMS], int64_t first) {
    const int64_t offset = at[0] * a->step[0] + at[1] * a->step[1] + at[2] * a->step[2] + at[3] * a->step[3];
    return a->data + (a->is_register ? offset - first * (int64_t) sizeof(float) : offset);
}

static inline void walk_span(const struct gg_walk * w, gg_map_loop loop, struct gg_span span) {
    const struct gg_array *ys = &w->arrays[GG_WALK_RESULT], *as = &w->arrays[GG_WALK_A], *bs = &w->arrays[GG_WALK_B];

    int64_t at[GGML_MAX_DIMS] = { span.begin };
    for (int64_t left = gg_length(span); left > 0;) {
        for (int d = 0; d < GGML_MAX_DIMS - 1; d++) {
            if (at[d] >= w->ne[d]) {
                at[d + 1] += at[d] / w->ne[d];
                at[d] %= w->ne[d];
            }
        }
        char *y = element(ys, at, span.begin), *a = element(as, at, span.begin), *b = element(bs, at, span.begin);
        if (at[0] > 0 || left <= w->ne[0]) {
            const int64_t n = gg_min(left, w->ne[0] - at[0]);
            loop(y, a, (const float *) b, n);
            left -= n;
            at[0] = 0;
            at[1]++;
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
    walk_span(w, team->loops->maps[map], gg_share(team, w->ne[0] * w->ne[1] * w->ne[2] * w->ne[3], GG_ELEMENT_GRAIN));
}

void gg_walk_stages(const struct gg_stage * stages, int n, struct gg_span elements) {
    for (int64_t begin = elements.begin; begin < elements.end; begin += GG_BLOCK_FLOATS) {
        const struct gg_span block = { begin, gg_min(begin + GG_BLOCK_FLOATS, elements.end) };
        for (int s = 0; s < n; s++) {
            walk_span(&stages[s].walk, stages[s].loop, block);
        }
    }
}
