// The decoder of each block format but the lattices. A vector holds RUNS runs.
//
// A decoder takes the address of a strip and `last`, the index of its last run. That matters to formats with short
// blocks, whose rows may end inside a strip: they repeat their last block, to meet activations that are zero.

// The scales and offsets of a strip's groups, by half and run. The second halves count only if groups have 16 elements.
struct groups {
    vec8 scale[2], offset[2];
};

// The same for a format that has them as whole multiples of d and dmin. Both halves count.
struct steps {
    vec8     d;
    shorts16 scale;
    vec8     dmin;
    shorts16 offset;
};

// A strip of a lattice format, in a form that is quick to read: the codes, and a bit for the sign of each element.
struct codes {
    uint16_t code[GG_STRIP / 4];
    uint8_t  signs[GG_STRIP / 8];
};

// How ggml quantizes the activations for a format.
enum activations { LIKE_Q8_0, LIKE_Q8_1, LIKE_Q8_K };

enum { HAS_OFFSETS = -1 }; // in place of a zero: no format has both

struct format {
    int              strip_bytes;
    int              group; // 16 or 32 elements, or GG_STRIP if all have one scale
    int              zero;
    enum gg_range    range;
    enum activations activations;
    // Returns the vector that begins with a run. If the format has `codes`, it is given them in place of the strip.
    ivec (*bytes)(const uint8_t * strip, int run, int last);
    // A format has one of these two. Steps are faster, but not for signed bytes or short blocks.
    struct groups (*groups)(const uint8_t * strip, int last);
    struct steps (*steps)(const uint8_t * strip);
    void (*codes)(const uint8_t * strip, struct codes * to);
    // Optional, for whole strips: returns the first or second halves of several runs, as a split vector. That
    // is faster for one column, since the halves of a run meet in the same lanes and are scaled together.
    ivec (*split)(const uint8_t * strip, int run, int half);
};

INLINE vec8 half_at(const uint8_t * p) { return half_everywhere(read16(p)); }

static const halves16 run_numbers  = { 0, 1, 2, 3, 4, 5, 6, 7, 0, 1, 2, 3, 4, 5, 6, 7 };
static const halves16 half_numbers = { 0, 0, 0, 0, 0, 0, 0, 0, 1, 1, 1, 1, 1, 1, 1, 1 };

// These make steps of bytes: of one for each run, from byte `from` of v on; of one for each half; and of a signed one.
INLINE shorts16 by_runs(bytes16 v, uint16_t from) { return (shorts16) pick_bytes(v, (run_numbers + from) | 0x8000); }
INLINE shorts16 by_halves(bytes16 v) { return (shorts16) pick_bytes(v, (2 * run_numbers + half_numbers) | 0x8000); }
INLINE shorts16 signed_by_halves(bytes16 v) { return (shorts16) pick_bytes(v, (2 * run_numbers + half_numbers) << 8) >> 8; }

// The nibbles of a word, or its pairs of bits.
INLINE words8 fields_of(uint32_t word, uint32_t width) {
    return ((words8){ 0 } + word) >> (words8){ 0, 1, 2, 3, 4, 5, 6, 7 } * width & ((1u << width) - 1);
}

// Formats with short blocks.

INLINE const uint8_t * block(const uint8_t * strip, int size, int i, int last) { return strip + size * (i < last ? i : last); }

// Reads the 16 bits at p and at the same place in the next seven blocks.
INLINE halves8 of_each_block(const uint8_t * p, int size, int last) {
    if (__builtin_constant_p(last) && last == GG_STRIP_RUNS - 1) {
        return leading_halves(p, size);
    }
#define AT(i) read16(block(p, size, i, last))
    return (halves8){ AT(0), AT(1), AT(2), AT(3), AT(4), AT(5), AT(6), AT(7) };
#undef AT
}

// Blocks of 32 that start with d.
INLINE struct groups centred(const uint8_t * strip, int size, int last) {
    return (struct groups){ { from_halves(of_each_block(strip, size, last)) } };
}

// Blocks of 32 that start with d and m, and hold d * byte + m.
INLINE struct groups shifted(const uint8_t * strip, int size, int last) {
    return (struct groups){ { from_halves(of_each_block(strip, size, last)) }, { -from_halves(of_each_block(strip + 2, size, last)) } };
}

