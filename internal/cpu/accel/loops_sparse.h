// The sparse products, over as many features at a time as the registers hold.
#include "long_sum.h"

enum {
    BAND_VECS = 8, // vectors of a row that are kept in registers

    // How many entries ahead their dense rows are fetched: enough to cover the wait for memory.
    ENTRIES_AHEAD = 48,
    // Rows that are read in order need it too: a load of some lanes does not wake the hardware's prefetcher.
    ROWS_AHEAD = 4,
};

// Runs loop(vectors, ...) with the count as a constant, so that its loops over vectors unroll.
#define WITH_CONSTANT_VECTORS(vectors, loop, ...) \
    switch (vectors) {                            \
        case 1:  loop(1, __VA_ARGS__); break;     \
        case 2:  loop(2, __VA_ARGS__); break;     \
        case 3:  loop(3, __VA_ARGS__); break;     \
        case 4:  loop(4, __VA_ARGS__); break;     \
        case 5:  loop(5, __VA_ARGS__); break;     \
        case 6:  loop(6, __VA_ARGS__); break;     \
        case 7:  loop(7, __VA_ARGS__); break;     \
        default: loop(8, __VA_ARGS__); break;     \
    }

// Up to BAND_VECS vectors of features. The last vector may be partly used.
struct band {
    int64_t begin, width;
    int     vectors;
    mask    last;
};

INLINE struct band band_at(int64_t begin, int64_t end) {
    const int64_t width   = gg_min(end - begin, BAND_VECS * LANES);
    const int     vectors = (int) (width + LANES - 1) / LANES;
    return (struct band){ begin, width, vectors, first(width - (vectors - 1) * LANES) };
}

INLINE vec load_part(int vectors, struct band band, const float * row, int i) {
    return i == vectors - 1 ? load_if(band.last, row + i * LANES) : load(row + i * LANES);
}

INLINE void prefetch_band(int vectors, struct band band, const float * row) {
    UNROLLED for (int i = 0; i < vectors * LANES; i += GG_LINE_FLOATS) {
        __builtin_prefetch(row + i);
    }
    __builtin_prefetch(row + band.width - 1); // rows need not start on a cache line
}

// Sets sums to the part of a row's product that some of its entries give.
INLINE void sum_entries(int vectors, const struct gg_spmm job, struct gg_span entries, struct band band, vec sums[BAND_VECS]) {
    const int32_t * col_idx        = job.pattern.col_idx;
    const float *   x              = job.x + band.begin;
    const int64_t   prefetch_until = job.prefetch ? job.pattern.nnz - ENTRIES_AHEAD : 0;

    UNROLLED for (int i = 0; i < vectors; i++) {
        sums[i] = splat(0);
    }
    for (int64_t k = entries.begin; k < entries.end; k++) {
        if (k < prefetch_until) {
            prefetch_band(vectors, band, x + col_idx[k + ENTRIES_AHEAD] * job.n);
            if (job.order) {
                __builtin_prefetch(job.values + job.order[k + ENTRIES_AHEAD]);
            }
        }
        const vec     value = splat(job.values[job.order ? job.order[k] : k]);
        const float * row   = x + col_idx[k] * job.n;
        UNROLLED for (int i = 0; i < vectors; i++) {
            sums[i] = mul_add(value, load_part(vectors, band, row, i), sums[i]);
        }
    }
}

INLINE void store_band(int vectors, struct band band, float * out, const vec sums[BAND_VECS]) {
    UNROLLED for (int i = 0; i < vectors - 1; i++) {
        store(out + i * LANES, sums[i]);
    }
    store_if(band.last, out + (vectors - 1) * LANES, sums[vectors - 1]);
}

INLINE struct gg_span entries_of(const struct gg_spmm job, int64_t r) {
    return (struct gg_span){ job.pattern.row_ptr[r], job.pattern.row_ptr[r + 1] };
}

INLINE void long_row(int vectors, const struct gg_spmm job, int64_t r, struct band band) {
    const struct gg_span entries            = entries_of(job, r);
    struct total         carried[BAND_VECS] = { 0 };
    vec                  sums[BAND_VECS];
    for (int64_t k = entries.begin; k < entries.end; k += GG_SHORT_SUM) {
        sum_entries(vectors, job, (struct gg_span){ k, gg_min(k + GG_SHORT_SUM, entries.end) }, band, sums);
        UNROLLED for (int i = 0; i < vectors; i++) {
            add_to(&carried[i], sums[i]);
        }
    }
    UNROLLED for (int i = 0; i < vectors; i++) {
        sums[i] = lanes_of(carried[i]);
    }
    store_band(vectors, band, job.dst + r * job.n + band.begin, sums);
}

