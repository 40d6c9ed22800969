// Sums, norms and the softmax family. No result depends on the order in which
// blocks run. Kernels that take a block per row need rows of adjacent F32, and
// may overwrite an operand: each element is last read by the thread that writes it.

// Folds a onto the smaller shape b, whose data is not used: output o is the sum
// of the elements of a that a repeat of b would fill from o, times f[0].
// A block makes i[0] outputs, and its other threads share their terms.
// blockIdx.y takes every gridDim.y-th share, and writes a plane of dst of its own.
KERNEL(fold) {
    __shared__ float partial[1024];

    const u32 outputs = p.i[0], sharers = blockDim.x / outputs;
    const u32 sharer = threadIdx.x / outputs, o = blockIdx.x * outputs + threadIdx.x % outputs;

    float sum = 0;
    if (o < p.b.count) {
        const char * first = p.a.at<char>(p.b.element(o));
#pragma unroll 4
        for (u32 term = blockIdx.y * sharers + sharer; term < p.c.count; term += gridDim.y * sharers) {
            const At r = p.c.element(term); // c has the shape and strides of the repeats
            sum += *(const float *) (first + r.x * p.c.nb[0] + r.y * p.c.nb[1] + r.z * p.c.nb[2] + r.w * p.c.nb[3]);
        }
    }
    partial[threadIdx.x] = sum;
    for (u32 half = sharers / 2; half > 0; half /= 2) {
        __syncthreads();
        if (sharer < half) {
            partial[threadIdx.x] += partial[threadIdx.x + half * outputs];
        }
    }
    if (sharer == 0 && o < p.b.count) {
        p.dst.flat()[(i64) blockIdx.y * p.b.count + o] = partial[threadIdx.x] * p.f[0];
    }
}

// One block counts the equal elements of a and b.
KERNEL(count_equal) {
    int equal = 0;
    for (u32 i = threadIdx.x; i < p.a.count; i += blockDim.x) {
        const At at = p.a.element(i);
        equal += *p.a.at<int>(at) == *p.b.at<int>(at);
    }
    equal = across_block<Sum>(equal);
    if (threadIdx.x == 0) {
        *p.dst.flat<i64>() = equal;
    }
}

#define EACH_COLUMN(j) for (u32 j = threadIdx.x; j < p.a.ne[0]; j += blockDim.x)

__device__ inline float * block_row(const Tensor & t) { return t.at(t.row(blockIdx.x)); }

__device__ inline float row_max(const Args & p, const float * x) {
    float top = -INF;
    EACH_COLUMN(j) top = fmaxf(top, x[j]);
    return across_block<Max>(top);
}

__device__ inline float row_dot(const Args & p, const float * x, const float * y) {
    float sum = 0;
    EACH_COLUMN(j) sum += x[j] * y[j];
    return across_block<Sum>(sum);
}

__device__ inline float row_sum_exp(const Args & p, const float * x, float top) {
    float sum = 0;
    EACH_COLUMN(j) sum += expf(x[j] - top);
    return across_block<Sum>(sum);
}

// Of equal maxima the last wins, as on the CPU.
KERNEL(argmax) {
    const float * x    = block_row(p.a);
    const float   top  = row_max(p, x);
    int           last = 0;
    EACH_COLUMN(j) last = x[j] == top ? j : last;
    last = across_block<Max>(last);
    if (threadIdx.x == 0) {
        p.dst.flat<int>()[blockIdx.x] = last;
    }
}

// In the norms f[0] is epsilon.
KERNEL(layer_norm) {
    const float * x = block_row(p.a);
    float *       y = block_row(p.dst);

    float sum = 0, squares = 0;
    EACH_COLUMN(j) sum += x[j];
    const float mean = across_block<Sum>(sum) / p.a.ne[0];
    EACH_COLUMN(j) squares += (x[j] - mean) * (x[j] - mean);
    const float scale = 1 / sqrtf(across_block<Sum>(squares) / p.a.ne[0] + p.f[0]);
    EACH_COLUMN(j) y[j] = (x[j] - mean) * scale;
}

KERNEL(rms_norm) {
    const float * x     = block_row(p.a);
    float *       y     = block_row(p.dst);
    const float   scale = 1 / sqrtf(row_dot(p, x, x) / p.a.ne[0] + p.f[0]);
    EACH_COLUMN(j) y[j] = x[j] * scale;
}

KERNEL(l2_norm) {
    const float * x     = block_row(p.a);
    float *       y     = block_row(p.dst);
    const float   scale = 1 / fmaxf(sqrtf(row_dot(p, x, x)), p.f[0]);
    EACH_COLUMN(j) y[j] = x[j] * scale;
}

// a is the gradient of the result, b the input.
KERNEL(rms_norm_back) {
    const float *g = block_row(p.a), *x = block_row(p.b);
    float *      dx = block_row(p.dst);

    const float mean_square = row_dot(p, x, x) / p.a.ne[0] + p.f[0];
    const float along       = row_dot(p, x, g) / p.a.ne[0] / mean_square;
    const float scale       = 1 / sqrtf(mean_square);
    EACH_COLUMN(j) dx[j] = (g[j] - x[j] * along) * scale;
}

// ALiBi's factor for the mask of one attention head.
__device__ inline float head_slope(float max_bias, u32 head, u32 heads) {
    if (max_bias <= 0) {
        return 1;
    }
    const u32   whole = 1u << 31 - __clz(heads);
    const float steps = head < whole ? head + 1 : head - whole + 0.5f;
    return exp2f(-max_bias * steps / whole);
}

// softmax(a * f[0] + slope * b), with optional mask b and sinks c; f[1] is the ALiBi bias.
KERNEL(soft_max) {
    const At      at    = p.a.row(blockIdx.x);
    const float * x     = p.a.at(at);
    float *       y     = p.dst.at(at);
    const float   slope = head_slope(p.f[1], at.z, p.a.ne[2]);
    const float   sink  = p.c.data ? p.c.flat()[at.z] : -INF;

    EACH_COLUMN(j) y[j] = x[j] * p.f[0] + (p.b.data ? slope * load(p.b, p.b.wrapped({ j, at.y, at.z, at.w })) : 0);
    const float top   = fmaxf(row_max(p, y), sink);
    const float scale = 1 / (row_sum_exp(p, y, top) + expf(sink - top));
    EACH_COLUMN(j) y[j] = expf(y[j] - top) * scale;
}

// a is the gradient of the result, b the result, f[0] the scale.
KERNEL(soft_max_back) {
    const float *g = block_row(p.a), *y = block_row(p.b);
    float *      dx    = block_row(p.dst);
    const float  along = row_dot(p, g, y);
    EACH_COLUMN(j) dx[j] = (g[j] - along) * y[j] * p.f[0];
}

// The loss of each row of logits a against labels b.
KERNEL(cross_entropy) {
    const float *x = block_row(p.a), *labels = block_row(p.b);
    const float  top = row_max(p, x), log_sum = logf(row_sum_exp(p, x, top));

    float loss = 0;
    EACH_COLUMN(j) loss -= labels[j] == 0 ? 0 : labels[j] * (x[j] - top - log_sum); // a masked logit is -infinity
    loss = across_block<Sum>(loss);
    if (threadIdx.x == 0) {
        p.dst.flat()[blockIdx.x] = loss;
    }
}

