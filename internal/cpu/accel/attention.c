// FLASH_ATTN_EXT as two products around a softmax, over the keys that the mask lets a block of queries see.
#include <math.h>
#include <string.h>

#include "loops.h"
#include "planners.h"
#include "weights.h"

enum {
    MAX_BLOCK_QUERIES = 48,
    MIN_BLOCK_QUERIES = 8, // repays packing the keys
    DECODED_KEYS = 32,     // of a quantized cache, at a time
    SUMMED_KEYS = 512,     // they stay in the cache for all the heads, and short sums stay exact
    MAX_HEADS_TOGETHER = 8,
    MASKED = 0xfc00,       // minus infinity in F16
};

// A head of one sequence. For a single query, also the next heads if they share its keys, values and mask.
struct head {
    const struct gg_team * team;
    const struct ggml_tensor *node, *q, *k, *v, *mask;
    int64_t i2, i3, count;
};

static int64_t padded(int64_t floats) { return gg_round_up(floats, GG_CACHE_LINE / sizeof(float)); }

// Returns a row of the keys or values, which several heads may share.
static const char * shared_row(const struct head * h, const struct ggml_tensor * t, int64_t key) {
    return gg_row(t, key, h->i2 / (h->q->ne[2] / t->ne[2]), h->i3 / (h->q->ne[3] / t->ne[3]));
}

static const ggml_fp16_t * mask_row(const struct head * h, int64_t query, int64_t key) {
    return h->mask == NULL ? NULL
                           : (const ggml_fp16_t *) gg_row(h->mask, query, h->i2 % h->mask->ne[2], h->i3 % h->mask->ne[3]) + key;
}

static struct head head_after(const struct head * h, int64_t n) {
    struct head next = *h;
    next.i2 += n;
    next.count = 1;
    return next;
}

static float * result_row(const struct head * h, int64_t query) { return gg_row(h->node, h->i2, query, h->i3); }

// Returns the least range of keys that holds all those visible to the queries. If there is none, it ends before it begins.
static struct gg_span visible_keys(const struct head * h, struct gg_span queries) {
    const int64_t n = h->k->ne[1];
    if (h->mask == NULL) {
        return (struct gg_span){ 0, n };
    }
    struct gg_span keys = { n, 0 };
    for (int64_t query = queries.end - 1; query >= queries.begin; query--) { // a causal mask's last row is its widest
        const ggml_fp16_t * mask = mask_row(h, query, 0);
        int64_t begin = 0, end = n;
        while (begin < keys.begin && mask[begin] == MASKED) {
            begin++;
        }
        while (end > keys.end && mask[end - 1] == MASKED) {
            end--;
        }
        keys = (struct gg_span){ begin, end };
    }
    return keys;
}

// Needs a spare row as long as the scores.
static void to_shares(const struct head * h, float * scores, float * spare, int64_t query, struct gg_span keys) {
    const struct gg_loops * loops = h->team->loops;
    const int64_t n = gg_length(keys);
    const float cap = gg_float_param(h->node, 2);
    float scale = gg_float_param(h->node, 0);
    if (cap != 0) {
        loops->maps[GG_MAP_MUL_SCALAR](scores, scores, &(float){ scale / cap }, n);
        loops->maps[GG_MAP_TANH](scores, scores, NULL, n);
        scale = cap;
    }
    struct gg_softmax_mask mask = { mask_row(h, query, keys.begin), true };
    const float slope = gg_mask_slope(h->node, h->i2);
    if (mask.data != NULL && slope != 1) {
        loops->maps[GG_MAP_FROM_F16](spare, mask.data, NULL, n);
        loops->maps[GG_MAP_MUL_SCALAR](spare, spare, &slope, n);
        mask = (struct gg_softmax_mask){ spare, false };
    }
    loops->soft_max(scores, scores, mask, scale, n);
}

// Decodes n rows of t, from `first` on, to rows that are step elements apart.
static void decode_rows(const struct head * h, const struct ggml_tensor * t, const char * first, int64_t n, float * to, int64_t step) {
    const gg_decoder decode = gg_decoder_of(t->type, h->team->level);
    if (step == t->ne[0] && t->nb[1] == ggml_row_size(t->type, step)) {
        decode(first, to, n * step);
        return;
    }
    for (int64_t i = 0; i < n; i++) {
        decode(first + i * t->nb[1], to + i * step, t->ne[0]);
    }
}

