// A tensor's metadata without its pointers, laid out as capi.Desc is in Go.
#pragma once

#include <ggml.h>
#include <string.h>

struct gg_desc {
    int32_t type;
    int32_t op;
    int64_t ne[GGML_MAX_DIMS];
    int64_t nb[GGML_MAX_DIMS];
    int32_t params[GGML_MAX_OP_PARAMS / sizeof(int32_t)];
};

// Gives t the metadata of d, leaving its sources, name and memory alone.
static inline void gg_desc_to_tensor(const struct gg_desc * d, struct ggml_tensor * t) {
    t->type = (enum ggml_type) d->type;
    t->op   = (enum ggml_op) d->op;
    for (int i = 0; i < GGML_MAX_DIMS; i++) {
        t->ne[i] = d->ne[i];
        t->nb[i] = (size_t) d->nb[i];
    }
    memcpy(t->op_params, d->params, sizeof(d->params));
}

static inline void gg_desc_from_tensor(const struct ggml_tensor * t, struct gg_desc * d) {
    d->type = (int32_t) t->type;
    d->op   = (int32_t) t->op;
    for (int i = 0; i < GGML_MAX_DIMS; i++) {
        d->ne[i] = t->ne[i];
        d->nb[i] = (int64_t) t->nb[i];
    }
    memcpy(d->params, t->op_params, sizeof(d->params));
}
