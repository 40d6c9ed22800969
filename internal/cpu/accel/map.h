// Which of the elementwise loops computes an op, for single nodes and for the links of chains.
#pragma once

#include "walk.h"

// Returns the map of an op with these parameters, or GG_MAP_NONE.
enum gg_map gg_map_of(enum ggml_op op, const int32_t params[2]);

// Returns the form of map that suits the walk's runs, which it may shorten, or GG_MAP_NONE.
// If the map is not binary, the walk's second operand is its constants.
enum gg_map gg_fit_map(enum gg_map map, struct gg_walk * walk, bool binary);
