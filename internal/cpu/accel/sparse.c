// The sparse nodes: how each is shared among threads, and those simple enough
// to need no vector loop.
#include "custom.h"

#include "loops.h"

enum {
    // A row that is shared among threads is cut at multiples of one cache line.
    FEATURE_BLOCK = 16,
    // Dense operands up to this size stay in a core's own cache, where prefetching only costs time.
    CACHED_BYTES = 512 << 10,
};

static struct gg_csr pattern_of(const struct ggml_tensor * row_ptr, const struct ggml_tensor * col_idx) {
    return (struct gg_csr){row_ptr->data, col_idx->data, ggml_nelements(row_ptr) - 1, ggml_nelements(col_idx)};
}

// Returns the work that precedes a row, when each entry costs 1 and each row costs row_cost.
static int64_t work_before(const struct gg_csr * p, int64_t row, int64_t row_cost) {
    return p->row_ptr[row] + row * row_cost;
}

// Returns the last row, up to p->rows, that no more than the given work precedes.
static int64_t row_at(const struct gg_csr * p, int64_t work, int64_t row_cost) {
    int64_t low = 0, high = p->rows;
    while (low < high) {
        const int64_t middle = high - (high - low) / 2;
        if (work_before(p, middle, row_cost) <= work) {
            low = middle;
        } else {
            high = middle - 1;
        }
    }
    return low;
}

// A place in the result of a product, where one thread's part ends and the next begins.
struct cut {
    int64_t row, feature;
};

// Turns an amount of work into a cut. One that falls inside a row divides that
// row's features, not its entries: several threads then share a huge row, yet
// each sum is still added up by one thread, in one order.
static struct cut cut_at(const struct gg_spmm * job, int64_t work) {
    const struct gg_csr * p   = &job->pattern;
    const int64_t         row = row_at(p, work, 1);
    if (row == p->rows) {
        return (struct cut){row, 0};
    }
    const int64_t start  = work_before(p, row, 1);
    const double  part   = (double) (work - start) / (double) (work_before(p, row + 1, 1) - start);
    const int64_t blocks = (job->n + FEATURE_BLOCK - 1) / FEATURE_BLOCK;
    const int64_t block  = (int64_t) (part * (double) blocks + 0.5);
    return block == blocks ? (struct cut){row + 1, 0} : (struct cut){row, block * FEATURE_BLOCK};
}

void gg_custom_spmm(const struct gg_team * team, const struct ggml_tensor * node) {
    const struct gg_spmm job = {
        .pattern  = pattern_of(node->src[1], node->src[2]),
        .values   = node->src[0]->data,
        .order    = node->src[4] ? node->src[4]->data : NULL,
        .x        = node->src[3]->data,
        .dst      = node->data,
        .n        = node->ne[0],
        .prefetch = ggml_nbytes(node->src[3]) > CACHED_BYTES,
    };
    const struct gg_span  work = gg_share(team, work_before(&job.pattern, job.pattern.rows, 1), 1);
    struct cut            from = cut_at(&job, work.begin);
    const struct cut      to   = cut_at(&job, work.end);

    if (from.row < to.row && from.feature > 0) {
        team->loops->spmm(&job, (struct gg_span){from.row, from.row + 1}, (struct gg_span){from.feature, job.n});
        from = (struct cut){from.row + 1, 0};
    }
    team->loops->spmm(&job, (struct gg_span){from.row, to.row}, (struct gg_span){0, job.n});
    team->loops->spmm(&job, (struct gg_span){to.row, to.row + 1}, (struct gg_span){from.feature, to.feature});
}

void gg_custom_sddmm(const struct gg_team * team, const struct ggml_tensor * node) {
    const struct gg_sddmm job = {
        .pattern  = pattern_of(node->src[0], node->src[1]),
        .a        = node->src[2]->data,
        .b        = node->src[3]->data,
        .dst      = node->data,
        .n        = node->src[2]->ne[0],
        .prefetch = ggml_nbytes(node->src[3]) > CACHED_BYTES,
    };
    const struct gg_span  entries = gg_share(team, job.pattern.nnz, 1);
    if (job.n == 0) {
        memset(job.dst + entries.begin, 0, (size_t) (entries.end - entries.begin) * sizeof(float));
        return;
    }
    team->loops->sddmm(&job, row_at(&job.pattern, entries.begin, 0), entries);
}

void gg_custom_gather(const struct gg_team * team, const struct ggml_tensor * node) {
    const float *         values  = node->src[0]->data;
    const int32_t *       order   = node->src[1]->data;
    float *               out     = node->data;
    const struct gg_span  entries = gg_share(team, ggml_nelements(node), 1);
    for (int64_t k = entries.begin; k < entries.end; k++) {
        out[k] = values[order[k]];
    }
}

void gg_custom_csr_to_dense(const struct gg_team * team, const struct ggml_tensor * node) {
    const float *         values = node->src[0]->data;
    const struct gg_csr   p      = pattern_of(node->src[1], node->src[2]);
    const struct gg_span  rows   = gg_share(team, p.rows, 1);
    for (int64_t r = rows.begin; r < rows.end; r++) {
        float * row = (float *) node->data + r * node->ne[0];
        memset(row, 0, (size_t) node->ne[0] * sizeof(float));
        for (int64_t k = p.row_ptr[r]; k < p.row_ptr[r + 1]; k++) {
            row[p.col_idx[k]] = values[k];
        }
    }
}

void gg_custom_csr_sample(const struct gg_team * team, const struct ggml_tensor * node) {
    const struct ggml_tensor * dense   = node->src[0];
    const struct gg_csr        p       = pattern_of(node->src[1], node->src[2]);
    const struct gg_span       entries = gg_share(team, p.nnz, 1);
    float *                    out     = node->data;
    for (int64_t k = entries.begin, r = row_at(&p, k, 0); k < entries.end; r++) {
        const float * row = (const float *) dense->data + r * dense->ne[0];
        for (; k < p.row_ptr[r + 1] && k < entries.end; k++) {
            out[k] = row[p.col_idx[k]];
        }
    }
}
