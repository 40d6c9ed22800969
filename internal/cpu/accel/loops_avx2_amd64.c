#include "simd_avx2.h"

#include "loops_table.h"
