#include "widen.h"

#include "loops.h"

bool gg_can_widen(const struct ggml_tensor * t) {
    return (t->type == GGML_TYPE_F32 || t->type == GGML_TYPE_F16) && t->nb[0] == ggml_type_size(t->type);
}

static void widen_run(const struct gg_team * team, float * to, const void * from, bool is_f16, bool round_to_f16, int64_t n) {
    const gg_map_loop * maps = team->loops->maps;
    if (is_f16 || !round_to_f16) {
        maps[is_f16 ? GG_MAP_FROM_F16 : GG_MAP_COPY](to, from, NULL, n);
        return;
    }
    enum { CHUNK = 1024 };
    ggml_fp16_t halves[CHUNK];
    for (int64_t i = 0; i < n; i += CHUNK) {
        maps[GG_MAP_TO_F16](halves, (const float *) from + i, NULL, gg_min(CHUNK, n - i));
        maps[GG_MAP_FROM_F16](to + i, halves, NULL, gg_min(CHUNK, n - i));
    }
}

float * gg_widen(const struct gg_team * team, const struct ggml_tensor * t, bool round_to_f16, struct gg_scratch * shared) {
    if (gg_is_packed_f32(t) && !round_to_f16) {
        return t->data;
    }
    float * copy = gg_take_floats(shared, gg_elements(t));
    if (team == NULL) {
        return copy;
    }
    const int64_t        run   = ggml_is_contiguous(t) ? gg_elements(t) : t->ne[0];
    const struct gg_span share = gg_share(team, gg_elements(t), GG_LINE_FLOATS);
    for (int64_t i = share.begin, n; i < share.end; i += n) {
        n = gg_min(share.end - i, run - i % run);
        widen_run(team, copy + i, (char *) gg_row_number(t, i / run) + i % run * t->nb[0], t->type == GGML_TYPE_F16, round_to_f16, n);
    }
    gg_barrier(team);
    return copy;
}
