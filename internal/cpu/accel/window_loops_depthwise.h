// The usual windows of depthwise convolution, read where they lie. One filter does not repay gathering its patches.

enum { DEPTHWISE_LINES = 7 }; // of the output, summed in registers

// Adds the taps of so many columns of the window, from column kx on, for a vector of outputs in each line.
// At stride 2, two columns come from the same loads.
INLINE void add_window_columns(const int taps, const int stride, const int columns, vec sums[DEPTHWISE_LINES], const struct gg_plane p,
                               int64_t left, int64_t top, int kx) {
    left += kx;
    const mask    low = between(-left, p.x.in - left), high = between(-left - LANES, p.x.in - left - LANES);
    const float * from = p.input + top * p.x.in + left;
    UNROLLED for (int line = 0; line < (DEPTHWISE_LINES - 1) * stride + taps; line++, from += p.x.in) {
        if (top + line < 0 || top + line >= p.y.in) {
            continue;
        }
        vec x[2] = { load_if(low, from) };
        if (stride == 2) {
            deinterleave(x[0], load_if(high, from + LANES), &x[0], &x[1]);
        }
        UNROLLED for (int i = 0; i < DEPTHWISE_LINES; i++) {
            const int ky = line - i * stride;
            UNROLLED for (int c = 0; c < columns; c++) {
                if (ky >= 0 && ky < taps) {
                    sums[i] = mul_add(x[c], splat(p.weights[ky * taps + kx + c]), sums[i]);
                }
            }
        }
    }
}

INLINE void depthwise_with(const int taps, const int stride, const struct gg_plane p) {
    for (int64_t line = 0; line < p.y.out; line += DEPTHWISE_LINES) {
        const float * coming = p.input + gg_min(p.y.in, (line + DEPTHWISE_LINES) * stride) * p.x.in; // at last, the next plane
        for (int64_t at = 0; at < p.x.out; at += LANES) {
            const int64_t left = at * stride - p.x.pad, top = line * stride - p.y.pad;

            UNROLLED for (int i = 0; i < DEPTHWISE_LINES * stride * stride * LANES; i += GG_LINE_FLOATS, coming += GG_LINE_FLOATS) {
                __builtin_prefetch(coming);
            }
            vec sums[DEPTHWISE_LINES];
            UNROLLED for (int i = 0; i < DEPTHWISE_LINES; i++) {
                sums[i] = splat(0);
            }
            for (int kx = 0; kx + stride <= taps; kx += stride) {
                add_window_columns(taps, stride, stride, sums, p, left, top, kx);
            }
            if (taps % stride != 0) {
                add_window_columns(taps, stride, 1, sums, p, left, top, taps - 1);
            }
            UNROLLED for (int i = 0; i < DEPTHWISE_LINES; i++) {
                if (line + i < p.y.out) {
                    store_if(first(p.x.out - at), p.output + (line + i) * p.x.out + at, sums[i]);
                }
            }
        }
    }
}

INLINE void depthwise_at_stride(const int stride, const struct gg_plane * p) {
    switch (p->x.taps) {
    case 3:  depthwise_with(3, stride, *p); break;
    case 5:  depthwise_with(5, stride, *p); break;
    default: depthwise_with(7, stride, *p); break;
    }
}

LOOP void depthwise(const struct gg_plane * p) {
    if (p->x.stride == 1) {
        depthwise_at_stride(1, p);
    } else {
        depthwise_at_stride(2, p);
    }
}
