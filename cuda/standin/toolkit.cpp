// This is all of libcublas.so.MAJOR and libnvrtc.so.MAJOR. They find their other calls in libcuda.so.1.
#include "toolkit.h"

// CUDA 13 dropped the GPUs before Turing.
constexpr int OLDEST_ARCHITECTURE = MAJOR >= 13 ? 75 : 50;

int cublasCreate_v2(handle * h) { return standin_blas_create(h, OLDEST_ARCHITECTURE); }

int nvrtcVersion(int * major, int * minor) { return standin_nvrtc_version(major, minor, MAJOR); }

int nvrtcGetNumSupportedArchs(int * count) { return standin_nvrtc_count_archs(count, OLDEST_ARCHITECTURE); }

int nvrtcGetSupportedArchs(int * archs) { return standin_nvrtc_archs(archs, OLDEST_ARCHITECTURE); }
