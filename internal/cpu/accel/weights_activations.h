// Quantizes a column of activations into strips.

LOOP __attribute__((noinline)) void quantize_column(enum activations kind, int group, const float * x, int64_t k,
                                                    struct gg_strip * y, int64_t y_stride) {
    for (; k > 0; k -= GG_STRIP, x += GG_STRIP, y += y_stride) {
        int runs = gg_min(k, GG_STRIP) / 32;
        if (runs < 8) {
            memset(y, 0, sizeof *y);
        }
        float top = kind == LIKE_Q8_K ? largest(x, GG_STRIP) : 0;
        for (int r = 0; r < runs; r++) {
            if (kind != LIKE_Q8_K) {
                top = largest(x + 32 * r, 32);
            }
            // Below this size 127 / top would overflow.
            ints4 sums = round_run(x + 32 * r, top > 1e-36f ? 127 / top : 0, y->bytes + 32 * r);
            float exact = top / 127, d = kind == LIKE_Q8_K ? exact : to_half(exact);
            if (group == 16) {
                y->scale[2 * r] = y->scale[2 * r + 1] = d;
                y->offset[2 * r] = d * (float) sums[0];
                y->offset[2 * r + 1] = d * (float) sums[2];
            } else {
                float sum = (float) (sums[0] + sums[2]);
                y->scale[r] = d;
                y->offset[r] = kind == LIKE_Q8_1 ? to_half(exact * sum) : d * sum;
            }
        }
    }
}
