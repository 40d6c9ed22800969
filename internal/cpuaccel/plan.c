// Sends each node to the planner of its family.
#include "planners.h"

// An operand with extra data has been repacked by ggml into a layout of its own.
static bool operands_are_plain(const struct ggml_tensor * node) {
    for (int i = 0; i < GGML_MAX_SRC; i++) {
        const struct ggml_tensor * t = node->src[i];
        if (t != NULL && (t->extra != NULL || ggml_is_empty(t))) {
            return false;
        }
    }
    return !ggml_is_empty(node);
}

static struct gg_plan plan_by_op(const struct ggml_tensor * node, enum gg_level level) {
    switch (node->op) {
    case GGML_OP_MUL_MAT:
    case GGML_OP_OUT_PROD:
        return gg_plan_product(node, level);
    default:
        return (struct gg_plan){ 0 };
    }
}

struct gg_plan gg_plan_node(const struct ggml_tensor * node, enum gg_level level) {
    return operands_are_plain(node) ? plan_by_op(node, level) : (struct gg_plan){ 0 };
}
