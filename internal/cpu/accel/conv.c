// The nodes that are convolutions or their gradients: CONV_2D, CONV_2D_DW, CONV_TRANSPOSE_1D and three of our own.
#include "conv.h"

#include "../../abi/custom_op.h"
#include "planners.h"
#include "widen.h"

enum { MAX_TAPS = 1 << 23 }; // keeps the offsets in a block within 32 bits

struct roles {
    const struct ggml_tensor *kernel, *input, *output;
    void (*compute)(struct gg_workspace * w, const struct gg_conv * c);
};

static struct roles roles_of(const struct ggml_tensor * node) {
    const enum gg_custom_kind kind = gg_custom_kind_of(node);
    if (kind == GG_CUSTOM_CONV_2D_BACK_INPUT || node->op == GGML_OP_CONV_TRANSPOSE_1D) {
        return (struct roles){ node->src[0], node, node->src[1], gg_conv_back_input };
    }
    if (kind == GG_CUSTOM_CONV_2D_BACK_KERNEL) {
        return (struct roles){ node, node->src[0], node->src[1], gg_conv_back_kernel };
    }
    const bool is_forward = node->op != GGML_OP_CUSTOM || kind == GG_CUSTOM_CONV_2D_GROUPED;
    return (struct roles){ node->src[0], node->src[1], node, is_forward ? gg_conv_forward : NULL };
}

struct gg_conv gg_conv_of(const struct ggml_tensor * node) {
    const struct roles r = roles_of(node);
    const int64_t *    kernel = r.kernel->ne, *in = r.input->ne, *out = r.output->ne;
    const int32_t *    args = node->op_params + (node->op == GGML_OP_CUSTOM ? GG_CUSTOM_ARG_WORD : 0);

    struct gg_conv c = { .images = 1, .groups = 1, .input = r.input->data, .kernel = r.kernel->data, .output = r.output->data };
    if (node->op == GGML_OP_CONV_TRANSPOSE_1D) {
        c.x        = (struct gg_axis){ in[0], kernel[0], out[0], args[0], 0, 1 };
        c.y        = gg_flat_axis();
        c.channels = kernel[1];
        c.filters  = kernel[2];
        return c;
    }
    c.x        = (struct gg_axis){ in[0], kernel[0], out[0], args[0], args[2], args[4] };
    c.y        = (struct gg_axis){ in[1], kernel[1], out[1], args[1], args[3], args[5] };
    c.images   = in[3];
    c.groups   = kernel[2] > 0 ? in[2] / kernel[2] : 1;
    c.channels = kernel[2];
    c.filters  = kernel[3] / c.groups;
    c.finished = node->op != GGML_OP_CUSTOM ? node : NULL;
    return c;
}

// Like ggml, this rounds to F16 what an F16 kernel multiplies.
static void convolve_in(struct gg_workspace * w, const struct ggml_tensor * node) {
    const struct roles r      = roles_of(node);
    const bool         halves = r.kernel->type == GGML_TYPE_F16;
    struct gg_conv     c      = gg_conv_of(node);

    gg_take(&w->own, GG_PRODUCT_OWN_BYTES);
    c.kernel = gg_widen(w->team, r.kernel, false, &w->shared);
    c.input  = gg_widen(w->team, r.input, halves && r.input != node, &w->shared);
    c.output = gg_widen(w->team, r.output, halves && r.output != node, &w->shared);
    r.compute(w, &c);
}

static void convolve(const struct gg_team * team, const struct ggml_tensor * node) {
    convolve_in(&(struct gg_workspace){ team, team->level, { team->shared }, { team->own } }, node);
}

struct gg_plan gg_plan_conv(const struct ggml_tensor * node, enum gg_level level) {
    const struct roles r = roles_of(node);
    if (r.compute == NULL || !gg_is_packed_f32(node) || !gg_can_widen(node->src[0]) || !gg_can_widen(node->src[1]) ||
        r.kernel->ne[0] * (node->op == GGML_OP_CONV_TRANSPOSE_1D ? 1 : r.kernel->ne[1]) > MAX_TAPS) {
        return (struct gg_plan){ 0 };
    }
    struct gg_workspace w = { .level = level };
    convolve_in(&w, node);
    return (struct gg_plan){ convolve, w.shared.used, w.own.used, .finishes = true };
}