// The two blocks of 32 that a vector may draw on, from byte `at` of each.
#define PAIR(size, at) block(strip + (at), size, run, last), block(strip + (at), size, run + 1, last)

// For blocks that end in 16 bytes of nibbles, the low ones first.
INLINE ivec split_nibbles(const uint8_t * strip, int size, int run, int half) {
    return move_bits(split_runs(strip + size * (run + 1) - 16, size), 4 * half, 4 * half, 4, 0);
}

// Q4_0: d, 16 bytes of nibbles. Q4_1: d, m, nibbles.
INLINE ivec q4_0_bytes(const uint8_t * strip, int run, int last) { return nibble_runs(PAIR(18, 2)); }
INLINE ivec q4_1_bytes(const uint8_t * strip, int run, int last) { return nibble_runs(PAIR(20, 4)); }
INLINE ivec q4_0_split(const uint8_t * strip, int run, int half) { return split_nibbles(strip, 18, run, half); }
INLINE ivec q4_1_split(const uint8_t * strip, int run, int half) { return split_nibbles(strip, 20, run, half); }
INLINE struct groups q4_0_groups(const uint8_t * strip, int last) { return centred(strip, 18, last); }
INLINE struct groups q4_1_groups(const uint8_t * strip, int last) { return shifted(strip, 20, last); }

// Q5_0 and Q5_1: the same, with a word of fifth bits before the nibbles.
INLINE ivec q5_0_bytes(const uint8_t * strip, int run, int last) { return with_bits(nibble_runs(PAIR(22, 6)), PAIR(22, 2), 16); }
INLINE ivec q5_1_bytes(const uint8_t * strip, int run, int last) { return with_bits(nibble_runs(PAIR(24, 8)), PAIR(24, 4), 16); }
INLINE struct groups q5_0_groups(const uint8_t * strip, int last) { return centred(strip, 22, last); }
INLINE struct groups q5_1_groups(const uint8_t * strip, int last) { return shifted(strip, 24, last); }

// Q8_0: d, 32 signed bytes.
INLINE ivec q8_0_bytes(const uint8_t * strip, int run, int last) { return signed_runs(PAIR(34, 2)); }
INLINE struct groups q8_0_groups(const uint8_t * strip, int last) { return centred(strip, 34, last); }

// IQ4_NL: as Q4_0, but a nibble is a code.
INLINE ivec iq4_values(ivec nibbles) { return look_up(read128(gg_codes.iq4) ^ SIGNED_ZERO, nibbles); }
INLINE ivec iq4_nl_bytes(const uint8_t * strip, int run, int last) { return iq4_values(q4_0_bytes(strip, run, last)); }
INLINE ivec iq4_nl_split(const uint8_t * strip, int run, int half) { return iq4_values(q4_0_split(strip, run, half)); }

// MXFP4: a byte e, which stands for 2^(e - 128), and 16 bytes of codes.
INLINE ivec fp4_values(ivec nibbles) { return look_up(read128(gg_codes.fp4), nibbles); }
INLINE ivec mxfp4_bytes(const uint8_t * strip, int run, int last) { return fp4_values(nibble_runs(PAIR(17, 1))); }
INLINE ivec mxfp4_split(const uint8_t * strip, int run, int half) { return fp4_values(split_nibbles(strip, 17, run, half)); }

INLINE struct groups mxfp4_groups(const uint8_t * strip, int last) {
    const words8 bits = last == GG_STRIP_RUNS - 1 ? leading_words(strip, 17) : __builtin_convertvector(of_each_block(strip, 17, last), words8);
    const words8 e    = bits << 24 >> 1;
    return (struct groups){ { larger8((vec8) (e - (1 << 23)), (vec8) ((e >> 2) + (1 << 21))) } }; // the second is for two denormals
}

// NVFP4 has blocks of 64: four scales, then for each group 8 bytes of codes, low nibbles first.
INLINE ivec nvfp4_bytes(const uint8_t * strip, int run, int last) {
    const uint8_t * codes = strip + 36 * (run / 2) + 4 + 16 * (run % 2);
    return fp4_values(swap_middles(nibble_runs(codes, codes + 16)));
}

