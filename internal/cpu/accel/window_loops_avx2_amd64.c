#include "simd_avx2.h"

#include "window_loops_table.h"
