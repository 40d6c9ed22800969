// What CUDA's compiler gives a kernel, for the host's compiler. ./compile puts it before the source.
#pragma once

#include <math.h>

#define STANDIN_MODULE
#include "kernel.h"

#define __device__
#define __global__
#define __noinline__
#define __align__(bytes) alignas(bytes)

// Blocks run one after another, so shared memory can be static. It is all of the module's zero-filled data.
#define __shared__ static
extern "C" __attribute__((visibility("hidden"))) char __bss_start[], _end[];

struct alignas(16) int4 {
    int x, y, z, w;
};

template <typename T> T min(T a, T b) { return a < b ? a : b; }

template <typename T> T max(T a, T b) { return a > b ? a : b; }

template <typename T> T __ldg(const T * at) { return *at; }

template <typename T> T __shfl_xor_sync(unsigned lanes, T value, int bits) {
    return __builtin_bit_cast(T, standin_exchange(lanes, __builtin_bit_cast(unsigned, value), bits));
}

inline unsigned __ballot_sync(unsigned lanes, bool vote) { return standin_exchange(lanes, vote, BALLOT); }

__attribute__((noipa, no_sanitize_thread)) inline float atomicAdd(float * sum, float term) {
    standin_share_word(uintptr_t(sum));
    const float before = *sum;
    *sum               = before + term;
    return before;
}

inline int __clz(unsigned bits) { return bits == 0 ? 32 : __builtin_clz(bits); }

inline int __ffs(unsigned bits) { return __builtin_ffs(bits); }

inline float __int_as_float(int bits) { return __builtin_bit_cast(float, bits); }

inline float __uint_as_float(unsigned bits) { return __builtin_bit_cast(float, bits); }

inline unsigned __float_as_uint(float value) { return __builtin_bit_cast(unsigned, value); }

inline float __saturatef(float x) { return fminf(1, fmaxf(0, x)); }

// These two are never fused into one operation, and ./compile forbids that of all.
inline float __fmul_rn(float a, float b) { return a * b; }

inline float __fadd_rn(float a, float b) { return a + b; }

// ./compile turns each line of PTX into a call of the function that is named after its instruction.
inline float ptx_cvt_f32_f16(unsigned short half) { return __builtin_bit_cast(_Float16, half); }

inline unsigned short ptx_cvt_rn_f16_f32(float value) { return __builtin_bit_cast(unsigned short, _Float16(value)); }

template <typename Parameter> Parameter parameter_of(void (*kernel)(Parameter));

// ./compile adds this for each kernel.
#define STANDIN_KERNEL(name)                                                                          \
    __attribute__((flatten)) static void run_##name() {                                               \
        name(*reinterpret_cast<const decltype(parameter_of(name)) *>(standin_parameter));             \
    }                                                                                                 \
    extern "C" __attribute__((visibility("default"))) const KernelEntry standin_kernel_##name = {     \
        run_##name, sizeof(parameter_of(name)), __bss_start, _end                                     \
    };
