// The planner of each family of ops. gg_plan_node says which nodes each one is asked about.
#pragma once

#include "kernel.h"

struct gg_plan gg_plan_product(const struct ggml_tensor * node, enum gg_level level);
