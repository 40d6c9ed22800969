// MUL_MAT with F16, BF16 or quantized weights, and MUL_MAT_ID with any: the team prepares the activations once, then
// shares out blocks of the result.
#include "weights.h"

#include "planners.h"

enum {
    JOBS_PER_THREAD    = 4,
    MIN_JOB_WORK       = 1 << 16,   // multiply-adds
    ROW_GRAIN          = 32,        // a whole panel at every level
    MAX_DOT_COLUMNS    = 128,       // beyond this, packing 16-bit weights wins
    MAX_DOT_LENGTH     = 1 << 15,   // the F32 path sums longer rows more exactly
    CACHED_ACTIVATIONS = 256 << 10, // bytes that stay near while the rows go past
    FEW_TOKENS         = 8,
    STAGED_ROWS        = 8 * ROW_GRAIN,
    // From this many columns on, decoding a format without loops of its own beats ggml's kernels.
    MIN_DECODED_COLUMNS        = 4,
    MIN_DECODED_COLUMNS_NATIVE = 96,
};

// The activations of a product, as they lie prepared in the shared scratch.
struct activations {
    const struct gg_weight_loops * loops;
    int64_t                        y_stride;
    size_t                         column_bytes, total_bytes;
    int64_t                        job_columns; // at most
};

static int64_t columns_of(const struct ggml_tensor * t) { return t->ne[1] * t->ne[2] * t->ne[3]; }

static struct activations activations_for(const struct ggml_tensor * node, const struct gg_weight_loops * loops, size_t element_bytes) {
    const int64_t k = node->src[0]->ne[0], columns = columns_of(node);
    if (loops->matmul != NULL) {
        const int64_t strips = gg_ceil_div(k, GG_STRIP) * columns + GG_COLUMN_SLACK;
        return (struct activations){ loops, columns, sizeof(struct gg_strip), strips * sizeof(struct gg_strip), GG_MAX_COLUMNS };
    }
    // An odd number of lines keeps the columns out of each other's cache sets.
    const size_t  bytes  = (gg_ceil_div(k * element_bytes, GG_CACHE_LINE) | 1) * GG_CACHE_LINE;
    const int64_t cached = gg_round_up(1 + CACHED_ACTIVATIONS / bytes, GG_COLUMN_GRAIN);
    return (struct activations){ loops, bytes / sizeof(float), bytes, columns * bytes, gg_min(cached, GG_MAX_COLUMNS) };
}

static bool multiplies_pairs(const struct ggml_tensor * node, enum gg_level level) {
    return node->src[0]->type == GGML_TYPE_BF16 && level == GG_AVX512 && gg_has_bf16_products;
}

static struct activations activations_of(const struct ggml_tensor * node, enum gg_level level) {
#if defined(__x86_64__)
    if (multiplies_pairs(node, level)) {
        return activations_for(node, &gg_bf16_pair_loops, sizeof(ggml_bf16_t));
    }
#endif
    return activations_for(node, gg_weight_loops(node->src[0]->type, level), sizeof(float));
}

static const void * column_at(const struct ggml_tensor * b, int64_t c) {
    return c < b->ne[1] ? gg_row(b, c, 0, 0) : gg_row(b, c % b->ne[1], c / b->ne[1] % b->ne[2], c / b->ne[1] / b->ne[2]);
}

static void prepare_column(const struct gg_team * team, const struct activations * y, int64_t column, const struct ggml_tensor * b, const void * x) {
    y->loops->prepare(x, b->type, b->ne[0], (char *) team->shared + column * y->column_bytes, y->y_stride);
}

static void prepare_all(const struct gg_team * team, const struct activations * y, const struct ggml_tensor * b) {
    const struct gg_span mine = gg_share(team, columns_of(b), 1);
    for (int64_t c = mine.begin; c < mine.end; c++) {
        prepare_column(team, y, c, b, column_at(b, c));
    }
    gg_barrier(team);
}

