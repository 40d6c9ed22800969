// Quantizes a column of activations into strips.

enum { Q8_0_BYTES = 2 + GG_RUN };

// Returns the largest magnitude in each of so many runs, or a NaN that is in it.
INLINE vec8 tops_of(const float * x, int runs) {
    vec8 tops[GG_STRIP_RUNS];
    UNROLLED for (int r = 0; r < GG_STRIP_RUNS; r++) {
        tops[r] = splat8(0);
        UNROLLED for (int i = 0; i < GG_RUN && r < runs; i += 8) {
            tops[r] = larger8(tops[r], (vec8) ((words8) load8(x + GG_RUN * r + i) & INT32_MAX));
        }
    }
    return combine_each(larger8, tops);
}

// Fills in the bytes, and returns the scales before they are rounded to F16.
INLINE vec8 round_strip(enum activations kind, const float * x, int runs, struct gg_strip * y) {
    vec8 top = tops_of(x, runs);
    if (kind == LIKE_Q8_K) {
        top = combine_each(larger8, (vec8[]){ top, top, top, top, top, top, top, top });
    }
    float factors[GG_STRIP_RUNS];
    store8(factors, (vec8) ((ints8) (127 / top) & (top > 1e-36f))); // below that size the factor would overflow
    for (int r = 0; r < runs; r++, x += GG_RUN) {
        const float f = factors[r];
        write256(y->bytes + GG_RUN * r, round_run((vec8[]){ load8(x) * f, load8(x + 8) * f, load8(x + 16) * f, load8(x + 24) * f }));
    }
    return top / 127;
}

INLINE vec8 copy_q8_0_strip(const uint8_t * x, int runs, struct gg_strip * y) {
    for (int r = 0; r < runs; r++) {
        write256(y->bytes + GG_RUN * r, read256(x + Q8_0_BYTES * r + 2));
    }
    return (vec8) ((ints8) q8_0_groups(x, runs - 1).scale[0] & ((ints8){ 0, 1, 2, 3, 4, 5, 6, 7 } < runs));
}

LOOP __attribute__((noinline)) void quantize_column(const struct form * f, bool split, const void * x, enum ggml_type x_type, int64_t k,
                                                    struct gg_strip * y, int64_t y_stride) {
    for (int64_t at = 0; at < k; at += GG_STRIP, y += y_stride) {
        const int runs = gg_min(k - at, GG_STRIP) / GG_RUN;
        if (runs < GG_STRIP_RUNS) {
            memset(y->bytes, 0, sizeof y->bytes);
        }
        const vec8 exact = x_type == GGML_TYPE_F32 ? round_strip(f->activations, (const float *) x + at, runs, y)
                                                   : copy_q8_0_strip((const uint8_t *) x + at / GG_RUN * Q8_0_BYTES, runs, y);
        const vec8     scale     = f->activations == LIKE_Q8_K ? exact : from_halves(to_halves(exact));
        const shorts16 byte_sums = sum_half_runs(y->bytes);
        for (int v = 0; split && v < STRIP_VECTORS; v++) {
            ((ivec *) y->split)[v] = split_runs(y->bytes + GG_RUN / 2 * v, GG_RUN);
        }
        store8(y->scale, scale);
        write256(y->byte_sum, (bytes32) byte_sums);

        ints8 sums[2] = { ints_of_half(byte_sums, 0), ints_of_half(byte_sums, 1) };
        if (f->halves == 1) {
            sums[0] += sums[1];
        }
        UNROLLED for (int h = 0; h < 2; h++) {
            store8(y->sum[h], f->activations == LIKE_Q8_1 ? from_halves(to_halves(exact * floats8(sums[h]))) : scale * floats8(sums[h]));
            write256(y->start[h], (bytes32) start_of(f->range, sums[h] * -f->zero));
        }
    }
}
