// The decoder of each block format. Every format is made of runs of 32
// elements that lie in 32 adjacent bytes, or in the nibbles of 16; a vector
// holds RUNS of them. They are written over the integer layer.
//
// A decoder takes the address of a strip and `last`, the index of its last
// block. That matters to formats with blocks of 32, whose rows may end inside a
// strip: they repeat their last block, to meet activations that are zero.

// The scales and offsets of a strip's groups: 8 in the first vector, and 8 more
// in the second if groups have 16 elements.
struct groups {
    vec8 scale[2], offset[2];
};

// How ggml quantizes the activations for a format.
enum activations { LIKE_Q8_0, LIKE_Q8_1, LIKE_Q8_K };

struct format {
    int strip_bytes, group;
    enum gg_range range;
    enum activations activations;
    ivec (*bytes)(const uint8_t * strip, int run, int last);
    struct groups (*groups)(const uint8_t * strip, int last);
};

// symmetric describes 16 groups of the form d * scale * (byte - zero).
INLINE struct groups symmetric(vec8 d, bytes16 scales, float zero) {
    vec8 a = scaled(d, scales), b = scaled(d, upper(scales));
    return (struct groups) { { a, b }, { a * zero, b * zero } };
}

// Formats with blocks of 32.

INLINE const uint8_t * block(const uint8_t * strip, int size, int i, int last) { return strip + size * (i < last ? i : last); }

// halves reads the F16 at p and at the same place in the next seven blocks.
INLINE vec8 halves(const uint8_t * p, int size, int last) {
#define AT(i) read16(block(p, size, i, last))
    return from_halves((halves8){ AT(0), AT(1), AT(2), AT(3), AT(4), AT(5), AT(6), AT(7) });
#undef AT
}

// centred describes blocks that start with d and hold d * (byte - zero).
INLINE struct groups centred(const uint8_t * strip, int size, int last, float zero) {
    vec8 d = halves(strip, size, last);
    return (struct groups) { { d }, { d * zero } };
}

// shifted describes blocks that start with d and m and hold d * byte + m.
INLINE struct groups shifted(const uint8_t * strip, int size, int last) {
    return (struct groups) { { halves(strip, size, last) }, { -halves(strip + 2, size, last) } };
}

// The two blocks that a vector may draw on, from byte `at` of each.
#define PAIR(size, at) block(strip + (at), size, run, last), block(strip + (at), size, run + 1, last)

// Q4_0: d, 16 bytes of nibbles. Q4_1: d, m, nibbles.
INLINE ivec q4_0_bytes(const uint8_t * strip, int run, int last) { return nibble_runs(PAIR(18, 2)); }
INLINE ivec q4_1_bytes(const uint8_t * strip, int run, int last) { return nibble_runs(PAIR(20, 4)); }
INLINE struct groups q4_0_groups(const uint8_t * strip, int last) { return centred(strip, 18, last, 8); }
INLINE struct groups q4_1_groups(const uint8_t * strip, int last) { return shifted(strip, 20, last); }

// Q5_0 and Q5_1: the same, with a word of fifth bits before the nibbles.
INLINE ivec q5_0_bytes(const uint8_t * strip, int run, int last) {
    return with_fifth_bits(nibble_runs(PAIR(22, 6)), PAIR(22, 2));
}
INLINE ivec q5_1_bytes(const uint8_t * strip, int run, int last) {
    return with_fifth_bits(nibble_runs(PAIR(24, 8)), PAIR(24, 4));
}
INLINE struct groups q5_0_groups(const uint8_t * strip, int last) { return centred(strip, 22, last, 16); }
INLINE struct groups q5_1_groups(const uint8_t * strip, int last) { return shifted(strip, 24, last); }

// Q8_0: d, 32 signed bytes.
INLINE ivec q8_0_bytes(const uint8_t * strip, int run, int last) { return signed_runs(PAIR(34, 2)); }
INLINE struct groups q8_0_groups(const uint8_t * strip, int last) { return centred(strip, 34, last, SIGNED_ZERO); }

// The K formats, with one block to a strip.

// field takes `width` bits from each byte of a run that shares its 32 bytes with
// its neighbours, and moves them to bit `to`.
INLINE ivec field(const uint8_t * p, int run, int width, int to) {
    int per_byte = 8 / width, from = run % per_byte * width;
    return move_bits(same_run(p + 32 * (run / per_byte)), from, from + width, width, to);
}

// Q2_K: 16 bytes of scale and minimum nibbles, 64 of 2-bit values, d, dmin.
INLINE ivec q2_k_bytes(const uint8_t * strip, int run, int last) { return field(strip + 16, run, 2, 0); }

