// The part of the float layer that is the same at every level. Each of simd_portable.h, simd_avx2.h and
// simd_avx512.h defines the primitives and then includes it.
//
// Only simd_*.h may use a processor's intrinsics. Code above them is a header written in the layer's names, which
// defines a table AT_LEVEL(name). A source file for each level includes that level's layer and then the header, and
// kernels find the table with GG_FOR_LEVEL. C's operators work on vec and words, also with a scalar on one side.
#pragma once

#include <float.h>
#include <math.h>

// The bits of a vec. Comparing vectors with C's operators gives all ones for true.
typedef uint32_t words __attribute__((vector_size(sizeof(vec))));

// Unrolls a loop of constant length, so that the arrays it indexes can live in registers.
#define UNROLLED _Pragma("GCC unroll 32")

// The count <= LANES elements of a row that begin at index at.
struct lanes {
    int64_t at;
    int     count;
};

// Runs the statements for each vector of a row of n elements, which they know as here.
#define EACH_VECTOR(n, ...)                              \
    do {                                                 \
        int64_t at = 0;                                  \
        for (; at + LANES <= (n); at += LANES) {         \
            const struct lanes here = { at, LANES };     \
            __VA_ARGS__;                                 \
        }                                                \
        if (at < (n)) {                                  \
            const struct lanes here = { at, (n) - at };  \
            __VA_ARGS__;                                 \
        }                                                \
    } while (0)

INLINE bool is_whole(struct lanes l) { return __builtin_constant_p(l.count) && l.count == LANES; }

// Lanes past the end of the row read as zero and are not written.
INLINE vec get(struct lanes l, const float * row) { return is_whole(l) ? load(row + l.at) : load_if(first(l.count), row + l.at); }

INLINE void put(struct lanes l, float * row, vec v) {
    if (is_whole(l)) {
        store(row + l.at, v);
    } else {
        store_if(first(l.count), row + l.at, v);
    }
}

// Replaces the lanes past the end of the row.
INLINE vec padded(struct lanes l, vec v, float padding) { return is_whole(l) ? v : choose(first(l.count), v, splat(padding)); }

// Selects the lanes from begin to before end. Either may be outside the vector.
INLINE mask between(int64_t begin, int64_t end) { return first(gg_max(0, end)) & ~first(gg_max(0, begin)); }

// Stores the first n >= 0 elements of a and b in turn.
INLINE void store_pairs(float * p, vec a, vec b, int64_t n) {
    vec low, high;
    interleave(a, b, &low, &high);
    store_if(first(n), p, low);
    if (n > LANES) {
        store_if(first(n - LANES), p + LANES, high);
    }
}

// Returns 0, 1, 2 and so on.
INLINE words lane_numbers(void) {
    words numbers = { 0 };
    UNROLLED for (int i = 0; i < LANES; i++) {
        numbers[i] = i;
    }
    return numbers;
}

// Loads the columns of a block of rows <= LANES rows that are step bytes apart. Lanes from rows on repeat the last row.
INLINE void load_transposed(vec v[LANES], const char * from, int64_t step, int rows, mask columns) {
    UNROLLED for (int r = 0; r < LANES; r++) {
        v[r] = load_if(columns, (const float *) from);
        from += r + 1 < rows ? step : 0;
    }
    transpose(v);
}

// Leaves the nearest BF16 in the high half of each lane; a tie goes to the even one.
INLINE vec round_number_to_bf16(vec v) { return (vec) ((words) v + 0x7fff + ((words) v >> 16 & 1)); }

// The same, but a NaN stays one, whichever of its bits are set.
INLINE words round_to_bf16(vec v) { return (words) choose(at_most(v, v), round_number_to_bf16(v), (vec) ((words) v | 0x400000)); }

INLINE vec nearest_bf16(vec v) { return (vec) (round_to_bf16(v) & 0xffff0000); }

// Converts the first n <= LANES elements.
INLINE void store_bf16(uint16_t * p, vec v, int n) {
    typedef uint16_t halves __attribute__((vector_size(sizeof(vec) / 2)));
    const halves rounded = __builtin_convertvector(round_to_bf16(v) >> 16, halves);
    memcpy(p, &rounded, n * sizeof *p);
}

// Converts two whole vectors. NaNs are rare, so those without one take a shorter way.
INLINE void store_two_bf16(uint16_t * p, vec a, vec b) {
    if (__builtin_expect(any_nan(a, b), false)) {
        store_high_halves(p, (vec) round_to_bf16(a), (vec) round_to_bf16(b));
    } else {
        store_high_halves(p, round_number_to_bf16(a), round_number_to_bf16(b));
    }
}

INLINE void row_to_bf16(const float * x, uint16_t * y, int64_t n) {
    for (; n >= 2 * LANES; n -= 2 * LANES, x += 2 * LANES, y += 2 * LANES) {
        store_two_bf16(y, load(x), load(x + LANES));
    }
    EACH_VECTOR(n, store_bf16(y + here.at, get(here, x), here.count));
}