// A scale has four bits of exponent and three of fraction. At the top of an F16 they give 1/128 of it. 0x7f is zero.
INLINE vec8 from_e4m3(halves8 v) { return from_halves((v & 0x7f) << 7 & (halves8) (v != 0x7f)) * 128; }

INLINE struct groups nvfp4_groups(const uint8_t * strip, int last) {
#define AT(i) read32(block(strip, 36, i, last / 2))
    const halves8 both = (halves8) (words4){ AT(0), AT(1), AT(2), AT(3) };
#undef AT
    return (struct groups){ { from_e4m3(both & 0xff), from_e4m3(both >> 8) } };
}

// Q1_0 has blocks of 128: d, and a bit for each element, which is d or -d.
INLINE ivec q1_0_bytes(const uint8_t * strip, int run, int last) {
    const uint8_t * bits = strip + 18 * (run / 4) + 2 + 4 * (run % 4);
    return with_bits(splat_word(0), bits, bits + 4, 2);
}

INLINE struct groups q1_0_groups(const uint8_t * strip, int last) {
    const uint16_t a = read16(strip), b = read16(block(strip, 18, 1, last / 4));
    return (struct groups){ { from_halves((halves8){ a, a, a, a, b, b, b, b }) } };
}

// Formats with one block to a strip.

// field takes `width` bits from each byte of a run that shares its 32 bytes with its neighbours, and moves them to bit `to`.
INLINE ivec field(const uint8_t * p, int run, int width, int to) {
    int per_byte = 8 / width, from = run % per_byte * width;
    return move_bits(same_run(p + 32 * (run / per_byte)), from, from + width, width, to);
}

// Q2_K: 16 bytes of scale and minimum nibbles, 64 of 2-bit values, d, dmin.
INLINE ivec q2_k_bytes(const uint8_t * strip, int run, int last) { return field(strip + 16, run, 2, 0); }

INLINE struct steps q2_k_steps(const uint8_t * strip) {
    const shorts16 both = by_halves(read128(strip));
    return (struct steps){ half_at(strip + 80), both & 15, half_at(strip + 82), both >> 4 };
}

// Q3_K: 32 bytes of third bits, 64 of 2-bit values, 12 of scales, d. The scales
// have 6 bits and count from -32: eight bytes of low nibbles, four of high pairs.
INLINE ivec q3_k_bytes(const uint8_t * strip, int run, int last) { return field(strip + 32, run, 2, 0) | field(strip, run, 1, 2); }

INLINE struct steps q3_k_steps(const uint8_t * strip) {
    const uint32_t pairs = read32(strip + 104);
    const bytes16  low   = (bytes16) (read64_twice(strip + 96) >> (longs2){ 0, 4 }) & 15;
    const words4   high  = (words4){ pairs, pairs, pairs, pairs } >> (words4){ 0, 2, 4, 6 } & 0x03030303;
    return (struct steps){ half_at(strip + 108), by_halves(low | (bytes16) (high << 4)) - 32 };
}

// Q4_K: d, dmin, 12 bytes of scales and minimums, 128 of nibbles. Q5_K has 32 bytes of fifth bits before the nibbles.
INLINE ivec q4_k_bytes(const uint8_t * strip, int run, int last) { return field(strip + 16, run, 4, 0); }
INLINE ivec q5_k_bytes(const uint8_t * strip, int run, int last) { return field(strip + 48, run, 4, 0) | field(strip + 16, run, 1, 4); }

INLINE ivec q4_k_split(const uint8_t * strip, int run, int half) {
    return move_bits(split_pairs(strip + 16 + 32 * (run / 2), half), run % 2 * 4, run % 2 * 4, 4, 0);
}

// Of three words, the first two hold the first four scales and minimums in the
// low 6 bits of their bytes. The other four of each have their low nibbles in
// the third word, and their high bits in what the first two leave free.
INLINE struct steps q4_k_steps(const uint8_t * strip) {
    const words4  w    = (words4) read128(strip); // d and dmin, then the three
    const words4  low  = (words4){ w[1], w[3], w[2], w[3] } >> (words4){ 0, 0, 0, 4 }, high = (words4){ w[1], w[1], w[2], w[2] } >> 2;
    const bytes16 both = (bytes16) (((longs2) low & 0x0f0f0f0f3f3f3f3f) | ((longs2) high & 0x3030303000000000));
    return (struct steps){ half_at(strip), by_runs(both, 0), half_at(strip + 2), by_runs(both, 8) };
}

