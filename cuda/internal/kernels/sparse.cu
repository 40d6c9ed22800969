// Products with CSR matrices, whose patterns are already validated. All are deterministic.
//
// The dense operand is read at random, so the products sweep the matrix once for
// each band of features, narrow enough for that band to stay in the L2 cache.

// The row that holds stored entry k.
__device__ inline u32 row_of_entry(const Tensor & row_ptr, int k) {
    u32 low = 0, high = row_ptr.count - 1;
    while (high - low > 1) {
        const u32 middle = (low + high) / 2;
        if (row_ptr.flat<int>()[middle] <= k) {
            low = middle;
        } else {
            high = middle;
        }
    }
    return low;
}

// dst[k] = the row of entry k, for row pointers a.
KERNEL(csr_rows) {
    const u32 k = thread_index();
    if (k < p.dst.count) {
        p.dst.flat<int>()[k] = row_of_entry(p.a, k);
    }
}

// dst[k] = a[b[k]]
KERNEL(gather) {
    const u32 k = thread_index();
    if (k < p.dst.count) {
        const int from  = p.b.flat<int>()[k];
        p.dst.flat()[k] = in_range(p, from, p.a.count) ? p.a.flat()[from] : 0;
    }
}

// Writes values a to rows b and columns c of a zeroed dst.
KERNEL(csr_scatter) {
    const u32 k = thread_index();
    if (k < p.a.count) {
        *p.dst.at({ p.c.flat<u32>()[k], p.b.flat<u32>()[k], 0, 0 }) = p.a.flat()[k];
    }
}

// Reads rows b and columns c of a.
KERNEL(csr_sample) {
    const u32 k = thread_index();
    if (k < p.dst.count) {
        p.dst.flat()[k] = *p.a.at({ p.c.flat<u32>()[k], p.b.flat<u32>()[k], 0, 0 });
    }
}

// In the products 1 << i[0] lanes share an item of work, each with its own pack
// of W features, and blockIdx.y is the band.
struct Share {
    u32 item, pack;

    __device__ Share(const Args & p) :
        item(blockIdx.x * (blockDim.x >> p.i[0]) + (threadIdx.x >> p.i[0])),
        pack(blockIdx.y << p.i[0] | (threadIdx.x & (1 << p.i[0]) - 1)) {}
};

template <int W> __device__ inline Pack<W> & pack_of(const Tensor & t, u32 row, u32 pack) {
    return ((Pack<W> *) (t.data + row * t.nb[1]))[pack];
}

// Adds entries [from, to) of values a and columns c, times the rows of d.
template <int W> __device__ inline void add_entries(Pack<W> & sum, const Args & p, u32 from, u32 to, u32 pack) {
#pragma unroll 4
    for (u32 k = from; k < to; k++) {
        const float   value = __ldg(p.a.flat() + k);
        const Pack<W> x     = pack_of<W>(p.d, __ldg(p.c.flat<u32>() + k), pack);
        for (int j = 0; j < W; j++) {
            sum.v[j] += value * x.v[j];
        }
    }
}

// So that a huge row does not stall the rest, each aligned run of SPMM_RUN
// entries that lies within one row is summed beforehand, into a row of dst.
template <int W> __device__ inline void spmm_runs(const Args & p) {
    const Share share(p);
    if (share.item >= p.dst.ne[1] || share.pack * W >= p.dst.ne[0]) {
        return;
    }
    const u32 from = share.item * SPMM_RUN, to = from + SPMM_RUN;
    if (p.b.flat<u32>()[row_of_entry(p.b, from) + 1] >= to) {
        Pack<W> sum = {};
        add_entries(sum, p, from, to, share.pack);
        pack_of<W>(p.dst, share.item, share.pack) = sum;
    }
}

// a, b and c are the values, row pointers and columns, d the dense operand, and e the sums of runs.
template <int W> __device__ inline void spmm(const Args & p) {
    const Share share(p);
    if (share.item >= p.dst.ne[1] || share.pack * W >= p.dst.ne[0]) {
        return;
    }
    u32       from = p.b.flat<u32>()[share.item];
    const u32 to   = p.b.flat<u32>()[share.item + 1];
    const u32 first_run = (from + SPMM_RUN - 1) / SPMM_RUN, end_run = to / SPMM_RUN;

    Pack<W> sum = {};
    if (first_run < end_run) {
        add_entries(sum, p, from, first_run * SPMM_RUN, share.pack);
        Pack<W> excess = {}; // what rounding has added so far, which Kahan's method takes back
#pragma unroll 4
        for (u32 run = first_run; run < end_run; run++) {
            const Pack<W> part = pack_of<W>(p.e, run, share.pack);
            for (int j = 0; j < W; j++) {
                const float term = part.v[j] - excess.v[j], next = sum.v[j] + term;
                excess.v[j]      = fabsf(next) <= FLOAT_MAX ? next - sum.v[j] - term : 0;
                sum.v[j]         = next;
            }
        }
        from = end_run * SPMM_RUN;
    }
    add_entries(sum, p, from, to, share.pack);
    pack_of<W>(p.dst, share.item, share.pack) = sum;
}

// dst[k] = the dot product of row a[k] of c and row b[k] of d, over packs i[1]
// to i[2], added to what the earlier bands left. Lanes share SDDMM_RUN entries.
template <int W> __device__ inline void sddmm(const Args & p) {
    const Share share(p);

    float sums[SDDMM_RUN] = {};
    u32   rows[SDDMM_RUN], columns[SDDMM_RUN];
#pragma unroll
    for (int r = 0; r < SDDMM_RUN; r++) {
        const u32 k = min(share.item * SDDMM_RUN + r, p.dst.count - 1);
        rows[r]     = __ldg(p.a.flat<u32>() + k);
        columns[r]  = __ldg(p.b.flat<u32>() + k);
    }
    for (u32 pack = p.i[1] + share.pack; pack < p.i[2]; pack += 1 << p.i[0]) {
#pragma unroll
        for (int r = 0; r < SDDMM_RUN; r++) {
            const Pack<W> x = pack_of<W>(p.c, rows[r], pack), y = pack_of<W>(p.d, columns[r], pack);
            for (int j = 0; j < W; j++) {
                sums[r] += x.v[j] * y.v[j];
            }
        }
    }
#pragma unroll
    for (int r = 0; r < SDDMM_RUN; r++) {
        const float sum = across_lanes<Sum>(sums[r], 1 << p.i[0]);
        const u32   k   = share.item * SDDMM_RUN + r;
        if (share.pack == (r & (1 << p.i[0]) - 1) && k < p.dst.count) {
            p.dst.flat()[k] = p.i[1] == 0 ? sum : p.dst.flat()[k] + sum;
        }
    }
}

KERNEL(spmm_runs1) { spmm_runs<1>(p); }

KERNEL(spmm_runs4) { spmm_runs<4>(p); }

KERNEL(spmm1) { spmm<1>(p); }

KERNEL(spmm4) { spmm<4>(p); }

KERNEL(sddmm1) { sddmm<1>(p); }

KERNEL(sddmm4) { sddmm<4>(p); }
