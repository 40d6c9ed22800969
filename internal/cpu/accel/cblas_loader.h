// A CBLAS that is opened at run time. Its matrices are column-major, and each call runs on the calling thread.
#pragma once

#include <stdbool.h>

// Returns the path of the loaded libggml-base, or NULL.
const char * gg_ggml_path(void);

// Opens the named library and returns its path, or NULL if it is missing or no CBLAS. Call it from one thread, until it succeeds.
const char * gg_cblas_open(const char * name);

bool gg_cblas_is_open(void);

void gg_sgemm(bool trans_a, bool trans_b, int m, int n, int k, float alpha, const float * a, int lda, const float * b, int ldb,
              float beta, float * c, int ldc);
void gg_sgemv(bool trans, int m, int n, float alpha, const float * a, int lda, const float * x, float beta, float * y);
void gg_sger(int m, int n, float alpha, const float * x, const float * y, float * a, int lda);
