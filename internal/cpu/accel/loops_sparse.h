// The inner loops, written once. The including file defines, for its instruction set:
//
//   TARGET, LOOPS   the function attribute, and the name of the table to define
//   vec, LANES      a vector of floats that C's operators work on, and its length
//   lanes           a set of leading lanes, made by first_lanes(n)
//   load, store     whole vectors at any alignment
//   load_lanes, store_lanes   the same for some lanes; the others read as zero
//   splat, mul_add, sum
#include "custom.h"

#include <string.h>

#define INLINE TARGET static inline __attribute__((always_inline))

enum {
    TILE = 8, // vectors of a row that are kept in registers

    LINE_FLOATS = 16,
    // How many entries ahead their dense rows are fetched: enough to cover the wait for memory.
    AHEAD = 48,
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

// Up to TILE vectors of features. The last vector may be partly used.
struct tile {
    int64_t first, width;
    int     vectors;
    lanes   last;
};

INLINE struct tile tile_at(int64_t first, int64_t end) {
    const int64_t width   = end - first < TILE * LANES ? end - first : TILE * LANES;
    const int     vectors = (int) (width + LANES - 1) / LANES;
    return (struct tile){first, width, vectors, first_lanes((int) width - (vectors - 1) * LANES)};
}

INLINE vec load_part(int vectors, struct tile tile, const float * row, int i) {
    return i == vectors - 1 ? load_lanes(row + i * LANES, tile.last) : load(row + i * LANES);
}

INLINE void prefetch_tile(int vectors, struct tile tile, const float * row) {
    for (int i = 0; i < vectors * LANES; i += LINE_FLOATS) {
        __builtin_prefetch(row + i);
    }
    __builtin_prefetch(row + tile.width - 1); // rows need not start on a cache line
}

INLINE void spmm_tile(int vectors, const struct gg_spmm job, struct gg_range rows, struct tile tile) {
    const int32_t * col_idx        = job.pattern.col_idx;
    const float *   x              = job.x + tile.first;
    const int64_t   prefetch_until = job.prefetch ? job.pattern.nnz - AHEAD : 0;

    for (int64_t r = rows.begin, k = job.pattern.row_ptr[r]; r < rows.end; r++) {
        vec total[TILE];
        for (int i = 0; i < vectors; i++) {
            total[i] = splat(0);
        }
        for (const int64_t end = job.pattern.row_ptr[r + 1]; k < end; k++) {
            if (k < prefetch_until) {
                prefetch_tile(vectors, tile, x + col_idx[k + AHEAD] * job.n);
                if (job.order) {
                    __builtin_prefetch(job.values + job.order[k + AHEAD]);
                }
            }
            const vec     value = splat(job.values[job.order ? job.order[k] : k]);
            const float * row   = x + col_idx[k] * job.n;
            for (int i = 0; i < vectors; i++) {
                total[i] = mul_add(value, load_part(vectors, tile, row, i), total[i]);
            }
        }
        float * out = job.dst + r * job.n + tile.first;
        for (int i = 0; i < vectors - 1; i++) {
            store(out + i * LANES, total[i]);
        }
        store_lanes(out + (vectors - 1) * LANES, total[vectors - 1], tile.last);
    }
}

TARGET static void spmm(const struct gg_spmm * job, struct gg_range rows, struct gg_range features) {
    for (int64_t f = features.begin; f < features.end; f += TILE * LANES) {
        const struct tile tile = tile_at(f, features.end);
        WITH_CONSTANT_VECTORS(tile.vectors, spmm_tile, *job, rows, tile)
    }
}

INLINE void sddmm_tile(int vectors, const struct gg_sddmm job, int64_t r, struct gg_range entries, struct tile tile) {
    const int32_t * col_idx        = job.pattern.col_idx;
    const float *   b              = job.b + tile.first;
    const int64_t   prefetch_until = job.prefetch ? job.pattern.nnz - AHEAD : 0;

    for (int64_t k = entries.begin; k < entries.end; r++) {
        const int64_t end = job.pattern.row_ptr[r + 1] < entries.end ? job.pattern.row_ptr[r + 1] : entries.end;
        if (k == end) {
            continue;
        }
        if (r + ROWS_AHEAD < job.pattern.rows) {
            prefetch_tile(vectors, tile, job.a + (r + ROWS_AHEAD) * job.n + tile.first);
        }
        vec a[TILE];
        for (int i = 0; i < vectors; i++) {
            a[i] = load_part(vectors, tile, job.a + r * job.n + tile.first, i);
        }
        for (; k < end; k++) {
            if (k < prefetch_until) {
                prefetch_tile(vectors, tile, b + col_idx[k + AHEAD] * job.n);
            }
            const float * row   = b + col_idx[k] * job.n;
            vec           total = a[0] * load_part(vectors, tile, row, 0);
            for (int i = 1; i < vectors; i++) {
                total = mul_add(a[i], load_part(vectors, tile, row, i), total);
            }
            job.dst[k] = tile.first == 0 ? sum(total) : job.dst[k] + sum(total);
        }
    }
}

TARGET static void sddmm(const struct gg_sddmm * job, int64_t first_row, struct gg_range entries) {
    for (int64_t f = 0; f < job->n; f += TILE * LANES) {
        const struct tile tile = tile_at(f, job->n);
        WITH_CONSTANT_VECTORS(tile.vectors, sddmm_tile, *job, first_row, entries, tile)
    }
}

// Masking the bits, rather than branching, lets the compiler vectorise this loop.
TARGET static void dropout(const struct gg_dropout * shared, struct gg_range elements) {
    const struct gg_dropout job = *shared;
    for (int64_t i = elements.begin; i < elements.end; i++) {
        const float scaled = job.x[i] * job.scale;
        uint32_t    bits;
        memcpy(&bits, &scaled, sizeof(bits));
        bits &= gg_dropout_hash(job.seed, (uint32_t) i) >> 8 >= job.threshold ? UINT32_MAX : 0;
        memcpy(job.dst + i, &bits, sizeof(bits));
    }
}

const struct gg_vector_loops LOOPS = {spmm, sddmm, dropout};
