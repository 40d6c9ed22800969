// MUL_MAT with F16, BF16 or quantized weights: the team prepares the activations once, then shares out blocks of the result.
#include "weights.h"

#include "planners.h"

enum {
    JOBS_PER_THREAD = 4,
    MIN_JOB_WORK = 1 << 16, // multiply-adds
    ROW_GRAIN = 32,         // a whole panel at every level
    MIN_MATMUL_COLUMNS = 4,
    MAX_DOT_COLUMNS = 48,
    MAX_LLAMAFILE_COLUMNS = 128, // beyond this, packing the weights wins
    // From this many columns on, decoding a format without loops of its own beats ggml's kernels.
    MIN_PANEL_COLUMNS = 4,
    MIN_PANEL_COLUMNS_NATIVE = 96,
    FLOATS_PER_LINE = GG_CACHE_LINE / sizeof(float),
};

const struct gg_weight_loops * gg_weight_loops(enum ggml_type type, enum gg_level level) {
#if defined(__x86_64__)
    const struct gg_weight_loops * loops = (level == GG_AVX512 ? gg_weights_avx512 : gg_weights_avx2) + type;
    if (level != GG_PORTABLE && loops->matvec != NULL) {
        return loops;
    }
#endif
    return NULL;
}

// The columns of the result, counted through all its matrices, that meet one matrix of weights in a row.
static int64_t columns_per_matrix(const struct ggml_tensor * node) {
    const struct ggml_tensor * a = node->src[0];
    return a->ne[2] * a->ne[3] == 1 ? ggml_nrows(node) : node->ne[1] * (node->ne[2] / a->ne[2]);
}

// Where the prepared activations lie in the shared scratch.
struct layout {
    int64_t y_stride;
    size_t column_bytes, total_bytes;
};

static struct layout layout_of(const struct ggml_tensor * node) {
    const int64_t k = node->src[0]->ne[0], columns = ggml_nrows(node);
    if (ggml_is_quantized(node->src[0]->type)) {
        const int64_t strips = gg_ceil_div(k, GG_STRIP) * columns + GG_COLUMN_SLACK;
        return (struct layout){ columns, sizeof(struct gg_strip), strips * sizeof(struct gg_strip) };
    }
    const int64_t padded = gg_round_up(k, FLOATS_PER_LINE);
    return (struct layout){ padded, padded * sizeof(float), columns * padded * sizeof(float) };
}

static void prepare_activations(const struct gg_team * team, const struct ggml_tensor * node,
                                const struct gg_weight_loops * loops, struct layout layout) {
    const struct ggml_tensor * b = node->src[1];
    const struct gg_span mine = gg_share(team, ggml_nrows(b), 1);
    for (int64_t c = mine.begin; c < mine.end; c++) {
        const void * x = gg_row(b, c % b->ne[1], c / b->ne[1] % b->ne[2], c / b->ne[1] / b->ne[2]);
        void * y = (char *) team->shared + c * layout.column_bytes;
        if (b->type != GGML_TYPE_F32) {
            loops->to_float(x, y, b->ne[0]);
            x = y;
        }
        loops->prepare(x, b->ne[0], y, layout.y_stride);
    }
    gg_barrier(team);
}

static void product_by_loops(const struct gg_team * team, const struct ggml_tensor * node) {
    const struct ggml_tensor * a = node->src[0];
    const struct gg_weight_loops * loops = gg_weight_loops(a->type, team->level);
    const struct layout layout = layout_of(node);
    prepare_activations(team, node, loops, layout);

    const int64_t k = a->ne[0], m = a->ne[1], n = columns_per_matrix(node), matrices = ggml_nrows(node) / n;
    const int64_t column_parts = gg_ceil_div(n, GG_MAX_COLUMNS), blocks = matrices * column_parts;
    const int64_t wanted = team->nth == 1 ? 1 : gg_ceil_div(team->nth * JOBS_PER_THREAD, blocks);
    const int64_t row_parts = gg_min(gg_min(wanted, gg_ceil_div(m, ROW_GRAIN)), gg_ceil_div(m * n, gg_ceil_div(MIN_JOB_WORK, k)));
    const bool by_panels = loops->matmul != NULL && n >= MIN_MATMUL_COLUMNS;

    for (int64_t job; (job = gg_claim(team)) < blocks * row_parts;) {
        const struct gg_span rows = gg_part(m, ROW_GRAIN, job % row_parts, row_parts);
        const struct gg_span columns = gg_part(n, GG_COLUMN_GRAIN, job / row_parts % column_parts, column_parts);
        const int64_t matrix = job / row_parts / column_parts, column = matrix * n + columns.begin;
        const struct gg_weight_job part = {
            .weights = gg_row(a, rows.begin, matrix % a->ne[2], matrix / a->ne[2] / (node->ne[3] / a->ne[3])),
            .row_bytes = a->nb[1],
            .k = k,
            .rows = rows.end - rows.begin,
            .columns = columns.end - columns.begin,
            .y = (char *) team->shared + column * layout.column_bytes,
            .y_stride = layout.y_stride,
            .out = (float *) node->data + column * m + rows.begin,
            .out_stride = m,
        };
        (by_panels ? loops->matmul : loops->matvec)(&part);
    }
}

