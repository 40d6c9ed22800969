// The calls whose answer depends on the toolkit's version. toolkit.cpp passes them on with it.
#pragma once

#include "standin.h"

EXPORTED int standin_blas_create(handle * h, int oldest_architecture);
EXPORTED int standin_nvrtc_version(int * major, int * minor, int toolkit);
EXPORTED int standin_nvrtc_count_archs(int * count, int oldest_architecture);
EXPORTED int standin_nvrtc_archs(int * archs, int oldest_architecture);