// The loops that read the keys or values. Quantized ones are decoded for them.
static const struct gg_weight_loops * loops_for(const struct head * h, const struct ggml_tensor * t) {
    return gg_weight_loops(ggml_is_quantized(t->type) ? GGML_TYPE_F32 : t->type, h->team->level);
}

// Runs a job on the rows of t for the keys, some at a time. A key moves y or out on by so many elements.
static void over_keys(const struct head * h, const struct ggml_tensor * t, struct gg_span keys, float * decoded,
                      void (*loop)(const struct gg_weight_job *), struct gg_weight_job job, int y_step, int out_step) {
    const bool quantized = ggml_is_quantized(t->type);
    job.k = t->ne[0];
    job.columns = h->count;
    job.row_bytes = quantized ? t->ne[0] * sizeof(float) : t->nb[1];
    for (int64_t key = keys.begin; key < keys.end; key += job.rows) {
        job.rows = gg_min(keys.end - key, quantized ? DECODED_KEYS : SUMMED_KEYS);
        job.weights = shared_row(h, t, key);
        if (quantized) {
            decode_rows(h, t, job.weights, job.rows, decoded, t->ne[0]);
            job.weights = (const char *) decoded;
        }
        loop(&job);
        job.y = (const float *) job.y + job.rows * y_step;
        job.out += job.rows * out_step;
    }
}

// With `wary`, which is for a single head, not even a NaN under the mask reaches the result.
static void attend_one(const struct head * h, int64_t query, bool wary) {
    const struct gg_span keys = visible_keys(h, (struct gg_span){ query, query + 1 });
    const int64_t n = keys.end - keys.begin, query_step = padded(h->k->ne[0]), score_step = padded(n), result_step = h->v->ne[0];
    float * result = result_row(h, query);
    memset(result, 0, h->count * result_step * sizeof(float));
    if (n <= 0) {
        return;
    }
    float *rounded = h->team->own, *scores = rounded + h->count * query_step, *spare = scores + h->count * score_step;

    const struct gg_weight_loops * loops = loops_for(h, h->k);
    for (int64_t i = 0; i < h->count; i++) {
        loops->prepare(gg_row(h->q, query, h->i2 + i, h->i3), GGML_TYPE_F32, h->k->ne[0], rounded + i * query_step, 0);
    }
    over_keys(h, h->k, keys, spare, loops->matvec,
              (struct gg_weight_job){ .y = rounded, .y_stride = query_step, .out = scores, .out_stride = score_step }, 0, 1);
    const ggml_fp16_t * mask = wary ? mask_row(h, query, keys.begin) : NULL;
    for (int64_t i = 0; mask != NULL && i < n; i++) {
        if (mask[i] == MASKED) {
            scores[i] = 0;
        }
    }
    for (int64_t i = 0; i < h->count; i++) {
        const struct head one = head_after(h, i);
        to_shares(&one, scores + i * score_step, spare, query, keys);
    }
    over_keys(h, h->v, keys, spare, loops_for(h, h->v)->mix,
              (struct gg_weight_job){ .y = scores, .y_stride = score_step, .out = result, .out_stride = result_step }, 1, 0);
}

static void attend_block(const struct head * h, struct gg_span queries, struct gg_span keys) {
    const int64_t n = keys.end - keys.begin, count = queries.end - queries.begin;
    const int64_t score_step = padded(n), value_step = padded(h->v->ne[0]);
    float *scores = (float *) ((char *) h->team->own + GG_PRODUCT_OWN_BYTES), *values = scores + count * score_step;

    gg_multiply(h->team, &(struct gg_gemm){
                             .m = n,
                             .n = count,
                             .k = h->k->ne[0],
                             .a = { shared_row(h, h->k, keys.begin), h->k->nb[1], h->k->nb[0] },
                             .b = { gg_row(h->q, queries.begin, h->i2, h->i3), h->q->nb[1], sizeof(float) },
                             .c = scores,
                             .ldc = score_step,
                             .decode = gg_decoder_of(h->k->type, h->team->level),
                             .block_size = ggml_blck_size(h->k->type),
                         });
    for (int64_t i = 0; i < count; i++) {
        to_shares(h, scores + i * score_step, values, queries.begin + i, keys);
    }

    decode_rows(h, h->v, shared_row(h, h->v, keys.begin), n, values, value_step);
    gg_multiply(h->team, &(struct gg_gemm){
                             .m = h->v->ne[0],
                             .n = count,
                             .k = n,
                             .a = { (const char *) values, sizeof(float), value_step * sizeof(float) },
                             .b = { (const char *) scores, score_step * sizeof(float), sizeof(float) },
                             .c = result_row(h, queries.begin),
                             .ldc = h->node->nb[2] / sizeof(float),
                             .a_is_packed = true,
                         });
}

