#include "build.h"

#include <pthread.h>

#include "../abi/custom_op.h"
#include "../abi/recurrent.h"

// ggmlR exports ggml_add1, which later versions of ggml deprecate.
#pragma GCC diagnostic ignored "-Wdeprecated-declarations"

typedef struct ggml_tensor * tensor;

// Each thread builds in a context of its own that has room for one tensor.
static pthread_key_t  scratch_key;
static pthread_once_t scratch_once = PTHREAD_ONCE_INIT;

static void free_scratch(void * ctx) {
    ggml_free(ctx);
}

static void create_scratch_key(void) {
    pthread_key_create(&scratch_key, free_scratch);
}

static struct ggml_context * empty_scratch(void) {
    pthread_once(&scratch_once, create_scratch_key);
    struct ggml_context * ctx = pthread_getspecific(scratch_key);
    if (ctx == NULL) {
        ctx = ggml_init((struct ggml_init_params){ .mem_size = ggml_tensor_overhead(), .no_alloc = true });
        pthread_setspecific(scratch_key, ctx);
    }
    ggml_reset(ctx);
    return ctx;
}

static void set_float_param(tensor node, int word, float value) {
    memcpy(&node->op_params[word], &value, sizeof(value));
}

// ggml_clamp always builds a view, but its kernels take any destination.
static tensor clamp(struct ggml_context * ctx, tensor a, float low, float high, bool inplace) {
    tensor node = inplace ? ggml_view_tensor(ctx, a) : ggml_dup_tensor(ctx, a);
    node->op     = GGML_OP_CLAMP;
    node->src[0] = a;
    set_float_param(node, 0, low);
    set_float_param(node, 1, high);
    return node;
}

// ggml_glu leaves the alpha and limit of SWIGLU_OAI at zero; these are gpt-oss's.
static tensor with_default_gate(tensor node) {
    if (ggml_get_glu_op(node) == GGML_GLU_OP_SWIGLU_OAI) {
        set_float_param(node, 2, 1.702f);
        set_float_param(node, 3, 7.0f);
    }
    return node;
}

static tensor as_param(tensor t) {
    t->flags |= GGML_TENSOR_FLAG_PARAM;
    return t;
}

static tensor rope(__typeof__(ggml_rope_multi) * builder, struct ggml_context * ctx, tensor * t, const int64_t * i,
                   const float * f) {
    int sections[] = { i[3], i[4], i[5], i[6] };
    return builder(ctx, t[0], t[1], t[2], i[0], sections, i[1], i[2], f[0], f[1], f[2], f[3], f[4], f[5]);
}

static tensor im2col_back(struct ggml_context * ctx, tensor grad, tensor kernel, const int64_t * i) {
    const bool is_2d     = i[6];
    int64_t    image[]   = { i[7], i[8], kernel->ne[2], grad->ne[3] };
    int64_t    signal[]  = { i[7], kernel->ne[1], grad->ne[2], 1 };
    return ggml_im2col_back(ctx, grad, kernel, is_2d ? image : signal, i[0], i[1], i[2], i[3], i[4], i[5], is_2d);
}

// The strides of an x with sides of 1 can look interleaved to ggml, which then interleaves the strides of the result.
static tensor conv_2d_dw(struct ggml_context * ctx, tensor kernel, tensor x, const int64_t * i) {
    tensor node = ggml_conv_2d_dw_direct(ctx, kernel, x, i[0], i[1], i[2], i[3], i[4], i[5]);
    node->nb[0] = sizeof(float);
    node->nb[1] = node->nb[0] * node->ne[0];
    node->nb[2] = node->nb[1] * node->ne[1];
    return node;
}

static _Thread_local ggml_custom_op_t custom_func;

static tensor custom(struct ggml_context * ctx, enum gg_custom_kind kind, tensor * t, int64_t ne0, int64_t ne1,
                     int64_t ne2, int64_t ne3) {
    tensor node = ggml_custom_4d(ctx, GGML_TYPE_F32, ne0, ne1, ne2, ne3, t, GG_MAX_OPERANDS, custom_func,
                                 GGML_N_TASKS_MAX, NULL);
    // ggml copies a struct into the parameters; clear its padding, so that equal nodes have equal bytes.
    node->op_params[3]                    = 0;
    node->op_params[GG_CUSTOM_MAGIC_WORD] = GG_CUSTOM_MAGIC;
    node->op_params[GG_CUSTOM_KIND_WORD]  = kind;
    return node;
}

