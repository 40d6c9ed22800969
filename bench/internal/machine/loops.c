// The loops, compiled for each vector width and chosen at run time.
#include "loops.h"

#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

enum {
    CHAINS  = 12, // independent sums: enough to hide the latency of an addition
    STREAMS = 4,  // places read at once: one alone does not keep the memory system busy
};

struct loops {
    const char * name;
    float (*multiply_add)(int64_t operations);
    float (*read)(const char * data, size_t size);
};

#define DEFINE_LOOPS(loops_name, title, target, bytes)                                       \
    typedef float loops_name##_vec __attribute__((vector_size(bytes)));                      \
    target static float loops_name##_total(const loops_name##_vec * sums, int n) {           \
        float total = 0;                                                                     \
        for (int i = 0; i < n; i++) {                                                        \
            for (size_t lane = 0; lane < bytes / sizeof(float); lane++) {                    \
                total += sums[i][lane];                                                      \
            }                                                                                \
        }                                                                                    \
        return total;                                                                        \
    }                                                                                        \
    target static float loops_name##_multiply_add(int64_t operations) {                      \
        loops_name##_vec sums[CHAINS];                                                       \
        for (int i = 0; i < CHAINS; i++) {                                                   \
            sums[i] = (loops_name##_vec){(float) i, (float) operations};                     \
        }                                                                                    \
        for (; operations > 0; operations -= 2 * CHAINS * (int) (bytes / sizeof(float))) {   \
            for (int i = 0; i < CHAINS; i++) {                                               \
                sums[i] = sums[i] * 0.5f + 3.0f;                                             \
            }                                                                                \
        }                                                                                    \
        return loops_name##_total(sums, CHAINS);                                             \
    }                                                                                        \
    target static float loops_name##_read(const char * data, size_t size) {                  \
        loops_name##_vec sums[STREAMS] = {0}, v;                                             \
        for (size_t at = 0; at + bytes <= size / STREAMS; at += bytes) {                     \
            for (int i = 0; i < STREAMS; i++) {                                              \
                memcpy(&v, data + i * (size / STREAMS) + at, bytes);                         \
                sums[i] += v;                                                                \
            }                                                                                \
        }                                                                                    \
        return loops_name##_total(sums, STREAMS);                                            \
    }                                                                                        \
    static const struct loops loops_name = {title, loops_name##_multiply_add, loops_name##_read};

DEFINE_LOOPS(narrow, "128-bit vectors", , 16)
#if defined(__x86_64__)
DEFINE_LOOPS(avx2, "AVX2", __attribute__((target("avx2,fma"))), 32)
DEFINE_LOOPS(avx512, "AVX-512", __attribute__((target("avx512f"))), 64)
#endif

static bool avx512_allowed;

void machine_allow_avx512(bool allowed) { avx512_allowed = allowed; }

static const struct loops * widest(void) {
#if defined(__x86_64__)
    if (avx512_allowed) {
        return &avx512;
    }
    if (__builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma")) {
        return &avx2;
    }
#endif
    return &narrow;
}

const char * machine_vector_unit(void) { return widest()->name; }

float machine_multiply_add(int64_t operations) { return widest()->multiply_add(operations); }

float machine_read(const void * data, size_t size) { return widest()->read(data, size); }

void * machine_block(size_t size) {
    void * block;
    if (posix_memalign(&block, 2 << 20, size) != 0) {
        return NULL;
    }
#ifdef MADV_HUGEPAGE
    madvise(block, size, MADV_HUGEPAGE);
#endif
    return memset(block, 0x3c, size); // pages never written would all be one page of zeros
}