// The F32 path, on activations that are rounded to the 16 bits of the weights.
static void product_of_halves(const struct gg_team * team, const struct ggml_tensor * node) {
    const struct gg_weight_loops * loops = gg_weight_loops(node->src[0]->type, team->level);
    const struct layout layout = layout_of(node);
    prepare_activations(team, node, loops, layout);

    struct ggml_tensor product = *node, b = *node->src[1];
    b.type = GGML_TYPE_F32;
    b.data = team->shared;
    b.nb[0] = sizeof(float);
    b.nb[1] = layout.column_bytes;
    b.nb[2] = b.nb[1] * b.ne[1];
    b.nb[3] = b.nb[2] * b.ne[2];
    product.src[1] = &b;
    gg_product(team, &product, loops->to_float);
}

static void product_of_decoded(const struct gg_team * team, const struct ggml_tensor * node) {
    gg_product(team, node, ggml_get_type_traits(node->src[0]->type)->to_float);
}

// Where a ggml that was compiled for this processor measures faster than the loops here.
static bool ggml_is_faster(const struct ggml_tensor * node, enum gg_level level) {
    const struct ggml_tensor * a = node->src[0];
    if (ggml_is_quantized(a->type)) {
        return a->ne[0] < GG_STRIP && columns_per_matrix(node) < MIN_MATMUL_COLUMNS && gg_ggml_has_avx2();
    }
    if (a->ne[0] < GG_STRIP) {
        return false;
    }
    // It may multiply more elements in one instruction, and it may have tiles for several columns of this shape.
    const bool wider = (a->type == GGML_TYPE_BF16 && gg_ggml_has_bf16()) || (level < GG_AVX512 && gg_ggml_has_avx512());
    const bool tiled = gg_ggml_has_llamafile() && a->ne[0] % 32 == 0 && a->ne[1] % 4 == 0 && node->ne[1] > 1;
    return tiled ? wider || (node->ne[1] > MIN_MATMUL_COLUMNS && node->ne[1] <= MAX_LLAMAFILE_COLUMNS) : wider && node->ne[1] == 1;
}

struct gg_plan gg_plan_weights(const struct ggml_tensor * node, enum gg_level level) {
    const struct ggml_tensor *a = node->src[0], *b = node->src[1];
    const bool quantized = ggml_is_quantized(a->type);
    if (level == GG_PORTABLE || !ggml_is_contiguous(node) || a->nb[0] != ggml_type_size(a->type) ||
        b->nb[0] != ggml_type_size(b->type) || (b->type != GGML_TYPE_F32 && (quantized || b->type != a->type))) {
        return (struct gg_plan){ 0 };
    }
    if (gg_weight_loops(a->type, level) == NULL) {
        const bool pays = node->ne[1] >= (gg_ggml_has_avx2() ? MIN_PANEL_COLUMNS_NATIVE : MIN_PANEL_COLUMNS);
        const bool decodes = quantized && ggml_get_type_traits(a->type)->to_float != NULL;
        return pays && decodes ? (struct gg_plan){ product_of_decoded, 0, GG_PRODUCT_OWN_BYTES, true } : (struct gg_plan){ 0 };
    }
    if (ggml_is_faster(node, level)) {
        return (struct gg_plan){ 0 };
    }
    // Dot products end in a sum across lanes, which only long rows repay.
    if (!quantized && node->ne[1] > gg_min(MAX_DOT_COLUMNS, 4 + a->ne[0] / 32)) {
        return (struct gg_plan){ product_of_halves, layout_of(node).total_bytes, GG_PRODUCT_OWN_BYTES, true };
    }
    return (struct gg_plan){ product_by_loops, layout_of(node).total_bytes, 0 };
}
