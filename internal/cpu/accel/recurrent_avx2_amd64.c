#include "simd_avx2.h"

#include "recurrent_loops.h"
