// Kernels in which each thread makes one element, or four adjacent ones.

__device__ inline float sigmoid(float x) { return 1 / (1 + expf(-x)); }

__device__ inline float hard_sigmoid(float x) { return fminf(1, fmaxf(0, (x + 3) / 6)); }

// Kept out of line, so that the cheap functions do not pay for these in registers.
__device__ __noinline__ float costly_unary(int fn, float x, float s, float t) {
    switch (fn) {
        case UNARY_ABS:          return fabsf(x);
        case UNARY_SGN:          return (x > 0) - (x < 0);
        case UNARY_NEG:          return -x;
        case UNARY_TANH:         return tanhf(x);
        case UNARY_ELU:          return x > 0 ? x : expm1f(x);
        case UNARY_SIGMOID:      return sigmoid(x);
        case UNARY_GELU:         return 0.5f * x * (1 + tanhf(0.7978845608f * x * (1 + 0.044715f * x * x)));
        case UNARY_GELU_QUICK:   return x * sigmoid(1.702f * x);
        case UNARY_GELU_ERF:     return 0.5f * x * (1 + erff(0.7071067812f * x));
        case UNARY_SILU:         return x * sigmoid(x);
        case UNARY_SILU_SLOPE:   return sigmoid(x) * (1 + x * (1 - sigmoid(x)));
        case UNARY_HARD_SWISH:   return x * hard_sigmoid(x);
        case UNARY_HARD_SIGMOID: return hard_sigmoid(x);
        case UNARY_EXP:          return expf(x);
        case UNARY_EXPM1:        return expm1f(x);
        case UNARY_SOFTPLUS:     return x > 20 ? x : log1pf(expf(x));
        case UNARY_FLOOR:        return floorf(x);
        case UNARY_CEIL:         return ceilf(x);
        case UNARY_ROUND:        return roundf(x);
        case UNARY_TRUNC:        return truncf(x);
        case UNARY_SQR:          return x * x;
        case UNARY_SQRT:         return sqrtf(x);
        case UNARY_LOG:          return logf(x);
        case UNARY_SIN:          return sinf(x);
        case UNARY_COS:          return cosf(x);
        case UNARY_CLAMP:        return fmaxf(fminf(x, t), s);
        case UNARY_LEAKY_RELU:   return x > 0 ? x : x < 0 ? s * x : 0;
        case UNARY_OAI_GATE:     return fminf(x, t) * sigmoid(s * fminf(x, t));
        default:                 return fmaxf(fminf(x, t), -t) + 1; // UNARY_OAI_LINEAR
    }
}

template <int W> __device__ inline void apply_unary(Pack<W> & x, int fn, float s, float t) {
    if (fn == UNARY_IDENTITY) {
        return;
    }
#pragma unroll
    for (int j = 0; j < W; j++) {
        const float v = x.v[j];
        x.v[j]        = fn == UNARY_RELU   ? (v > 0 ? v : 0) :
                        fn == UNARY_STEP   ? (float) (v > 0) :
                        fn == UNARY_AFFINE ? v * s + t :
                                             costly_unary(fn, v, s, t);
    }
}

// With W = 4 the tensors are F32 and described in packs, except that an operand
// whose nb[0] is 0 holds one float for a whole row.
template <int W> __device__ inline Pack<W> load_pack(const Tensor & t, At at) {
    at = t.wrapped(at);
    if (W > 1 && t.nb[0] != 0) {
        return *t.at<Pack<W>>(at);
    }
    const float v = W > 1 ? *t.at(at) : load(t, at);
    Pack<W>     x;
    for (int j = 0; j < W; j++) {
        x.v[j] = v;
    }
    return x;
}

// dst = h(f(a) op g(b)), with a and b broadcast. i = f, g, h, op; f = two
// arguments for each function. Without a, f(a) is its second argument; without b, op is skipped.
template <int W> __device__ inline void map(const Args & p) {
    const u32 i = thread_index();
    if (i >= p.dst.count) {
        return;
    }
    const At at = p.dst.element(i);
    Pack<W>  x  = {}, y = {};
    if (p.a.data) {
        x = load_pack<W>(p.a, at);
    }
    if (p.b.data) {
        y = load_pack<W>(p.b, at);
    }
    apply_unary(x, p.i[0], p.f[0], p.f[1]);
    if (p.b.data) {
        apply_unary(y, p.i[1], p.f[2], p.f[3]);
        const int op = p.i[3];
#pragma unroll
        for (int j = 0; j < W; j++) {
            const float u = x.v[j], v = y.v[j];
            x.v[j] = op == BINARY_ADD ? u + v : op == BINARY_MUL ? u * v : op == BINARY_SUB ? u - v : u / v;
        }
    }
    apply_unary(x, p.i[2], p.f[4], p.f[5]);
    if (W > 1) {
        *p.dst.at<Pack<W>>(at) = x;
    } else {
        store(p.dst, at, x.v[0]);
    }
}

