#include "simd_avx2.h"

#define LOOPS gg_cpuaccel_avx2
#include "loops_table.h"