static tensor dropout(struct ggml_context * ctx, tensor * t, float rate) {
    const int64_t * ne   = t[0]->ne;
    tensor          node = custom(ctx, GG_CUSTOM_DROPOUT, t, ne[0], ne[1], ne[2], ne[3]);
    set_float_param(node, GG_CUSTOM_ARG_WORD, rate);
    return node;
}

static tensor conv(struct ggml_context * ctx, enum gg_custom_kind kind, tensor * t, const int64_t * i, int64_t ne0, int64_t ne1,
                   int64_t ne2, int64_t ne3) {
    tensor node = custom(ctx, kind, t, ne0, ne1, ne2, ne3);
    for (int k = 0; k < 6; k++) {
        node->op_params[GG_CUSTOM_ARG_WORD + k] = (int32_t) i[k];
    }
    return node;
}

static tensor conv_grouped(struct ggml_context * ctx, tensor * t, const int64_t * i) {
    int64_t out[2];
    for (int d = 0; d < 2; d++) {
        out[d] = (t[1]->ne[d] + 2 * i[2 + d] - i[4 + d] * (t[0]->ne[d] - 1) - 1) / i[d] + 1;
    }
    return conv(ctx, GG_CUSTOM_CONV_2D_GROUPED, t, i, out[0], out[1], t[0]->ne[3], t[1]->ne[3]);
}

static tensor with_recurrence(tensor node, const int64_t * i) {
    for (int k = 0; k < GG_RECURRENT_ARGS; k++) {
        node->op_params[GG_CUSTOM_ARG_WORD + k] = (int32_t) i[k];
    }
    return node;
}

static tensor recurrent(struct ggml_context * ctx, tensor * t, const int64_t * i) {
    const int64_t slabs = gg_recurrent_slabs(i[GG_RECURRENT_CELL], t[0]->ne[2], i[GG_RECURRENT_MORE]);
    return with_recurrence(custom(ctx, GG_CUSTOM_RECURRENT, t, t[2]->ne[1], t[0]->ne[1], slabs, 1), i);
}

static tensor recurrent_back(struct ggml_context * ctx, tensor * t, const int64_t * i) {
    const int64_t bias_and_states = (gg_bias_blocks(i[GG_RECURRENT_CELL]) + GG_LAST_SLABS * t[0]->ne[1]) * t[2]->ne[1];
    const int64_t inputs          = i[GG_RECURRENT_MORE] ? ggml_nelements(t[0]) : 0;
    const int64_t length          = ggml_nelements(t[1]) + ggml_nelements(t[2]) + bias_and_states + inputs;
    return with_recurrence(custom(ctx, GG_CUSTOM_RECURRENT_BACK, t, length, 1, 1, 1), i);
}

static tensor build_node(struct ggml_context * ctx, int fn, tensor * t, const int64_t * i, const float * f) {
#include "builders.h"
    GGML_ABORT("operation %d has no builder", fn);
}

static int8_t operand_number(tensor t, tensor node, const struct ggml_tensor * operands) {
    if (t == NULL) {
        return GG_NO_OPERAND;
    }
    return t == node ? GG_SELF : (int8_t) (t - operands);
}

static void build(void * arg) {
    struct gg_build *  b = arg;
    struct ggml_tensor operands[GG_MAX_OPERANDS];
    tensor             given[GG_MAX_OPERANDS] = { NULL };
    for (int k = 0; k < GG_MAX_OPERANDS; k++) {
        if (b->present >> k & 1) {
            given[k] = memset(&operands[k], 0, sizeof(operands[k]));
            gg_desc_to_tensor(&b->operands[k], given[k]);
        }
    }
    custom_func = (ggml_custom_op_t) b->custom_func;

    tensor node = build_node(empty_scratch(), b->fn, given, b->ints, b->floats);

    gg_desc_from_tensor(node, &b->node);
    for (int k = 0; k < GG_MAX_OPERANDS; k++) {
        b->src[k] = operand_number(node->src[k], node, operands);
    }
    b->view_of = operand_number(node->view_src, node, operands);
}

bool gg_build(struct gg_build * b) {
    return gg_guarded(build, b, &b->failure);
}
