#include "simd_avx512.h"

#include "loops_table.h"
