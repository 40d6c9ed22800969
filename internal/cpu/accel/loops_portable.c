#include "simd_portable.h"

#include "loops_table.h"
