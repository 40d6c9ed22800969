#include "simd_int_avx512.h"

#include "weights_loops.h"