KERNEL(map1) { map<1>(p); }

KERNEL(map4) { map<4>(p); }

// Copies a into dst in logical order, whatever their shapes. With i[0] > 0 the
// elements are that many opaque bytes; otherwise they are converted.
KERNEL(copy) {
    const u32 i = thread_index();
    if (i >= p.dst.count) {
        return;
    }
    const At from = p.a.element(i), to = p.dst.element(i);
    switch (p.i[0]) {
        case 1:  *p.dst.at<u8>(to) = *p.a.at<u8>(from); break;
        case 2:  *p.dst.at<u16>(to) = *p.a.at<u16>(from); break;
        case 4:  *p.dst.at<u32>(to) = *p.a.at<u32>(from); break;
        case 8:  *p.dst.at<i64>(to) = *p.a.at<i64>(from); break;
        case 16: *p.dst.at<int4>(to) = *p.a.at<int4>(from); break;
        default: store(p.dst, to, load(p.a, from));
    }
}

// dst[i] = f[0] + f[1] * i
KERNEL(arange) {
    const u32 i = thread_index();
    if (i < p.dst.count) {
        p.dst.flat()[i] = __fadd_rn(p.f[0], __fmul_rn(p.f[1], i));
    }
}

// dst = a, with f[0] beyond diagonal i[0].
KERNEL(diag_mask) {
    const u32 i = thread_index();
    if (i < p.dst.count) {
        const At at   = p.dst.element(i);
        *p.dst.at(at) = at.x > at.y + p.i[0] ? p.f[0] : *p.a.at(at);
    }
}

__device__ inline u32 mix32(u32 h) {
    h = (h ^ h >> 16) * 0x85ebca6bu;
    h = (h ^ h >> 13) * 0xc2b2ae35u;
    return h ^ h >> 16;
}

// The mask of custom_op.h: a is the input, b the seed, f[0] the rate.
KERNEL(dropout) {
    const u32 i = thread_index();
    if (i < p.dst.count) {
        const bool kept = mix32(i * 0x9e3779b1u + mix32(*p.b.flat<u32>())) >> 8 >= (u32) (p.f[0] * 16777216);
        p.dst.flat()[i] = kept ? p.a.flat()[i] * (1 / (1 - p.f[0])) : 0;
    }
}

// dst is the parameter, a its gradient, b and c its moments, and d the settings.
KERNEL(adamw) {
    const u32 i = thread_index();
    if (i >= p.dst.count) {
        return;
    }
    const float * h    = p.d.flat();
    const float   rate = h[0], beta1 = h[1], beta2 = h[2], eps = h[3], decay = h[4], unbias1 = h[5], unbias2 = h[6];

    const float w = p.dst.flat()[i], g = p.a.flat()[i];
    const float m = p.b.flat()[i] * beta1 + g * (1 - beta1);
    const float v = p.c.flat()[i] * beta2 + g * g * (1 - beta2);

    p.b.flat()[i]   = m;
    p.c.flat()[i]   = v;
    p.dst.flat()[i] = w * (1 - rate * decay) - rate * (m * unbias1) / (sqrtf(v * unbias2) + eps);
}

// dst is the parameter, a its gradient, and b the settings.
KERNEL(sgd) {
    const u32 i = thread_index();
    if (i < p.dst.count) {
        const float rate = p.b.flat()[0], decay = p.b.flat()[1];
        p.dst.flat()[i] = p.dst.flat()[i] * (1 - rate * decay) - rate * p.a.flat()[i];
    }
}

// Mirrors kernels.Parcel.
struct Parcel {
    u8 * to;
    i64  count;
    u8   bytes[PARCEL_BYTES];
};

// Uploads bytes that travel as the launch's own parameter, which spares the
// stream a switch to the copy engine and back.
extern "C" __global__ void deliver(const Parcel p) {
    if (threadIdx.x < p.count) {
        p.to[threadIdx.x] = p.bytes[threadIdx.x];
    }
}