static void attend(const struct head * h, struct gg_span queries) {
    const struct gg_span keys =
        queries.end - queries.begin >= MIN_BLOCK_QUERIES ? visible_keys(h, queries) : (struct gg_span){ 0 };
    const bool as_block = keys.begin < keys.end;
    if (as_block) {
        attend_block(h, queries, keys);
    }
    for (int64_t query = queries.begin; query < queries.end; query++) {
        if (!as_block) {
            attend_one(h, query, false);
        }
        // ggml never reads what is masked, and gives zeros to a query that sees nothing.
        for (int64_t i = 0; i < h->count; i++) {
            const struct head one = head_after(h, i);
            if (isnan(h->team->loops->sum(result_row(&one, query), h->v->ne[0]))) {
                attend_one(&one, query, true);
            }
        }
    }
}

static struct head head_of(const struct gg_team * team, const struct ggml_tensor * node, int64_t i) {
    const struct ggml_tensor * q = node->src[0];
    return (struct head){ team, node, q, node->src[1], node->src[2], node->src[3], i % q->ne[2], i / q->ne[2], 1 };
}

// How many heads, from h on, have the same matrix of t.
static int64_t heads_sharing(const struct head * h, const struct ggml_tensor * t) {
    const int64_t group = h->q->ne[2] / t->ne[2];
    return group - h->i2 % group;
}

// Single queries go to fixed threads, whose caches still hold the heads' keys.
static void attention_of_one(const struct gg_team * team, const struct ggml_tensor * node) {
    const struct gg_span mine = gg_share(team, node->src[0]->ne[2] * node->src[0]->ne[3], 1);
    for (int64_t i = mine.begin; i < mine.end;) {
        struct head h = head_of(team, node, i);
        if (h.mask == NULL || h.mask->ne[2] == 1) {
            h.count = gg_min(gg_min(heads_sharing(&h, h.k), heads_sharing(&h, h.v)), gg_min(mine.end - i, MAX_HEADS_TOGETHER));
        }
        attend(&h, (struct gg_span){ 0, 1 });
        i += h.count;
    }
}

// Blocks of queries are claimed, each head's widest first.
static void attention(const struct gg_team * team, const struct ggml_tensor * node) {
    const struct ggml_tensor * q = node->src[0];
    const int64_t blocks = gg_ceil_div(q->ne[1], MAX_BLOCK_QUERIES), heads = q->ne[2] * q->ne[3];
    for (int64_t job; gg_claim(team, heads * blocks, &job);) {
        const struct head h = head_of(team, node, job / blocks);
        attend(&h, gg_part(q->ne[1], team->loops->tile_cols, blocks - 1 - job % blocks, blocks));
    }
}

static bool is_readable(const struct ggml_tensor * t, enum gg_level level) {
    return gg_decoder_of(t->type, level) != NULL && t->nb[0] == ggml_type_size(t->type);
}

// Sinks are left to ggml.
struct gg_plan gg_plan_attention(const struct ggml_tensor * node, enum gg_level level) {
    const struct ggml_tensor *q = node->src[0], *k = node->src[1], *v = node->src[2], *mask = node->src[3];
    if (node->src[4] != NULL || q->type != GGML_TYPE_F32 || !is_readable(q, level) || !is_readable(k, level) || !is_readable(v, level) ||
        (mask != NULL && mask->type != GGML_TYPE_F16)) {
        return (struct gg_plan){ 0 };
    }
    const int64_t together = q->ne[1] == 1 ? MAX_HEADS_TOGETHER : 1;
    size_t bytes = (together * padded(k->ne[0]) + (together + 1) * padded(k->ne[1]) + DECODED_KEYS * gg_max(k->ne[0], v->ne[0])) * sizeof(float);
    if (q->ne[1] >= MIN_BLOCK_QUERIES) {
        bytes += GG_PRODUCT_OWN_BYTES + (MAX_BLOCK_QUERIES + padded(v->ne[0])) * padded(k->ne[1]) * sizeof(float);
    }
    return (struct gg_plan){ .kernel = q->ne[1] == 1 ? attention_of_one : attention, .own_bytes = bytes };
}
