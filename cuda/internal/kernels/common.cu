// What every kernel shares. The files of this directory are compiled as one
// unit, this one first, and include nothing, so NVRTC needs no toolkit headers.
// The TYPE_, UNARY_, BINARY_ and size constants are defined by kernels.go.

typedef unsigned char  u8;
typedef unsigned short u16;
typedef unsigned int   u32;
typedef long long      i64;

#define INF __int_as_float(0x7f800000)
#define FLOAT_MAX 3.402823466e38f

// A position along ggml's four dimensions.
struct At {
    u32 x, y, z, w;
};

// Mirrors kernels.Tensor. A tensor has fewer than 2^31 elements.
struct Tensor {
    char * data; // null for an absent operand
    i64    nb[4];
    u32    ne[4];
    int    type;
    u32    count;

    __device__ u32 rows() const { return ne[1] * ne[2] * ne[3]; }

    // The position of row r.
    __device__ At row(u32 r) const {
        const u32 plane = r / ne[1], w = plane / ne[2];
        return { 0, r - plane * ne[1], plane - w * ne[2], w };
    }

    // The position of element i in logical order.
    __device__ At element(u32 i) const {
        if (ne[0] == count) {
            return { i, 0, 0, 0 };
        }
        const u32 r  = i / ne[0];
        At        at = row(r);
        at.x         = i - r * ne[0];
        return at;
    }

    // The position that a broadcast of this tensor shows at p.
    __device__ At wrapped(At p) const { return { wrap(p.x, ne[0]), wrap(p.y, ne[1]), wrap(p.z, ne[2]), wrap(p.w, ne[3]) }; }

    static __device__ u32 wrap(u32 i, u32 n) { return i < n ? i : n == 1 ? 0 : i % n; }

    template <typename T = float> __device__ T * at(At p) const {
        return (T *) (data + p.x * nb[0] + p.y * nb[1] + p.z * nb[2] + p.w * nb[3]);
    }

    template <typename T = float> __device__ T * flat() const { return (T *) data; }
};

// Mirrors kernels.Args, the one parameter of every kernel.
struct Args {
    Tensor dst, a, b, c, d, e;
    int    i[8];
    float  f[8];

    volatile int * bad_index; // set to 1 by any thread that skips an index out of range
};

#define KERNEL(name) extern "C" __global__ void name(const Args p)

__device__ inline u32 thread_index() { return blockIdx.x * blockDim.x + threadIdx.x; }

__device__ inline float from_f16(u16 h) {
    float v;
    asm("cvt.f32.f16 %0, %1;" : "=f"(v) : "h"(h));
    return v;
}

__device__ inline u16 to_f16(float v) {
    u16 h;
    asm("cvt.rn.f16.f32 %0, %1;" : "=h"(h) : "f"(v));
    return h;
}

__device__ inline float from_bf16(u16 h) { return __uint_as_float((u32) h << 16); }

// Rounds to nearest, ties to even, and keeps NaN a NaN.
__device__ inline u16 to_bf16(float v) {
    const u32 bits = __float_as_uint(v);
    return v != v ? bits >> 16 | 0x40 : (bits + 0x7fff + (bits >> 16 & 1)) >> 16;
}

// Reads an element of an F32, F16, BF16 or I32 tensor.
__device__ inline float load(const Tensor & t, At p) {
    if (t.type == TYPE_F32) {
        return *t.at(p);
    }
    if (t.type == TYPE_I32) {
        return *t.at<int>(p);
    }
    const u16 h = *t.at<u16>(p);
    return t.type == TYPE_F16 ? from_f16(h) : from_bf16(h);
}

__device__ inline void store(const Tensor & t, At p, float v) {
    if (t.type == TYPE_F32) {
        *t.at(p) = v;
    } else if (t.type == TYPE_I32) {
        *t.at<int>(p) = (int) v;
    } else {
        *t.at<u16>(p) = t.type == TYPE_F16 ? to_f16(v) : to_bf16(v);
    }
}

// W adjacent floats that move as one access.
template <int W> struct __align__(4 * W) Pack {
    float v[W];
};

struct Sum {
    template <typename T> __device__ T operator()(T a, T b) const { return a + b; }
};

struct Max {
    __device__ float operator()(float a, float b) const { return fmaxf(a, b); }

    __device__ int operator()(int a, int b) const { return max(a, b); }
};

// Combines v over each aligned group of `lanes` lanes of a whole warp.
template <typename Op, typename T> __device__ inline T across_lanes(T v, int lanes = 32) {
    for (int step = lanes / 2; step > 0; step /= 2) {
        v = Op()(v, __shfl_xor_sync(~0u, v, step));
    }
    return v;
}

// Combines v over a block of whole warps, in a fixed order. Every thread gets the result.
template <typename Op, typename T> __device__ inline T across_block(T v) {
    __shared__ T of_warp[32];
    v = across_lanes<Op>(v);
    if (blockDim.x == 32) {
        return v;
    }
    __syncthreads();
    if (threadIdx.x % 32 == 0) {
        of_warp[threadIdx.x / 32] = v;
    }
    __syncthreads();
    v = of_warp[0];
    for (u32 w = 1; w < blockDim.x / 32; w++) {
        v = Op()(v, of_warp[w]);
    }
    return v;
}

__device__ inline bool in_range(const Args & p, i64 index, u32 limit) {
    if (index >= 0 && index < limit) {
        return true;
    }
    *p.bad_index = 1;
    return false;
}