INLINE struct groups q2_k_groups(const uint8_t * strip, int last) {
    bytes16 both = read128(strip), scales = both & 15, mins = (bytes16) ((halves8) both >> 4) & 15;
    vec8 d = half_everywhere(strip + 80), dmin = half_everywhere(strip + 82);
    return (struct groups) { { scaled(d, scales), scaled(d, upper(scales)) }, { scaled(dmin, mins), scaled(dmin, upper(mins)) } };
}

// Q3_K: 32 bytes of third bits, 64 of 2-bit values, 12 of scales, d. The scales
// have 6 bits and count from -32: eight bytes of low nibbles, four of high pairs.
INLINE ivec q3_k_bytes(const uint8_t * strip, int run, int last) {
    return field(strip + 32, run, 2, 0) | field(strip, run, 1, 2);
}

INLINE struct groups q3_k_groups(const uint8_t * strip, int last) {
    const uint32_t pairs = read32(strip + 104);
    const bytes16  low   = (bytes16) (read64_twice(strip + 96) >> (longs2){ 0, 4 }) & 15;
    const words4   high  = (words4){ pairs, pairs, pairs, pairs } >> (words4){ 0, 2, 4, 6 } & 0x03030303;
    return symmetric(half_everywhere(strip + 108), (low | (bytes16) (high << 4)) - 32, 4);
}

// Q4_K: d, dmin, 12 bytes of scales and minimums, 128 of nibbles. Q5_K has 32
// bytes of fifth bits before the nibbles.
INLINE ivec q4_k_bytes(const uint8_t * strip, int run, int last) { return field(strip + 16, run, 4, 0); }
INLINE ivec q5_k_bytes(const uint8_t * strip, int run, int last) {
    return field(strip + 48, run, 4, 0) | field(strip + 16, run, 1, 4);
}

// Of three words, the first two hold the first four scales and minimums in the
// low 6 bits of their bytes. The other four of each have their low nibbles in
// the third word, and their high bits in what the first two leave free.
INLINE struct groups q4_k_groups(const uint8_t * strip, int last) {
    const words4  w    = (words4) read128(strip); // d and dmin, then the three
    const words4  low  = (words4){ w[1], w[3], w[2], w[3] } >> (words4){ 0, 0, 0, 4 }, high = (words4){ w[1], w[1], w[2], w[2] } >> 2;
    const bytes16 both = (bytes16) (((longs2) low & 0x0f0f0f0f3f3f3f3f) | ((longs2) high & 0x3030303000000000));
    return (struct groups) { { scaled(half_everywhere(strip), both) }, { scaled(half_everywhere(strip + 2), upper(both)) } };
}

// Q6_K: 128 bytes of nibbles, 64 of high pairs, 16 signed scales, d. In each
// half of the block, 64 bytes give their low nibbles first, then their high ones.
INLINE ivec q6_k_bytes(const uint8_t * strip, int run, int last) {
    int from = run & 2 ? 4 : 0;
    return move_bits(adjacent_runs(strip + 64 * (run / 4) + 32 * (run & 1)), from, from, 4, 0) | field(strip + 128, run, 2, 4);
}

INLINE struct groups q6_k_groups(const uint8_t * strip, int last) {
    return symmetric(half_everywhere(strip + 208), read128(strip + 192), 32);
}

// FORMATS lists, for each format, its ggml type and then its struct format.
#define FORMATS(X)                                                      \
    X(Q4_0, 8 * 18, 32, GG_NIBBLES, LIKE_Q8_0, q4_0_bytes, q4_0_groups) \
    X(Q4_1, 8 * 20, 32, GG_NIBBLES, LIKE_Q8_1, q4_1_bytes, q4_1_groups) \
    X(Q5_0, 8 * 22, 32, GG_SMALL, LIKE_Q8_0, q5_0_bytes, q5_0_groups)   \
    X(Q5_1, 8 * 24, 32, GG_SMALL, LIKE_Q8_1, q5_1_bytes, q5_1_groups)   \
    X(Q8_0, 8 * 34, 32, GG_SIGNED, LIKE_Q8_0, q8_0_bytes, q8_0_groups)  \
    X(Q2_K, 84, 16, GG_NIBBLES, LIKE_Q8_K, q2_k_bytes, q2_k_groups)     \
    X(Q3_K, 110, 16, GG_NIBBLES, LIKE_Q8_K, q3_k_bytes, q3_k_groups)    \
    X(Q4_K, 144, 32, GG_NIBBLES, LIKE_Q8_K, q4_k_bytes, q4_k_groups)    \
    X(Q5_K, 176, 32, GG_SMALL, LIKE_Q8_K, q5_k_bytes, q4_k_groups)      \
    X(Q6_K, 210, 16, GG_SMALL, LIKE_Q8_K, q6_k_bytes, q6_k_groups)
