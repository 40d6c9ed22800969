#include "simd_int_avx2.h"

#include "weights_loops.h"
