#include "simd_avx512.h"

#define LOOPS gg_cpuaccel_avx512
#include "loops_table.h"
