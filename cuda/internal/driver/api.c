#include "api.h"

#include <dlfcn.h>

#define DEFINE(name, parameters, arguments) \
    static int(*bound_##name) parameters;   \
    int gg_##name parameters { return bound_##name arguments; }

#define DEFINE_IN_CONTEXT(name, parameters, arguments)    \
    static int(*bound_##name) parameters;                 \
    int gg_##name(handle in, UNWRAP parameters) {         \
        const int failed = bound_cuCtxSetCurrent(in);     \
        return failed ? -failed : bound_##name arguments; \
    }

DRIVER_CALLS(DEFINE)
DRIVER_CONTEXT_CALLS(DEFINE_IN_CONTEXT)
CUBLAS_CALLS(DEFINE_IN_CONTEXT)
NVRTC_CALLS(DEFINE)

#define BIND(name, parameters, arguments)          \
    if (!(bound_##name = dlsym(library, #name))) { \
        return #name;                              \
    }

const char * gg_bind_driver(void * library) {
    DRIVER_CALLS(BIND)
    DRIVER_CONTEXT_CALLS(BIND)
    return NULL;
}

const char * gg_bind_cublas(void * library) {
    CUBLAS_CALLS(BIND)
    return NULL;
}

const char * gg_bind_nvrtc(void * library) {
    NVRTC_CALLS(BIND)
    return NULL;
}

int gg_launch(handle in, handle s, handle kernel, unsigned blocks_x, unsigned blocks_y, unsigned threads, void * parameter) {
    return gg_cuLaunchKernel(in, kernel, blocks_x, blocks_y, 1, threads, 1, 1, 0, s, &parameter, NULL);
}
