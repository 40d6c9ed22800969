// The kernels of the nodes of custom_op.h. A backend without the accelerator runs them too, at GG_PORTABLE and
// with a team that has no scratch and cannot meet, so they divide their work with gg_share alone.
#pragma once

#include "../../abi/custom_op.h"
#include "kernel.h"

// The ggml_custom_op_t of every kind of node.
void gg_custom_compute(struct ggml_tensor * node, int ith, int nth, void * userdata);

// As gg_custom_compute, at a level that the processor has.
void gg_custom_compute_at(enum gg_level level, const struct ggml_tensor * node, int ith, int nth);

void gg_custom_spmm(const struct gg_team * team, const struct ggml_tensor * node);
void gg_custom_sddmm(const struct gg_team * team, const struct ggml_tensor * node);
void gg_custom_gather(const struct gg_team * team, const struct ggml_tensor * node);
void gg_custom_csr_to_dense(const struct gg_team * team, const struct ggml_tensor * node);
void gg_custom_csr_sample(const struct gg_team * team, const struct ggml_tensor * node);
void gg_custom_conv_grouped(const struct gg_team * team, const struct ggml_tensor * node);
void gg_custom_conv_back_input(const struct gg_team * team, const struct ggml_tensor * node);
void gg_custom_conv_back_kernel(const struct gg_team * team, const struct ggml_tensor * node);
