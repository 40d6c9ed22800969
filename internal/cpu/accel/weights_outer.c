// OUT_PROD with quantized weights, which is the gradient of a product's activations: the F32 product of decoded blocks.
#include "loops.h"
#include "planners.h"
#include "weights.h"

enum {
    BLOCK_LENGTH = GG_STRIP, // of the rows that are decoded together, and so of a job's part of a row of the result
    BLOCK_STEP   = BLOCK_LENGTH + GG_LINE_FLOATS,
    BLOCK_DEPTH  = 128,
    JOB_COLUMNS  = 32 * GG_COLUMN_GRAIN,
};

static void outer_product(const struct gg_team * team, const struct ggml_tensor * node) {
    const struct ggml_tensor *a = node->src[0], *b = node->src[1];
    const gg_decoder          decode = gg_decoder_of(a->type, team->level);
    float *                   block  = (float *) ((char *) team->own + GG_PRODUCT_OWN_BYTES);

    const int64_t row_parts = gg_ceil_div(node->ne[0], BLOCK_LENGTH), column_parts = gg_ceil_div(node->ne[1], JOB_COLUMNS);
    for (int64_t job; gg_claim(team, row_parts * column_parts * node->ne[2] * node->ne[3], &job);) {
        const int64_t        matrix = job / row_parts / column_parts, i2 = matrix % node->ne[2], i3 = matrix / node->ne[2];
        const int64_t        top     = job % row_parts * BLOCK_LENGTH;
        const struct gg_span columns = gg_part(node->ne[1], GG_COLUMN_GRAIN, job / row_parts % column_parts, column_parts);
        const char * weights = (char *) gg_row(a, 0, i2 / (node->ne[2] / a->ne[2]), i3 / (node->ne[3] / a->ne[3])) + ggml_row_size(a->type, top);

        struct gg_gemm g = {
            .m           = gg_min(BLOCK_LENGTH, node->ne[0] - top),
            .n           = gg_length(columns),
            .a           = { (const char *) block, sizeof(float), BLOCK_STEP * sizeof(float) },
            .b           = { NULL, b->nb[0], b->nb[1] },
            .c           = (float *) gg_row(node, columns.begin, i2, i3) + top,
            .ldc         = node->ne[0],
            .a_is_packed = true,
        };
        for (int64_t p = 0; p < a->ne[1]; p += BLOCK_DEPTH, g.accumulate = true) {
            g.k      = gg_min(BLOCK_DEPTH, a->ne[1] - p);
            g.b.data = (char *) gg_row(b, p, i2, i3) + columns.begin * b->nb[0];
            for (int64_t i = 0; i < g.k; i++) {
                decode(weights + (p + i) * a->nb[1], block + i * BLOCK_STEP, g.m);
            }
            gg_multiply(team, &g);
        }
    }
}

struct gg_plan gg_plan_outer_weights(const struct ggml_tensor * node, enum gg_level level) {
    const struct ggml_tensor * a = node->src[0];
    if (level == GG_PORTABLE || gg_decoder_of(a->type, level) == NULL || a->nb[0] != ggml_type_size(a->type) ||
        node->src[1]->type != GGML_TYPE_F32 || !ggml_is_contiguous(node)) {
        return (struct gg_plan){ 0 };
    }
    return (struct gg_plan){ .kernel = outer_product, .own_bytes = GG_PRODUCT_OWN_BYTES + BLOCK_DEPTH * BLOCK_STEP * sizeof(float) };
}
