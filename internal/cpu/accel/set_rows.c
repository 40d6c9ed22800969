// SET_ROWS into an F16 tensor, as a KV cache is filled.
#include "loops.h"
#include "planners.h"

// Each row of the result belongs to one thread, so of two equal indices the later always wins.
static void set_rows_f16(const struct gg_team * team, const struct ggml_tensor * node) {
    const struct ggml_tensor *rows = node->src[0], *indices = node->src[1];

    for (int64_t matrix = 0; matrix < rows->ne[2] * rows->ne[3]; matrix++) {
        const int64_t i2 = matrix % rows->ne[2], i3 = matrix / rows->ne[2];
        const char * index = gg_row(indices, i2 % indices->ne[1], i3 % indices->ne[2], 0);
        for (int64_t i = 0; i < rows->ne[1]; i++, index += indices->nb[0]) {
            const int32_t to = *(const int32_t *) index;
            if (to >= 0 && to < node->ne[1] && (to / 16 + matrix) % team->nth == team->ith) {
                team->loops->maps[GG_MAP_TO_F16](gg_row(node, to, i2, i3), gg_row(rows, i, i2, i3), NULL, rows->ne[0]);
            }
        }
    }
}

struct gg_plan gg_plan_set_rows(const struct ggml_tensor * node) {
    const bool fits = node->type == GGML_TYPE_F16 && node->src[0]->type == GGML_TYPE_F32 && node->src[1]->type == GGML_TYPE_I32 &&
                      node->nb[0] == sizeof(ggml_fp16_t) && node->src[0]->nb[0] == sizeof(float);
    return (struct gg_plan){ .kernel = fits && !gg_ggml_has_avx2() ? set_rows_f16 : NULL };
}
