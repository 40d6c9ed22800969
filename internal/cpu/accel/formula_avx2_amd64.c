#include "simd_avx2.h"

#include "formula_loops.h"
