// The decoders of the IQ1, IQ2 and IQ3 formats, in which a code stands for four or eight elements (gg_codes).
// A block is a strip, and a group's scale is an odd multiple of d, or of a fixed fraction of it.

static const halves16 code_numbers = { 0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15 };

INLINE const struct codes * as_codes(const uint8_t * p) { return (const struct codes *) p; }

INLINE ivec eights(const uint64_t * table, const uint8_t * codes, int run) { return long_entries(table, as_codes(codes)->code + 4 * run); }
INLINE ivec fours(const uint32_t * table, const uint8_t * codes, int run) { return word_entries(table, as_codes(codes)->code + 8 * run); }
INLINE ivec signed_by(ivec v, const uint8_t * codes, int run, int zero) { return with_signs(v, as_codes(codes)->signs + 4 * run, zero); }

// Stores the i-th 16 codes.
INLINE void put_codes(struct codes * to, int i, halves16 codes) { write256(to->code + 16 * i, (bytes32) codes); }

// Returns the high bits of the i-th 16 codes, in their place above the low eight. Each `size` bytes of v hold those of so many codes.
INLINE halves16 high_bits(bytes16 v, int i, uint16_t size, uint16_t codes, uint16_t width) {
    const halves16 first_byte = (code_numbers + (uint16_t) (16 * i)) / codes * size, place = code_numbers % codes * width;
    const halves16 top = shift_left(pick_bytes(v, first_byte * 0x0101 + 0x0100), (uint16_t) (16 - width) - place);
    return top >> (8 - width) & (uint16_t) (((1 << width) - 1) << 8);
}

// Of eight signs seven are stored, and the last makes the number of minuses even.
INLINE void put_seven_signs(struct codes * to, bytes32 sevens) {
    words8 parity = (words8) sevens;
    parity ^= parity << 4;
    parity ^= parity << 2;
    parity ^= parity << 1;
    write256(to->signs, sevens | ((bytes32) parity & 0x80));
}

// A word for each run holds four times seven signs, and then the scale.
INLINE void put_sign_words(struct codes * to, words8 w) {
    const words8 pairs = (w & 0x3fff) | (w << 2 & 0x3fff0000);
    put_seven_signs(to, (bytes32) ((pairs & 0x007f007f) | (pairs << 1 & 0x7f007f00)));
}

INLINE struct steps odd_steps(const uint8_t * strip, float fraction, shorts16 n) { return (struct steps){ half_at(strip) * fraction, 2 * n + 1 }; }

// Eight bytes that each hold the scales of a run's two halves.
INLINE shorts16 nibbles_by_halves(const uint8_t * p) {
    return (shorts16) ((words8) by_runs((bytes16) read64_twice(p), 0) >> (words8){ 0, 0, 0, 0, 4, 4, 4, 4 }) & 15;
}

// IQ2_XXS: d, then for each run four codes of 8 bits and a word of signs.
INLINE void iq2_xxs_codes(const uint8_t * strip, struct codes * to) {
    UNROLLED for (int i = 0; i < 2; i++) {
        put_codes(to, i, widen_bytes(half_of((bytes32) every_other_word(strip + 2, false), i)));
    }
    put_sign_words(to, every_other_word(strip + 2, true));
}

INLINE ivec iq2_xxs_bytes(const uint8_t * codes, int run, int last) { return signed_by(eights(gg_codes.iq2_xxs, codes, run), codes, run, GG_LATTICE_ZERO); }
INLINE struct steps iq2_xxs_steps(const uint8_t * strip) { return odd_steps(strip, 0.125f, narrow_twice(every_other_word(strip + 2, true) >> 28)); }

// IQ2_XS: d, 32 times a code of 9 bits and seven signs, scales.
INLINE void iq2_xs_codes(const uint8_t * strip, struct codes * to) {
    const halves16 a = (halves16) read256(strip + 2), b = (halves16) read256(strip + 34);
    put_codes(to, 0, a & 0x1ff);
    put_codes(to, 1, b & 0x1ff);
    put_seven_signs(to, narrow_halves(a >> 9, b >> 9));
}

INLINE ivec iq2_xs_bytes(const uint8_t * codes, int run, int last) { return signed_by(eights(gg_codes.iq2_xs, codes, run), codes, run, GG_LATTICE_ZERO); }
INLINE struct steps iq2_xs_steps(const uint8_t * strip) { return odd_steps(strip, 0.125f, nibbles_by_halves(strip + 66)); }

