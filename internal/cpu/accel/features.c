// What the linked ggml's CPU kernels were compiled for.
#include <ggml-backend.h>
#include <pthread.h>

#include "kernel.h"

static pthread_once_t once = PTHREAD_ONCE_INIT;
static bool           avx2, avx512;

static void ask_ggml(void) {
    ggml_backend_reg_t reg = ggml_backend_dev_backend_reg(ggml_backend_dev_by_type(GGML_BACKEND_DEVICE_TYPE_CPU));

    const ggml_backend_get_features_t features =
        (ggml_backend_get_features_t) ggml_backend_reg_get_proc_address(reg, "ggml_backend_get_features");
    for (const struct ggml_backend_feature * f = features ? features(reg) : NULL; f != NULL && f->name != NULL; f++) {
        avx2 |= strcmp(f->name, "AVX2") == 0;
        avx512 |= strcmp(f->name, "AVX512") == 0;
    }
}

bool gg_ggml_has_avx2(void) {
    pthread_once(&once, ask_ggml);
    return avx2;
}

bool gg_ggml_has_avx512(void) {
    pthread_once(&once, ask_ggml);
    return avx512;
}
