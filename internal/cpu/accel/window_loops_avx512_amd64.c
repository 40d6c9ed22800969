#include "simd_avx512.h"

#include "window_loops_table.h"
