// Quantizers that give the same bytes as ggml's reference ones, for finite values.

// Keeps the compiler from fusing the product that made v into a later addition.
INLINE vec8 rounded8(vec8 v) {
    __asm__("" : "+x"(v));
    return v;
}

// Rounds to a whole number; a tie goes away from zero.
INLINE vec8 round_away(vec8 v) {
    const vec8 almost_half = splat8(0.5f - 0x1p-25f);
    return truncate8(rounded8(v) + (vec8) (((words8) v & 0x80000000) | (words8) almost_half));
}

LOOP void from_float_Q8_0(const float * x, void * to, int64_t k) {
    for (uint8_t * block = to; k > 0; k -= GG_STRIP) {
        const int     runs = gg_min(k, GG_STRIP) / GG_RUN;
        const vec8    d = tops_of(x, runs) / 127, factors = (vec8) ((ints8) (1 / d) & (d != 0));
        const halves8 stored = to_halves(d);
        for (int r = 0; r < runs; r++, x += GG_RUN, block += Q8_0_BYTES) {
            vec8 v[4];
            UNROLLED for (int i = 0; i < 4; i++) {
                v[i] = round_away(load8(x + 8 * i) * factors[r]);
            }
            memcpy(block, &(uint16_t){ stored[r] }, sizeof(uint16_t));
            write256(block + 2, round_run(v));
        }
    }
}

// Formats of 4 and 5 bits.

// The least and the greatest value of each of so many runs.
struct bounds {
    vec8 low, high;
};

INLINE struct bounds bounds_of(const float * x, int runs) {
    vec8 low[GG_STRIP_RUNS], high[GG_STRIP_RUNS];
    UNROLLED for (int r = 0; r < GG_STRIP_RUNS; r++) {
        const float * run = x + GG_RUN * (r < runs ? r : 0);
        low[r]            = min8(min8(load8(run), load8(run + 8)), min8(load8(run + 16), load8(run + 24)));
        high[r]           = max8(max8(load8(run), load8(run + 8)), max8(load8(run + 16), load8(run + 24)));
    }
    return (struct bounds){ combine_each(min8, low), combine_each(max8, high) };
}

// Of values that are equally large, the first counts. That decides the sign of a zero too.
INLINE float first_as_large(const float * run, float value) {
    for (int i = 0; i < GG_RUN; i++) {
        if (fabsf(run[i]) == fabsf(value)) {
            return run[i];
        }
    }
    return value;
}

// The value of a run that is farthest from zero.
INLINE float extreme(const float * run, float low, float high) {
    const float larger = high > -low ? high : -low;
    return high != -low ? copysignf(larger, high + low) : larger == 0 ? 0 : first_as_large(run, high);
}

INLINE uint8_t * put_half(uint8_t * to, float value) {
    memcpy(to, &(uint16_t){ to_halves(splat8(value))[0] }, sizeof(uint16_t));
    return to + sizeof(uint16_t);
}

// Stores a run of whole numbers: a word of any fifth bits, and then the nibbles. It returns the next block.
INLINE uint8_t * put_run(uint8_t * to, const vec8 numbers[4], int bits) {
    const bytes32 v = round_run(numbers);
    if (bits == 5) {
        memcpy(to, &(uint32_t){ top_bits((bytes32) ((words8) v << 3)) }, sizeof(uint32_t));
        to += sizeof(uint32_t);
    }
    const bytes16 nibbles = (half_of(v, 0) & 15) | (bytes16) ((halves8) (half_of(v, 1) & 15) << 4);
    memcpy(to, &nibbles, sizeof nibbles);
    return to + sizeof nibbles;
}

// A centred format gives its lowest number to the extreme value. The others span the values, and store the least.
INLINE void encode_evenly(int bits, bool centred, const float * x, uint8_t * to, int64_t k) {
    const float top = (1 << bits) - 1, zero = centred ? 1 << (bits - 1) : 0;
    for (; k > 0; k -= GG_STRIP) {
        const int           runs = gg_min(k, GG_STRIP) / GG_RUN;
        const struct bounds b    = bounds_of(x, runs);
        for (int r = 0; r < runs; r++, x += GG_RUN) {
            const float low = centred ? 0 : b.low[r] == 0 ? first_as_large(x, 0) : b.low[r];
            const float d = centred ? extreme(x, b.low[r], b.high[r]) / -zero : fabsf(b.high[r] - low) / top, factor = d != 0 ? 1 / d : 0;
            to = put_half(to, d);
            to = centred ? to : put_half(to, low);
            vec8 numbers[4];
            UNROLLED for (int i = 0; i < 4; i++) {
                numbers[i] = min8(truncate8(rounded8((load8(x + 8 * i) - low) * factor) + (zero + 0.5f)), splat8(top));
            }
            to = put_run(to, numbers, bits);
        }
    }
}

LOOP void from_float_Q4_0(const float * x, void * to, int64_t k) { encode_evenly(4, true, x, to, k); }
LOOP void from_float_Q4_1(const float * x, void * to, int64_t k) { encode_evenly(4, false, x, to, k); }
LOOP void from_float_Q5_0(const float * x, void * to, int64_t k) { encode_evenly(5, true, x, to, k); }
LOOP void from_float_Q5_1(const float * x, void * to, int64_t k) { encode_evenly(5, false, x, to, k); }

// Returns the codes of the levels nearest to v, and those levels.
INLINE vec8 nearest_codes(const float levels[16], vec8 v, vec8 * nearest) {
    ints8 code = { 0 };
    UNROLLED for (int i = 1; i < 16; i++) {
        code -= v - levels[i - 1] >= levels[i] - v;
    }
    for (int i = 0; i < 8; i++) {
        (*nearest)[i] = levels[code[i]];
    }
    return floats8(code);
}

// The extreme value gets the lowest level. The scale that is stored then fits the levels
// to the values by least squares, in which a value weighs as its square.
LOOP void from_float_IQ4_NL(const float * x, void * blocks, int64_t k) {
    float levels[16];
    for (int i = 0; i < 16; i++) {
        levels[i] = (int8_t) gg_codes.iq4[i];
    }
    for (uint8_t * to = blocks; k > 0; k -= GG_RUN, x += GG_RUN) {
        const struct bounds b   = bounds_of(x, 1);
        const float         far = extreme(x, b.low[0], b.high[0]), factor = fabsf(far) >= 1e-15f ? 1 / (far / levels[0]) : 0;

        vec8  codes[4];
        float along = 0, norm = 0;
        for (int i = 0; i < 4; i++) {
            const vec8 v = load8(x + 8 * i);
            vec8       level;
            codes[i] = nearest_codes(levels, rounded8(v * factor), &level);

            const vec8 weighted = v * v * level, with_value = rounded8(weighted * v), with_level = rounded8(weighted * level);
            for (int j = 0; j < 8; j++) { // in this order, to round alike
                along += with_value[j];
                norm += with_level[j];
            }
        }
        to = put_run(put_half(to, factor != 0 && norm > 0 ? along / norm : 0), codes, 4);
    }
}
