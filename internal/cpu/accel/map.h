// Which function computes an op, for single nodes and for the links of chains.
#pragma once

#include "formula.h"

// Returns the map of an op with these parameters, or GG_MAP_NONE.
enum gg_map gg_map_of(enum ggml_op op, const int32_t params[2]);
