#include "simd_avx512.h"

#include "recurrent_loops.h"
