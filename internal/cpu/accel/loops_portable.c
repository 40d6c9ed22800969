// The inner loops for any processor, in the compiler's generic vectors.
#include <string.h>

#define TARGET
#define LOOPS gg_loops_portable

enum { LANES = 4 };
typedef float vec __attribute__((vector_size(LANES * sizeof(float))));
typedef int   lanes;

static inline lanes first_lanes(int n) { return n; }
static inline void  store(float * p, vec v) { memcpy(p, &v, sizeof(v)); }
static inline vec   splat(float x) { return (vec){x, x, x, x}; }
static inline vec   mul_add(vec a, vec b, vec c) { return a * b + c; }
static inline float sum(vec v) { return (v[0] + v[2]) + (v[1] + v[3]); }

static inline vec load(const float * p) {
    vec v;
    memcpy(&v, p, sizeof(v));
    return v;
}

static inline vec load_lanes(const float * p, lanes n) {
    return n == LANES ? load(p) : (vec){p[0], n > 1 ? p[1] : 0, n > 2 ? p[2] : 0, 0};
}

static inline void store_lanes(float * p, vec v, lanes n) {
    for (int i = 0; i < LANES; i++) {
        if (i < n) {
            p[i] = v[i];
        }
    }
}

#include "loops_sparse.h"