// Multiplies some rows of a matrix of a with some prepared columns.
static void multiply(const struct gg_team * team, const struct activations * y, const struct ggml_tensor * a, const char * matrix,
                     struct gg_span rows, struct gg_span columns, float * out, int64_t out_stride) {
    const struct gg_weight_job job = {
        .weights    = matrix + rows.begin * a->nb[1],
        .row_bytes  = a->nb[1],
        .k          = a->ne[0],
        .rows       = gg_length(rows),
        .columns    = gg_length(columns),
        .y          = (char *) team->shared + columns.begin * y->column_bytes,
        .y_stride   = y->y_stride,
        .out        = out,
        .out_stride = out_stride,
    };
    (y->loops->matmul != NULL && job.columns >= y->loops->matmul_columns ? y->loops->matmul : y->loops->matvec)(&job);
}

// Into how many parts to cut the rows of a, when the columns already make so many blocks.
static int64_t row_parts_for(const struct gg_team * team, const struct ggml_tensor * a, int64_t columns, int64_t blocks) {
    if (team->nth == 1) {
        return 1;
    }
    const int64_t worthwhile = gg_ceil_div(a->ne[1] * gg_ceil_div(columns, blocks), gg_ceil_div(MIN_JOB_WORK, a->ne[0]));
    return gg_min(gg_min(gg_ceil_div(team->nth * JOBS_PER_THREAD, blocks), gg_ceil_div(a->ne[1], ROW_GRAIN)), worthwhile);
}

static void product_by_loops(const struct gg_team * team, const struct ggml_tensor * node) {
    const struct ggml_tensor * a = node->src[0];
    const struct activations   y = activations_of(node, team->level);
    prepare_all(team, &y, node->src[1]);

    // n columns in a row, counted through all the matrices of the result, meet one matrix of weights.
    const int64_t m = a->ne[1], all_columns = columns_of(node);
    const int64_t n = a->ne[2] * a->ne[3] == 1 ? all_columns : node->ne[1] * (node->ne[2] / a->ne[2]);
    if (team->nth == 1 && all_columns == n && n <= y.job_columns) { // a small product cannot afford the divisions
        multiply(team, &y, a, a->data, (struct gg_span){ 0, m }, (struct gg_span){ 0, n }, node->data, m);
        gg_finish(team, node, 0, m, n, m);
        return;
    }
    const int64_t column_parts = gg_ceil_div(n, y.job_columns), blocks = all_columns / n * column_parts;
    const int64_t row_parts = row_parts_for(team, a, all_columns, blocks);

    for (int64_t job; gg_claim(team, blocks * row_parts, &job);) {
        const int64_t        matrix = job / row_parts / column_parts;
        const struct gg_span rows = gg_part(m, ROW_GRAIN, job % row_parts, row_parts);
        const struct gg_span part = gg_part(n, GG_COLUMN_GRAIN, job / row_parts % column_parts, column_parts);
        const struct gg_span columns = { matrix * n + part.begin, matrix * n + part.end };
        const int64_t        corner  = columns.begin * m + rows.begin;
        multiply(team, &y, a, gg_row(a, 0, matrix % a->ne[2], matrix / a->ne[2] / (node->ne[3] / a->ne[3])), rows, columns,
                 (float *) node->data + corner, m);
        gg_finish(team, node, corner, gg_length(rows), gg_length(columns), m);
    }
}

// The F32 path, on activations that are rounded to the 16 bits of the weights.
static void product_of_halves(const struct gg_team * team, const struct ggml_tensor * node) {
    const struct activations y = activations_for(node, gg_weight_loops(node->src[0]->type, team->level), sizeof(float));
    prepare_all(team, &y, node->src[1]);

    struct ggml_tensor product = *node, b = *node->src[1];
    b.type         = GGML_TYPE_F32;
    b.data         = team->shared;
    b.nb[0]        = sizeof(float);
    b.nb[1]        = y.column_bytes;
    b.nb[2]        = b.nb[1] * b.ne[1];
    b.nb[3]        = b.nb[2] * b.ne[2];
    product.src[1] = &b;
    gg_product(team, &product, y.loops->to_float);
}

