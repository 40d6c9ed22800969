// Finds the kernel of each of the binding's own nodes, with or without the accelerator.
#include "custom.h"

#include "loops.h"
#include "planners.h"

static void dropout(const struct gg_team * team, const struct ggml_tensor * node) {
    team->loops->dropout(node->data, node->src[0]->data, *(const uint32_t *) node->src[1]->data, gg_float_param(node, GG_CUSTOM_ARG_WORD),
                         gg_share(team, gg_elements(node), GG_LINE_FLOATS));
}

static gg_kernel kernel_of(const struct ggml_tensor * node) {
    switch (gg_custom_kind_of(node)) {
    case GG_CUSTOM_SPMM:                return gg_custom_spmm;
    case GG_CUSTOM_SDDMM:               return gg_custom_sddmm;
    case GG_CUSTOM_GATHER:              return gg_custom_gather;
    case GG_CUSTOM_CSR_TO_DENSE:        return gg_custom_csr_to_dense;
    case GG_CUSTOM_CSR_SAMPLE:          return gg_custom_csr_sample;
    case GG_CUSTOM_DROPOUT:             return dropout;
    case GG_CUSTOM_CONV_2D_GROUPED:     return gg_custom_conv_grouped;
    case GG_CUSTOM_CONV_2D_BACK_INPUT:  return gg_custom_conv_back_input;
    case GG_CUSTOM_CONV_2D_BACK_KERNEL: return gg_custom_conv_back_kernel;
    default:                            return NULL;
    }
}

struct gg_plan gg_plan_custom(const struct ggml_tensor * node, enum gg_level level) {
    switch (gg_custom_kind_of(node)) {
    case GG_CUSTOM_RECURRENT:      return gg_plan_recurrent(node);
    case GG_CUSTOM_RECURRENT_BACK: return gg_plan_recurrent_back(node);
    default:                       break;
    }
    const struct gg_plan conv = gg_plan_conv(node, level);
    return conv.kernel != NULL ? conv : (struct gg_plan){ .kernel = kernel_of(node) };
}

void gg_custom_compute_at(enum gg_level level, const struct ggml_tensor * node, int ith, int nth) {
    const gg_kernel kernel = kernel_of(node);
    if (kernel != NULL && !ggml_is_empty(node)) {
        kernel(&(struct gg_team){ .ith = ith, .nth = nth, .level = level, .loops = GG_FOR_LEVEL(gg_loops, level) }, node);
    }
}

void gg_custom_compute(struct ggml_tensor * node, int ith, int nth, void * userdata) {
    gg_custom_compute_at(GG_PORTABLE, node, ith, nth);
}
