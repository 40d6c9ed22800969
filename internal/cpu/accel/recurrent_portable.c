#include "simd_portable.h"

#include "recurrent_loops.h"
