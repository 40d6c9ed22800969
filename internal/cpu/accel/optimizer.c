// OPT_STEP_ADAMW and OPT_STEP_SGD on contiguous F32 tensors.
#include "planners.h"
#include "walk.h"

static void step(const struct gg_team * team, const struct ggml_tensor * node) {
    const struct gg_span share = gg_share(team, ggml_nelements(node), GG_ELEMENT_GRAIN);
    const int64_t        n     = gg_length(share);

    float *       w    = (float *) node->src[0]->data + share.begin;
    const float * grad = (float *) node->src[1]->data + share.begin;
    if (node->op == GGML_OP_OPT_STEP_SGD) {
        team->loops->sgd(w, grad, node->src[2]->data, n);
        return;
    }
    team->loops->adamw(w, grad, (float *) node->src[2]->data + share.begin, (float *) node->src[3]->data + share.begin, node->src[4]->data, n);
}

struct gg_plan gg_plan_optimizer(const struct ggml_tensor * node) {
    for (int i = 0; i < GGML_MAX_SRC && node->src[i] != NULL; i++) {
        if (!gg_is_packed_f32(node->src[i])) {
            return (struct gg_plan){ 0 };
        }
    }
    return (struct gg_plan){ .kernel = step };
}
