// Kernels that read weights in any stored type, and those that move rows by index.

// Element i of a row of the given type. The block layouts are those of GGUF.
template <int TYPE> __device__ inline float weight(const u8 * row, u32 i);

template <> __device__ inline float weight<TYPE_F32>(const u8 * row, u32 i) { return ((const float *) row)[i]; }

template <> __device__ inline float weight<TYPE_F16>(const u8 * row, u32 i) { return from_f16(((const u16 *) row)[i]); }

template <> __device__ inline float weight<TYPE_BF16>(const u8 * row, u32 i) { return from_bf16(((const u16 *) row)[i]); }

__device__ inline float half_at(const u8 * bytes) { return from_f16(*(const u16 *) bytes); }

// Bytes are fetched in aligned pairs, so that neighbouring elements share a load.
__device__ inline u32 byte_at(const u8 * bytes, u32 i) { return ((const u16 *) bytes)[i / 2] >> i % 2 * 8 & 255; }

// 32 elements: a scale, then 16 bytes whose low nibbles come first.
template <> __device__ inline float weight<TYPE_Q4_0>(const u8 * row, u32 i) {
    const u8 * block = row + i / 32 * 18;
    return half_at(block) * ((int) (byte_at(block + 2, i % 16) >> i / 16 % 2 * 4 & 15) - 8);
}

// 32 elements: a scale, then signed bytes.
template <> __device__ inline float weight<TYPE_Q8_0>(const u8 * row, u32 i) {
    const u8 * block = row + i / 32 * 34;
    return half_at(block) * (signed char) byte_at(block + 2, i % 32);
}

// 256 elements in groups of 32: two scales, a 6-bit factor and offset per group
// packed in 12 bytes, then nibbles, two groups to each run of 32 bytes.
template <> __device__ inline float weight<TYPE_Q4_K>(const u8 * row, u32 i) {
    const u8 * block = row + i / 256 * 144;
    const u32  group = i / 32 % 8;
    const u32  s = block[4 + group % 4], m = block[8 + group % 4], low = block[12 + group % 4];
    const u32  factor = group < 4 ? s & 63 : (low & 15) | s >> 6 << 4;
    const u32  offset = group < 4 ? m & 63 : low >> 4 | m >> 6 << 4;
    const u32  q      = byte_at(block + 16 + group / 2 * 32, i % 32) >> group % 2 * 4 & 15;
    return half_at(block) * factor * q - half_at(block + 2) * offset;
}

// 256 elements in two halves of four groups: 128 bytes of low nibbles, 64 of
// high bit pairs, a signed factor per 16 elements, then the scale.
template <> __device__ inline float weight<TYPE_Q6_K>(const u8 * row, u32 i) {
    const u8 * block = row + i / 256 * 210;
    const u32  half = i / 128 % 2, group = i / 32 % 4;
    const u32  low  = byte_at(block + half * 64, i % 64) >> group / 2 * 4 & 15;
    const u32  high = byte_at(block + 128 + half * 32, i % 32) >> group * 2 & 3;
    return half_at(block + 208) * (signed char) block[192 + i / 16 % 16] * ((int) (low | high << 4) - 32);
}

#define EACH_WEIGHT_TYPE(X) X(TYPE_F32) X(TYPE_F16) X(TYPE_BF16) X(TYPE_Q4_0) X(TYPE_Q8_0) X(TYPE_Q4_K) X(TYPE_Q6_K)

__device__ inline float any_weight(const Tensor & t, At at) {
    const u8 * row = t.at<u8>({ 0, at.y, at.z, at.w });
    switch (t.type) {
#define CASE(TYPE) case TYPE: return weight<TYPE>(row, at.x);
        EACH_WEIGHT_TYPE(CASE)
#undef CASE
    }
    return 0;
}

// dst = a, of the same shape.
KERNEL(dequantize) {
    const u32 i = thread_index();
    if (i < p.dst.count) {
        const At at   = p.dst.element(i);
        *p.dst.at(at) = any_weight(p.a, at);
    }
}

