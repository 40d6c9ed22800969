// Elementwise ops are ggml's at this level, so nothing evaluates a formula.
#include "formula.h"

const struct gg_formula_loops gg_formula_loops_portable = { 0 };
