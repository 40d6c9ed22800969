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