// IQ2_S: d, 32 low bytes of codes, 32 bytes of signs, 8 of the codes' high pairs, scales.
INLINE void iq2_s_codes(const uint8_t * strip, struct codes * to) {
    UNROLLED for (int i = 0; i < 2; i++) {
        put_codes(to, i, widen_bytes(read128(strip + 2 + 16 * i)) | high_bits(read128(strip + 66), i, 1, 4, 2));
    }
    write256(to->signs, read256(strip + 34));
}

INLINE ivec iq2_s_bytes(const uint8_t * codes, int run, int last) { return signed_by(eights(gg_codes.iq2_s, codes, run), codes, run, GG_LATTICE_ZERO); }
INLINE struct steps iq2_s_steps(const uint8_t * strip) { return odd_steps(strip, 0.125f, nibbles_by_halves(strip + 74)); }

// IQ3_XXS: d, 64 codes of 8 bits, a word of signs for each run.
INLINE void iq3_xxs_codes(const uint8_t * strip, struct codes * to) {
    UNROLLED for (int i = 0; i < 4; i++) {
        put_codes(to, i, widen_bytes(read128(strip + 2 + 16 * i)));
    }
    put_sign_words(to, (words8) read256(strip + 66));
}

INLINE ivec iq3_xxs_bytes(const uint8_t * codes, int run, int last) { return signed_by(fours(gg_codes.iq3_xxs, codes, run), codes, run, GG_LATTICE_ZERO); }
INLINE struct steps iq3_xxs_steps(const uint8_t * strip) { return odd_steps(strip, 0.25f, narrow_twice((words8) read256(strip + 66) >> 28)); }

// IQ3_S: d, 64 low bytes of codes, 8 bytes of their ninth bits, 32 of signs, a nibble of scale for each run.
INLINE void iq3_s_codes(const uint8_t * strip, struct codes * to) {
    UNROLLED for (int i = 0; i < 4; i++) {
        put_codes(to, i, widen_bytes(read128(strip + 2 + 16 * i)) | high_bits(read128(strip + 66), i, 1, 8, 1));
    }
    write256(to->signs, read256(strip + 74));
}

INLINE ivec iq3_s_bytes(const uint8_t * codes, int run, int last) { return signed_by(fours(gg_codes.iq3_s, codes, run), codes, run, GG_IQ3_S_ZERO); }
INLINE struct steps iq3_s_steps(const uint8_t * strip) { return odd_steps(strip, 1, narrow_twice(fields_of(read32(strip + 106), 4))); }

// IQ1_S: d, 32 low bytes of codes, and 16 bits for each run: four times a code's high three, three of scale, and
// one that says whether the elements, which are -1, 0 or 1, are shifted up or down by an eighth.
INLINE void iq1_s_codes(const uint8_t * strip, struct codes * to) {
    UNROLLED for (int i = 0; i < 2; i++) {
        put_codes(to, i, widen_bytes(read128(strip + 2 + 16 * i)) | high_bits(read128(strip + 34), i, 2, 4, 3));
    }
}

INLINE ivec iq1_s_bytes(const uint8_t * codes, int run, int last) { return eights(gg_codes.iq1_s, codes, run); }

INLINE struct steps iq1_s_steps(const uint8_t * strip) {
    const halves16 bits = pick_bytes(read128(strip + 34), run_numbers * 0x0202 + 0x0100);
    const shorts16 odd  = (shorts16) (bits >> 11 & 14) + 1;
    return (struct steps){ half_at(strip), odd, half_at(strip) * 0.125f, odd * (shorts16) (7 + (bits >> 14 & 2)) };
}

// IQ1_M: 32 low bytes of codes, their high nibbles, which include the shift, and four times 16 bits: four
// scales of three bits, and a nibble of d.
INLINE void iq1_m_codes(const uint8_t * strip, struct codes * to) {
    UNROLLED for (int i = 0; i < 2; i++) {
        put_codes(to, i, widen_bytes(read128(strip + 16 * i)) | high_bits(read128(strip + 32), i, 1, 2, 4));
    }
}

INLINE ivec iq1_m_bytes(const uint8_t * codes, int run, int last) { return eights(gg_codes.iq1_m, codes, run); }

INLINE struct steps iq1_m_steps(const uint8_t * strip) {
    const longs2   all   = read64_twice(strip + 48);
    const uint16_t d     = (all[0] >> 12 & 0xf) | (all[0] >> 24 & 0xf0) | (all[0] >> 36 & 0xf00) | (all[0] >> 48 & 0xf000);
    const halves16 place = 6 * (run_numbers % 2) + 3 * half_numbers;
    const halves16 top   = shift_left(pick_bytes((bytes16) all, run_numbers / 2 * 0x0202 + 0x0100), 13 - place);
    return (struct steps){ half_everywhere(d) * 0.125f, (shorts16) (top >> 12 | 1) };
}