// Computes the rows from *next on, and leaves *next at the first that is too long for one sum.
INLINE void short_rows(int vectors, const struct gg_spmm job, int64_t * next, int64_t end, struct band band) {
    int64_t r = *next;
    for (; r < end && gg_length(entries_of(job, r)) <= GG_SHORT_SUM; r++) {
        vec sums[BAND_VECS];
        sum_entries(vectors, job, entries_of(job, r), band, sums);
        store_band(vectors, band, job.dst + r * job.n + band.begin, sums);
    }
    *next = r;
}

// This is a function of its own so that the long rows' sums take none of its registers.
LOOP __attribute__((noinline)) int64_t spmm_short_rows(const struct gg_spmm * job, struct gg_span rows, int64_t f, int64_t end) {
    const struct band band = band_at(f, end);
    WITH_CONSTANT_VECTORS(band.vectors, short_rows, *job, &rows.begin, rows.end, band)
    return rows.begin;
}

LOOP void spmm(const struct gg_spmm * job, struct gg_span rows, struct gg_span features) {
    for (int64_t f = features.begin; f < features.end; f += BAND_VECS * LANES) {
        const struct band band = band_at(f, features.end);
        for (int64_t r = rows.begin; (r = spmm_short_rows(job, (struct gg_span){ r, rows.end }, f, features.end)) < rows.end; r++) {
            WITH_CONSTANT_VECTORS(band.vectors, long_row, *job, r, band)
        }
    }
}

INLINE void sddmm_band(int vectors, const struct gg_sddmm job, int64_t r, struct gg_span entries, struct band band) {
    const int32_t * col_idx        = job.pattern.col_idx;
    const float *   b              = job.b + band.begin;
    const int64_t   prefetch_until = job.prefetch ? job.pattern.nnz - ENTRIES_AHEAD : 0;

    for (int64_t k = entries.begin; k < entries.end; r++) {
        const int64_t end = gg_min(job.pattern.row_ptr[r + 1], entries.end);
        if (k == end) {
            continue;
        }
        if (r + ROWS_AHEAD < job.pattern.rows) {
            prefetch_band(vectors, band, job.a + (r + ROWS_AHEAD) * job.n + band.begin);
        }
        vec a[BAND_VECS];
        UNROLLED for (int i = 0; i < vectors; i++) {
            a[i] = load_part(vectors, band, job.a + r * job.n + band.begin, i);
        }
        for (; k < end; k++) {
            if (k < prefetch_until) {
                prefetch_band(vectors, band, b + col_idx[k + ENTRIES_AHEAD] * job.n);
            }
            const float * row   = b + col_idx[k] * job.n;
            vec           total = a[0] * load_part(vectors, band, row, 0);
            UNROLLED for (int i = 1; i < vectors; i++) {
                total = mul_add(a[i], load_part(vectors, band, row, i), total);
            }
            job.dst[k] = band.begin == 0 ? sum_lanes(total) : job.dst[k] + sum_lanes(total);
        }
    }
}

LOOP void sddmm_of_long_rows(const struct gg_sddmm * job, int64_t r, struct gg_span entries) {
    for (int64_t k = entries.begin; k < entries.end; k++) {
        while (k >= job->pattern.row_ptr[r + 1]) {
            r++;
        }
        job->dst[k] = dot(job->a + r * job->n, job->b + job->pattern.col_idx[k] * job->n, job->n);
    }
}

LOOP void sddmm(const struct gg_sddmm * job, int64_t first_row, struct gg_span entries) {
    if (job->n > GG_SHORT_SUM * BAND_VECS * LANES) {
        sddmm_of_long_rows(job, first_row, entries);
        return;
    }
    for (int64_t f = 0; f < job->n; f += BAND_VECS * LANES) {
        const struct band band = band_at(f, job->n);
        WITH_CONSTANT_VECTORS(band.vectors, sddmm_band, *job, first_row, entries, band)
    }
}
