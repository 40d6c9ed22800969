#include "walk.h"

struct gg_array gg_array_of(const struct ggml_tensor * t) {
    struct gg_array array = { .data = t->data };
    for (int d = 0; d < GGML_MAX_DIMS; d++) {
        array.step[d] = t->ne[d] == 1 ? 0 : t->nb[d];
    }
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

static inline void * element(const struct gg_array * a, const int64_t at[GGML_MAX_DIMS]) {
    return a->data + at[0] * a->step[0] + at[1] * a->step[1] + at[2] * a->step[2] + at[3] * a->step[3];
}

void gg_walk_map(const struct gg_team * team, const struct gg_walk * w, enum gg_map map) {
    const gg_map_loop    loop  = team->loops->maps[map];
    const struct gg_span share = gg_share(team, w->ne[0] * w->ne[1] * w->ne[2] * w->ne[3], GG_ELEMENT_GRAIN);

    int64_t at[GGML_MAX_DIMS];
    for (int64_t d = 0, rest = share.begin; d < GGML_MAX_DIMS; rest /= w->ne[d++]) {
        at[d] = rest % w->ne[d];
    }
    for (int64_t left = gg_length(share); left > 0;) {
        const int64_t n = gg_min(left, w->ne[0] - at[0]);
        loop(element(&w->arrays[GG_WALK_RESULT], at), element(&w->arrays[GG_WALK_A], at), element(&w->arrays[GG_WALK_B], at), n);
        left -= n;
        at[0] = 0;
        for (int d = 1; d < GGML_MAX_DIMS && ++at[d] == w->ne[d]; d++) {
            at[d] = 0;
        }
    }
}