template <int TYPE> __device__ inline float lane_dot(const u8 * row, const Pack<4> * x, u32 packs) {
    float sum = 0;
#pragma unroll 4
    for (u32 k = threadIdx.x % 32; k < packs; k += 32) {
        const Pack<4> v = x[k];
#pragma unroll
        for (u32 j = 0; j < 4; j++) {
            sum += weight<TYPE>(row, k * 4 | j) * v.v[j];
        }
    }
    return sum;
}

// mul_mat for few columns: a warp makes one element. Rows of b are whole, aligned packs.
KERNEL(mat_vec) {
    const u32 i = blockIdx.x * (blockDim.x / 32) + threadIdx.x / 32;
    if (i >= p.dst.count) {
        return;
    }
    const At   at  = p.dst.element(i);
    const u8 * row = p.a.at<u8>({ 0, at.x, at.z / (p.b.ne[2] / p.a.ne[2]), at.w / (p.b.ne[3] / p.a.ne[3]) });
    const auto x   = p.b.at<Pack<4>>({ 0, at.y, at.z, at.w });

    float sum = 0;
    switch (p.a.type) {
#define CASE(TYPE) case TYPE: sum = lane_dot<TYPE>(row, x, p.a.ne[0] / 4); break;
        EACH_WEIGHT_TYPE(CASE)
#undef CASE
    }
    sum = across_lanes<Sum>(sum);
    if (threadIdx.x % 32 == 0) {
        *p.dst.at(at) = sum;
    }
}

// Rows b of table a.
KERNEL(get_rows) {
    const u32 i = thread_index();
    if (i >= p.dst.count) {
        return;
    }
    const At  at  = p.dst.element(i);
    const int row = *p.b.at<int>({ at.y, at.z, at.w, 0 });
    const At  from = { at.x, (u32) row, at.z, at.w };
    if (!in_range(p, row, p.a.ne[1])) {
        *p.dst.at<int>(at) = 0;
    } else if (p.a.type == TYPE_I32) {
        *p.dst.at<int>(at) = *p.a.at<int>(from);
    } else {
        *p.dst.at(at) = any_weight(p.a, from);
    }
}

// Writes the rows of a to rows b of dst.
KERNEL(set_rows) {
    const u32 i = thread_index();
    if (i >= p.a.count) {
        return;
    }
    const At  at    = p.a.element(i);
    const At  entry = p.b.wrapped({ at.y, at.z, at.w, 0 });
    const i64 row   = p.b.type == TYPE_I32 ? *p.b.at<int>(entry) : *p.b.at<i64>(entry);
    if (in_range(p, row, p.dst.ne[1])) {
        store(p.dst, { at.x, (u32) row, at.z, at.w }, *p.a.at(at));
    }
}

// Adds the rows of a to rows b of a zeroed dst. A warp takes each row of a, and
// that of an index's first use adds all its uses, in order.
KERNEL(add_rows_in_order) {
    const int * index = p.b.flat<int>();
    const int   row   = index[blockIdx.x];
    if (!in_range(p, row, p.dst.ne[1])) {
        return;
    }
    float * sum = p.dst.at({ 0, (u32) row, 0, 0 });
    for (u32 base = 0; base < p.b.count; base += 32) {
        const u32 mine = base + threadIdx.x;
        for (u32 uses = __ballot_sync(~0u, mine < p.b.count && index[mine] == row); uses; uses &= uses - 1) {
            const u32 use = base + __ffs(uses) - 1;
            if (use < blockIdx.x) {
                return;
            }
            const float * x = p.a.at({ 0, use, 0, 0 });
            EACH_COLUMN(j) sum[j] += x[j];
        }
    }
}

// The same for so many indices that comparing all pairs would take too long.
KERNEL(add_rows_atomically) {
    const u32 i = thread_index();
    if (i >= p.a.count) {
        return;
    }
    const At  at  = p.a.element(i);
    const int row = p.b.flat<int>()[at.y];
    if (in_range(p, row, p.dst.ne[1])) {
        atomicAdd(p.dst.at({ at.x, (u32) row, 0, 0 }), *p.a.at(at));
    }
}