static void product_of_decoded(const struct gg_team * team, const struct ggml_tensor * node) {
    gg_product(team, node, gg_decoder_of(node->src[0]->type, team->level));
}

static bool has_usable_operands(const struct ggml_tensor * node) {
    const struct ggml_tensor *a = node->src[0], *b = node->src[1];
    return ggml_is_contiguous(node) && a->nb[0] == ggml_type_size(a->type) && b->nb[0] == ggml_type_size(b->type) &&
           (b->type == GGML_TYPE_F32 || (b->type == a->type && (b->type == GGML_TYPE_Q8_0 || !ggml_is_quantized(b->type))));
}

// Dot products end in a sum across lanes, which only long rows repay.
static bool suits_dots(const struct ggml_tensor * node, enum gg_level level) {
    const int64_t k = node->src[0]->ne[0], n = node->ne[1];
    return k <= MAX_DOT_LENGTH && (multiplies_pairs(node, level) && k >= GG_STRIP ? true : n <= gg_min(MAX_DOT_COLUMNS, 4 + k / 16));
}

struct gg_plan gg_plan_weights(const struct ggml_tensor * node, enum gg_level level) {
    const enum ggml_type           type  = node->src[0]->type;
    const struct gg_weight_loops * loops = gg_weight_loops(type, level);
    if (level == GG_PORTABLE || !has_usable_operands(node)) {
        return (struct gg_plan){ 0 };
    }
    if (loops == NULL) {
        const bool pays    = node->ne[1] >= (gg_ggml_has_avx2() ? MIN_DECODED_COLUMNS_NATIVE : MIN_DECODED_COLUMNS);
        const bool decodes = node->src[1]->type == GGML_TYPE_F32 && gg_decoder_of(type, level) != NULL;
        return pays && decodes ? (struct gg_plan){ product_of_decoded, 0, GG_PRODUCT_OWN_BYTES, true } : (struct gg_plan){ 0 };
    }
    if (loops->matmul == NULL && !suits_dots(node, level)) {
        return (struct gg_plan){ product_of_halves, activations_for(node, loops, sizeof(float)).total_bytes, GG_PRODUCT_OWN_BYTES, true };
    }
    return (struct gg_plan){ product_by_loops, activations_of(node, level).total_bytes, 0, true };
}

// The columns of a MUL_MAT_ID's result in the order of their experts. Each thread works this out in its own scratch.
struct routes {
    float *   staged; // a block of the result, before its columns go to their places
    int64_t * starts; // expert e has the columns from starts[e] up to starts[e + 1]
    int64_t * columns;
};

static size_t routes_bytes(const struct ggml_tensor * node) {
    return STAGED_ROWS * GG_MAX_COLUMNS * sizeof(float) + (node->src[0]->ne[2] + 2 + node->ne[1] * node->ne[2]) * sizeof(int64_t);
}

// The ids are in range: the binding checks them before a node runs.
static struct routes route(const struct gg_team * team, const struct ggml_tensor * node) {
    const int64_t   experts = node->src[0]->ne[2], count = node->ne[1] * node->ne[2];
    const int32_t * ids = node->src[2]->data;

    struct routes r = { .staged = team->own };
    r.starts        = (int64_t *) (r.staged + STAGED_ROWS * GG_MAX_COLUMNS);
    r.columns       = r.starts + experts + 2;
    memset(r.starts, 0, (experts + 2) * sizeof *r.starts);
    for (int64_t c = 0; c < count; c++) {
        r.starts[ids[c] + 2]++;
    }
    for (int64_t e = 0; e < experts; e++) {
        r.starts[e + 2] += r.starts[e + 1];
    }
    for (int64_t c = 0; c < count; c++) {
        r.columns[r.starts[ids[c] + 1]++] = c;
    }
    return r;
}

// When experts have few columns each, those go one by one, from activations in their own order, which several experts may share.
static bool goes_one_by_one(const struct ggml_tensor * node) {
    return node->ne[2] <= FEW_TOKENS && node->ne[1] * node->ne[2] <= 2 * node->src[0]->ne[2];
}

