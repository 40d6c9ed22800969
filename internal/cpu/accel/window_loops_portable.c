#include "simd_portable.h"

#include "window_loops_table.h"
