// Fused nodes, as abi/chain.h describes them.
#pragma once

#include "../../abi/chain.h"
#include "kernel.h"

// Reports whether a link can have this op, whose first parameter is given.
bool gg_can_link(enum ggml_op op, int32_t function);

// The kernel that runs all of a node's links: of a chain, or of an epilogue that the node's own kernel leaves undone.
void gg_run_links(const struct gg_team * team, const struct ggml_tensor * node);