// The column of the activations that makes a column of the result.
static int64_t input_of(const struct ggml_tensor * node, int64_t column) {
    const int64_t used = node->ne[1], inputs = node->src[1]->ne[1];
    return column / used * inputs + column % used % inputs;
}

static void multiply_expert(const struct gg_team * team, const struct ggml_tensor * node, const struct activations * y,
                            const struct routes * r, int64_t expert, struct gg_span rows, struct gg_span columns) {
    const struct ggml_tensor * a      = node->src[0];
    const char *               matrix = gg_row(a, 0, expert, 0);
    float *                    result = node->data;
    if (goes_one_by_one(node)) {
        for (int64_t c = columns.begin; c < columns.end; c++) {
            const int64_t input = input_of(node, r->columns[c]);
            multiply(team, y, a, matrix, rows, (struct gg_span){ input, input + 1 }, result + r->columns[c] * a->ne[1] + rows.begin, 0);
        }
        return;
    }
    for (int64_t top = rows.begin; top < rows.end; top += STAGED_ROWS) {
        const struct gg_span some = { top, gg_min(top + STAGED_ROWS, rows.end) };
        multiply(team, y, a, matrix, some, columns, r->staged, gg_length(some));
        for (int64_t c = 0; c < gg_length(columns); c++) {
            memcpy(result + r->columns[columns.begin + c] * a->ne[1] + top, r->staged + c * gg_length(some), gg_length(some) * sizeof(float));
        }
    }
}

static int64_t column_parts_of(const struct routes * r, const struct activations * y, int64_t expert) {
    const int64_t n = r->starts[expert + 1] - r->starts[expert];
    return n <= y->job_columns ? n > 0 : gg_ceil_div(n, y->job_columns);
}

static void product_of_experts(const struct gg_team * team, const struct ggml_tensor * node) {
    const struct ggml_tensor *a = node->src[0], *b = node->src[1];
    const struct activations  y = activations_of(node, team->level);
    const struct routes       r = route(team, node);
    const int64_t             count = columns_of(node);

    if (goes_one_by_one(node)) {
        prepare_all(team, &y, b);
    } else {
        const struct gg_span mine = gg_share(team, count, 1);
        for (int64_t c = mine.begin; c < mine.end; c++) {
            prepare_column(team, &y, c, b, column_at(b, input_of(node, r.columns[c])));
        }
        gg_barrier(team);
    }

    // Jobs are numbered through the experts. The search for a job's expert goes on from the last, as they mostly come in order.
    const int64_t row_parts = row_parts_for(team, a, count, gg_min(count, a->ne[2]));
    int64_t       blocks    = 0;
    for (int64_t e = 0; e < a->ne[2]; e++) {
        blocks += column_parts_of(&r, &y, e);
    }
    for (int64_t job, e = 0, first_block = 0; gg_claim(team, blocks * row_parts, &job);) {
        const int64_t block = job / row_parts;
        if (block < first_block) {
            e = first_block = 0;
        }
        while (block >= first_block + column_parts_of(&r, &y, e)) {
            first_block += column_parts_of(&r, &y, e++);
        }
        const int64_t        start = r.starts[e];
        const struct gg_span part  = gg_part(r.starts[e + 1] - start, GG_COLUMN_GRAIN, block - first_block, column_parts_of(&r, &y, e));
        multiply_expert(team, node, &y, &r, e, gg_part(a->ne[1], ROW_GRAIN, job % row_parts, row_parts),
                        (struct gg_span){ start + part.begin, start + part.end });
    }
}

struct gg_plan gg_plan_experts(const struct ggml_tensor * node, enum gg_level level) {
    if (gg_weight_loops(node->src[0]->type, level) == NULL || !has_usable_operands(node) || !ggml_is_contiguous(node->src[2])) {
        return (struct gg_plan){ 0 };
    }
    return (struct gg_plan){ product_of_experts, activations_of(node, level).total_bytes, routes_bytes(node) };
}