// Q6_K: 128 bytes of nibbles, 64 of high pairs, 16 signed scales, d. In each
// half of the block, 64 bytes give their low nibbles first, then their high ones.
INLINE ivec q6_k_bytes(const uint8_t * strip, int run, int last) {
    int from = run & 2 ? 4 : 0;
    return move_bits(adjacent_runs(strip + 64 * (run / 4) + 32 * (run & 1)), from, from, 4, 0) | field(strip + 128, run, 2, 4);
}

INLINE struct steps q6_k_steps(const uint8_t * strip) { return (struct steps){ half_at(strip + 208), signed_by_halves(read128(strip + 192)) }; }

// IQ4_XS: d, the high pairs and then the low nibbles of eight scales that count from -32, and codes as in IQ4_NL.
INLINE ivec iq4_xs_bytes(const uint8_t * strip, int run, int last) { return iq4_values(nibble_runs(PAIR(16, 8))); }

INLINE struct groups iq4_xs_groups(const uint8_t * strip, int last) {
    const words8 scales = fields_of(read32(strip + 4), 4) | fields_of(read32(strip + 2), 2) << 4;
    return (struct groups){ { half_at(strip) * floats8((ints8) scales - 32) } };
}

// TQ2_0: 64 bytes of 2-bit values, d.
INLINE ivec tq2_0_bytes(const uint8_t * strip, int run, int last) { return field(strip, run, 2, 0); }
INLINE struct steps tq2_0_steps(const uint8_t * strip) { return (struct steps){ half_at(strip + 64), (shorts16){ 0 } + 1 }; }

// TQ1_0: 52 bytes, d. A byte is a fraction, whose digits in base 3 are elements. The first 32 bytes give their first
// digits, then their second, up to the fifth; so do the next 16; the last four give four digits.
INLINE bytes32 tq1_0_fractions(const uint8_t * strip, int run) {
    const halves16 sixteen = (run_numbers * 0x0202) + 0x0100;
    if (run < 7) {
        return run < 5 ? read256(strip) : (bytes32) pick_bytes(read128(strip + 32), sixteen);
    }
    const halves16 second = -half_numbers;
    return (bytes32) ((pick_bytes(read128(strip + 32), sixteen) & ~second) | ((halves16) ((words8){ 0 } + read32(strip + 48)) & second));
}

// The power of 3 that brings each element's digit to the front, for each two bytes.
INLINE bytes32 tq1_0_powers(int run) {
    const halves16 all = { 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1 }, halved = all + 2 * half_numbers;
    const halves16 tail = { 81, 81, 81, 81, 81, 81, 81, 81, 1, 1, 3, 3, 9, 9, 27, 27 };
    const halves16 powers[] = { all, 3 * all, 9 * all, 27 * all, 81 * all, halved, 9 * halved, tail, tail };
    return (bytes32) powers[run];
}

INLINE ivec tq1_0_bytes(const uint8_t * strip, int run, int last) {
    const half_vec v      = (half_vec) join_runs(tq1_0_fractions(strip, run), tq1_0_fractions(strip, run + 1));
    const half_vec powers = (half_vec) join_runs(tq1_0_powers(run), tq1_0_powers(run + 1));
    return (ivec) (thrice_high(v * (powers << 8)) | thrice_high((v & 0xff00) * powers) << 8);
}

INLINE struct steps tq1_0_steps(const uint8_t * strip) { return (struct steps){ half_at(strip + 52), (shorts16){ 0 } + 1 }; }

#include "weights_lattices.h"

