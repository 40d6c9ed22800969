// FLASH_ATTN_EXT as two products around a softmax, over the keys that the mask lets a block of queries see.
#include <math.h>
#include <string.h>

#include "loops.h"
#include "planners.h"
#include "weights.h"

enum {
    MAX_BLOCK_QUERIES = 48,
    MIN_BLOCK_QUERIES = 8, // repays packing the keys
    MASKED = 0xfc00,       // minus infinity in F16
};

// One head of one sequence.
struct head {
    const struct gg_team * team;
    const struct ggml_tensor *node, *q, *k, *v, *mask;
    int64_t i2, i3;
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

static void to_shares(const struct head * h, float * scores, int64_t query, struct gg_span keys) {
    const struct gg_softmax_mask mask = { mask_row(h, query, keys.begin), true };
    h->team->loops->soft_max(scores, scores, mask, gg_float_param(h->node, 0), keys.end - keys.begin);
}

// With `wary`, not even a NaN under the mask reaches the result.
static void attend_one(const struct head * h, int64_t query, bool wary) {
    const struct gg_span keys = visible_keys(h, (struct gg_span){ query, query + 1 });
    const int64_t n = keys.end - keys.begin;
    if (n <= 0) {
        memset(result_row(h, query), 0, h->v->ne[0] * sizeof(float));
        return;
    }
    float *rounded = h->team->own, *scores = rounded + padded(h->k->ne[0]);

    const struct gg_weight_loops * loops = gg_weight_loops(h->k->type, h->team->level);
    loops->prepare(gg_row(h->q, query, h->i2, h->i3), h->k->ne[0], rounded, 0);
    loops->matvec(
        &(struct gg_weight_job){ shared_row(h, h->k, keys.begin), h->k->nb[1], h->k->ne[0], n, 1, .y = rounded, .out = scores });
    const ggml_fp16_t * mask = wary ? mask_row(h, query, keys.begin) : NULL;
    for (int64_t i = 0; mask != NULL && i < n; i++) {
        if (mask[i] == MASKED) {
            scores[i] = 0;
        }
    }
    to_shares(h, scores, query, keys);
    loops = gg_weight_loops(h->v->type, h->team->level);
    loops->mix(&(struct gg_weight_job){ shared_row(h, h->v, keys.begin), h->v->nb[1], h->v->ne[0], n, 1, .y = scores,
                                        .out = result_row(h, query) });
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
                             .decode = gg_weight_loops(h->k->type, h->team->level)->to_float,
                             .block_size = 1,
                         });
    for (int64_t i = 0; i < count; i++) {
        to_shares(h, scores + i * score_step, queries.begin + i, keys);
    }

    const gg_decoder decode = gg_weight_loops(h->v->type, h->team->level)->to_float;
    const char * first_value = shared_row(h, h->v, keys.begin);
    for (int64_t i = 0; i < n; i++) {
        decode(first_value + i * h->v->nb[1], values + i * value_step, h->v->ne[0]);
    }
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
        if (isnan(h->team->loops->sum(result_row(h, query), h->v->ne[0]))) {
            attend_one(h, query, true);
        }
    }
}

static void attention(const struct gg_team * team, const struct ggml_tensor * node) {
    const struct ggml_tensor * q = node->src[0];
    const int64_t blocks = gg_ceil_div(q->ne[1], MAX_BLOCK_QUERIES), heads = q->ne[2] * q->ne[3];

    // Single queries go to fixed threads, whose caches still hold the heads' keys; blocks are claimed, the widest first.
    const struct gg_span mine = gg_share(team, heads, 1);
    const bool fixed = q->ne[1] == 1;
    for (int64_t job = fixed ? mine.begin : gg_claim(team); job < (fixed ? mine.end : heads * blocks);
         job = fixed ? job + 1 : gg_claim(team)) {
        const struct head h = { team, node, q, node->src[1], node->src[2], node->src[3], job % q->ne[2], job % heads / q->ne[2] };
        attend(&h, gg_part(q->ne[1], team->loops->tile_cols, blocks - 1 - job / heads, blocks));
    }
}

static bool has_float_rows(const struct ggml_tensor * t) {
    return (t->type == GGML_TYPE_F32 || t->type == GGML_TYPE_F16 || t->type == GGML_TYPE_BF16) &&
           t->nb[0] == ggml_type_size(t->type);
}

// Position biases, capped logits, sinks and quantized caches are left to ggml.
struct gg_plan gg_plan_attention(const struct ggml_tensor * node) {
    const struct ggml_tensor *q = node->src[0], *k = node->src[1], *v = node->src[2], *mask = node->src[3];
    if (gg_float_param(node, 1) != 0 || gg_float_param(node, 2) != 0 || node->src[4] != NULL || q->type != GGML_TYPE_F32 ||
        !has_float_rows(q) || !has_float_rows(k) || !has_float_rows(v) || (mask != NULL && mask->type != GGML_TYPE_F16)) {
        return (struct gg_plan){ 0 };
    }
    size_t bytes = (padded(k->ne[0]) + padded(k->ne[1])) * sizeof(float);
    if (q->ne[1] >= MIN_BLOCK_QUERIES) {
        bytes += GG_PRODUCT_OWN_BYTES + (MAX_BLOCK_QUERIES + padded(v->ne[0])) * padded(k->ne[1]) * sizeof(float);
    }
    return (struct gg_plan){ .kernel = attention, .own_bytes = bytes };
}
