#define _GNU_SOURCE

#include "cblas_loader.h"

#include <dlfcn.h>
#include <ggml.h>
#include <stdatomic.h>

enum { COLUMN_MAJOR = 102, AS_IS = 111, TRANSPOSED = 112 };

static void (*sgemm)(int, int, int, int, int, int, float, const float *, int, const float *, int, float, float *, int);
static void (*sgemv)(int, int, int, int, float, const float *, int, const float *, int, float, float *, int);
static void (*sger)(int, int, int, float, const float *, int, const float *, int, float *, int);
static atomic_bool is_open;

static const char * path_of(const void * address) {
    Dl_info info;
    return dladdr(address, &info) ? info.dli_fname : NULL;
}

// The address of a function could be that of a stub in the executable; that of the version text cannot.
const char * gg_ggml_path(void) {
    return path_of(ggml_version());
}

// OpenBLAS starts a pool as it loads, whose threads would compete with ggml's.
static void stop_threads(void * library) {
    void (*set_threads)(int) = dlsym(library, "openblas_set_num_threads");
    int (*end_pool)(void)    = dlsym(library, "blas_thread_shutdown_");
    if (set_threads != NULL) {
        set_threads(1);
    }
    if (end_pool != NULL) {
        end_pool();
    }
}

const char * gg_cblas_open(const char * name) {
    // A library that the program has loaded for itself keeps the threads that the program gave it.
    void *     library = dlopen(name, RTLD_LAZY | RTLD_LOCAL | RTLD_NOLOAD);
    const bool ours    = library == NULL;
    if (ours && (library = dlopen(name, RTLD_LAZY | RTLD_LOCAL)) == NULL) {
        return NULL;
    }
    sgemm = dlsym(library, "cblas_sgemm");
    sgemv = dlsym(library, "cblas_sgemv");
    sger  = dlsym(library, "cblas_sger");
    if (sgemm == NULL || sgemv == NULL || sger == NULL) {
        dlclose(library);
        return NULL;
    }
    if (ours) {
        stop_threads(library);
    }
    is_open = true;
    return path_of(sgemm);
}

bool gg_cblas_is_open(void) {
    return is_open;
}

void gg_sgemm(bool trans_a, bool trans_b, int m, int n, int k, float alpha, const float * a, int lda, const float * b, int ldb,
              float beta, float * c, int ldc) {
    sgemm(COLUMN_MAJOR, trans_a ? TRANSPOSED : AS_IS, trans_b ? TRANSPOSED : AS_IS, m, n, k, alpha, a, lda, b, ldb, beta, c, ldc);
}

void gg_sgemv(bool trans, int m, int n, float alpha, const float * a, int lda, const float * x, float beta, float * y) {
    sgemv(COLUMN_MAJOR, trans ? TRANSPOSED : AS_IS, m, n, alpha, a, lda, x, 1, beta, y, 1);
}

void gg_sger(int m, int n, float alpha, const float * x, const float * y, float * a, int lda) {
    sger(COLUMN_MAJOR, m, n, alpha, x, 1, y, 1, a, lda);
}
