// Sends each node to the planner of its family.
#include "chain.h"
#include "planners.h"

// An operand with extra data has been repacked by ggml into a layout of its own.
static bool operands_are_plain(const struct ggml_tensor * node) {
    for (int i = 0; i < GGML_MAX_SRC; i++) {
        const struct ggml_tensor * t = node->src[i];
        if (t != NULL && (t->extra != NULL || gg_elements(t) == 0)) {
            return false;
        }
    }
    return gg_elements(node) != 0;
}

static bool converts_blocks(const struct ggml_tensor * node) {
    if (node->op != GGML_OP_CPY && node->op != GGML_OP_ADD) {
        return false;
    }
    const enum ggml_type from = node->src[0]->type;
    return (from != GGML_TYPE_F32 && ggml_is_quantized(from)) || (node->type != GGML_TYPE_F32 && ggml_is_quantized(node->type));
}

static struct gg_plan plan_vector_op(const struct ggml_tensor * node, enum gg_level level) {
    if (converts_blocks(node)) {
        return gg_plan_quantized_rows(node, level);
    }
    switch (node->op) {
    case GGML_OP_CPY:
    case GGML_OP_CONT:
    case GGML_OP_DUP:
        return gg_plan_copy(node);
    case GGML_OP_CONCAT:
    case GGML_OP_PAD:
    case GGML_OP_DIAG:
    case GGML_OP_SET:
    case GGML_OP_ACC:
        return gg_plan_assembly(node);
    case GGML_OP_REPEAT: {
        const struct gg_plan broadcast = gg_plan_map(node, level);
        return broadcast.kernel != NULL ? broadcast : gg_plan_assembly(node);
    }
    case GGML_OP_IM2COL:
    case GGML_OP_IM2COL_BACK:
        return gg_plan_im2col(node);
    case GGML_OP_ARGMAX:
    case GGML_OP_SOFT_MAX:
    case GGML_OP_NORM:
    case GGML_OP_RMS_NORM:
    case GGML_OP_RMS_NORM_BACK:
        return gg_plan_rows(node);
    case GGML_OP_ROPE:
    case GGML_OP_ROPE_BACK:
        return gg_plan_rope(node);
    case GGML_OP_FLASH_ATTN_EXT:
        return gg_plan_attention(node, level);
    case GGML_OP_GET_ROWS:
        return gg_plan_get_rows(node, level);
    case GGML_OP_SET_ROWS:
        return gg_plan_set_rows(node, level);
    case GGML_OP_OPT_STEP_ADAMW:
    case GGML_OP_OPT_STEP_SGD:
        return gg_plan_optimizer(node);
    default:
        return gg_plan_map(node, level);
    }
}

static struct gg_plan plan_by_op(const struct ggml_tensor * node, enum gg_level level) {
    switch (node->op) {
    case GGML_OP_MUL_MAT:
        return node->src[0]->type == GGML_TYPE_F32 ? gg_plan_product(node, level) : gg_plan_weights(node, level);
    case GGML_OP_MUL_MAT_ID:
        return gg_plan_experts(node, level);
    case GGML_OP_OUT_PROD:
        return node->src[0]->type == GGML_TYPE_F32 ? gg_plan_product(node, level) : gg_plan_outer_weights(node, level);
    case GGML_OP_CONV_2D:
    case GGML_OP_CONV_2D_DW:
    case GGML_OP_CONV_TRANSPOSE_1D:
        return gg_plan_conv(node, level);
    case GGML_OP_CUSTOM:
        return gg_plan_custom(node, level);
    case GGML_OP_UPSCALE:
        return gg_plan_upscale(node);
    case GGML_OP_POOL_1D:
    case GGML_OP_POOL_2D:
    case GGML_OP_POOL_2D_BACK:
        return gg_plan_pool(node);
    // ggml's kernels for the rest lose precision in a long sum.
    case GGML_OP_SUM:
    case GGML_OP_SUM_ROWS:
    case GGML_OP_MEAN:
    case GGML_OP_REPEAT_BACK:
    case GGML_OP_CUMSUM:
        return gg_plan_sum(node);
    case GGML_OP_GET_ROWS_BACK:
        return gg_plan_get_rows_back(node);
    case GGML_OP_SOFT_MAX_BACK:
    case GGML_OP_CROSS_ENTROPY_LOSS:
        return gg_plan_rows(node);
    default:
        return level == GG_PORTABLE ? (struct gg_plan){ 0 } : plan_vector_op(node, level);
    }
}

struct gg_plan gg_plan_node(const struct ggml_tensor * node, enum gg_level level) {
    if (node->flags & GG_FLAG_CHAIN) {
        return (struct gg_plan){ .kernel = gg_run_links };
    }
    return operands_are_plain(node) ? plan_by_op(node, level) : (struct gg_plan){ 0 };
}
