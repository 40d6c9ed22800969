#include "simd_avx512.h"

#include "formula_loops.h"
