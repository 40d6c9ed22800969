// The planner of each family of ops. gg_plan_node says which nodes each one is asked about.
#pragma once

#include "kernel.h"

struct gg_plan gg_plan_product(const struct ggml_tensor * node, enum gg_level level);
struct gg_plan gg_plan_weights(const struct ggml_tensor * node, enum gg_level level);
struct gg_plan gg_plan_experts(const struct ggml_tensor * node, enum gg_level level);
struct gg_plan gg_plan_outer_weights(const struct ggml_tensor * node, enum gg_level level);
struct gg_plan gg_plan_conv(const struct ggml_tensor * node, enum gg_level level);
struct gg_plan gg_plan_custom(const struct ggml_tensor * node, enum gg_level level);
struct gg_plan gg_plan_recurrent(const struct ggml_tensor * node);
struct gg_plan gg_plan_recurrent_back(const struct ggml_tensor * node);
struct gg_plan gg_plan_pool(const struct ggml_tensor * node);
struct gg_plan gg_plan_upscale(const struct ggml_tensor * node);
struct gg_plan gg_plan_sum(const struct ggml_tensor * node);
struct gg_plan gg_plan_get_rows_back(const struct ggml_tensor * node);
struct gg_plan gg_plan_rows(const struct ggml_tensor * node);

// At GG_PORTABLE these are not asked: ggml's own kernels are as fast.
struct gg_plan gg_plan_map(const struct ggml_tensor * node, enum gg_level level);
struct gg_plan gg_plan_copy(const struct ggml_tensor * node);
struct gg_plan gg_plan_assembly(const struct ggml_tensor * node);
struct gg_plan gg_plan_rope(const struct ggml_tensor * node);
struct gg_plan gg_plan_im2col(const struct ggml_tensor * node);
struct gg_plan gg_plan_attention(const struct ggml_tensor * node, enum gg_level level);
struct gg_plan gg_plan_get_rows(const struct ggml_tensor * node, enum gg_level level);
struct gg_plan gg_plan_set_rows(const struct ggml_tensor * node, enum gg_level level);
struct gg_plan gg_plan_quantized_rows(const struct ggml_tensor * node, enum gg_level level);
struct gg_plan gg_plan_optimizer(const struct ggml_tensor * node);