// FORMATS lists, for each format, its ggml type and then its struct format.
#define FORMATS(X)                                                                                                  \
    X(Q1_0, 2 * 18, 32, 1, GG_NIBBLES, LIKE_Q8_0, q1_0_bytes, q1_0_groups)                                          \
    X(Q4_0, 8 * 18, 32, 8, GG_NIBBLES, LIKE_Q8_0, q4_0_bytes, q4_0_groups, .split = q4_0_split)                     \
    X(Q4_1, 8 * 20, 32, HAS_OFFSETS, GG_NIBBLES, LIKE_Q8_1, q4_1_bytes, q4_1_groups, .split = q4_1_split)           \
    X(Q5_0, 8 * 22, 32, 16, GG_SIXES, LIKE_Q8_0, q5_0_bytes, q5_0_groups)                                           \
    X(Q5_1, 8 * 24, 32, HAS_OFFSETS, GG_SIXES, LIKE_Q8_1, q5_1_bytes, q5_1_groups)                                  \
    X(Q8_0, 8 * 34, 32, SIGNED_ZERO, GG_SIGNED, LIKE_Q8_0, q8_0_bytes, q8_0_groups)                                 \
    X(IQ4_NL, 8 * 18, 32, SIGNED_ZERO, GG_SIGNED, LIKE_Q8_0, iq4_nl_bytes, q4_0_groups, .split = iq4_nl_split)      \
    X(MXFP4, 8 * 17, 32, GG_FP4_ZERO, GG_SIXES, LIKE_Q8_0, mxfp4_bytes, mxfp4_groups, .split = mxfp4_split)         \
    X(NVFP4, 4 * 36, 16, GG_FP4_ZERO, GG_SIXES, LIKE_Q8_0, nvfp4_bytes, nvfp4_groups)                               \
    X(IQ4_XS, 136, 32, SIGNED_ZERO, GG_SIGNED, LIKE_Q8_K, iq4_xs_bytes, iq4_xs_groups)                              \
    X(Q2_K, 84, 16, HAS_OFFSETS, GG_NIBBLES, LIKE_Q8_K, q2_k_bytes, NULL, q2_k_steps)                               \
    X(Q3_K, 110, 16, 4, GG_NIBBLES, LIKE_Q8_K, q3_k_bytes, NULL, q3_k_steps)                                        \
    X(Q4_K, 144, 32, HAS_OFFSETS, GG_NIBBLES, LIKE_Q8_K, q4_k_bytes, NULL, q4_k_steps, .split = q4_k_split)         \
    X(Q5_K, 176, 32, HAS_OFFSETS, GG_SIXES, LIKE_Q8_K, q5_k_bytes, NULL, q4_k_steps)                                \
    X(Q6_K, 210, 16, 32, GG_SIXES, LIKE_Q8_K, q6_k_bytes, NULL, q6_k_steps)                                         \
    X(TQ1_0, 54, GG_STRIP, 1, GG_NIBBLES, LIKE_Q8_K, tq1_0_bytes, NULL, tq1_0_steps)                                \
    X(TQ2_0, 66, GG_STRIP, 1, GG_NIBBLES, LIKE_Q8_K, tq2_0_bytes, NULL, tq2_0_steps)                                \
    X(IQ1_S, 50, 32, HAS_OFFSETS, GG_NIBBLES, LIKE_Q8_K, iq1_s_bytes, NULL, iq1_s_steps, iq1_s_codes)               \
    X(IQ1_M, 56, 16, GG_IQ1_M_ZERO, GG_SIXES, LIKE_Q8_K, iq1_m_bytes, NULL, iq1_m_steps, iq1_m_codes)               \
    X(IQ2_XXS, 66, 32, GG_LATTICE_ZERO, GG_SMALL, LIKE_Q8_K, iq2_xxs_bytes, NULL, iq2_xxs_steps, iq2_xxs_codes)     \
    X(IQ2_XS, 74, 16, GG_LATTICE_ZERO, GG_SMALL, LIKE_Q8_K, iq2_xs_bytes, NULL, iq2_xs_steps, iq2_xs_codes)         \
    X(IQ2_S, 82, 16, GG_LATTICE_ZERO, GG_SMALL, LIKE_Q8_K, iq2_s_bytes, NULL, iq2_s_steps, iq2_s_codes)             \
    X(IQ3_XXS, 98, 32, GG_LATTICE_ZERO, GG_SMALL, LIKE_Q8_K, iq3_xxs_bytes, NULL, iq3_xxs_steps, iq3_xxs_codes)     \
    X(IQ3_S, 110, 32, GG_IQ3_S_ZERO, GG_SIXES, LIKE_Q8_K, iq3_s_bytes, NULL, iq3_s_steps, iq3_s_codes)
