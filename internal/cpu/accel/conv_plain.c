// Grouped convolution and the gradients of any convolution as plain loops, for a backend without the accelerator.
#include "conv.h"
#include "custom.h"

static inline int64_t input_at(const struct gg_axis * a, int64_t o, int64_t tap) { return o * a->stride + tap * a->dilation - a->pad; }

// Returns the outputs whose given tap falls inside the input rather than the padding.
static struct gg_span outputs_inside(const struct gg_axis * a, int64_t tap) {
    const int64_t first = input_at(a, 0, tap);
    return (struct gg_span){ gg_ceil_div(gg_max(0, -first), a->stride), gg_min(a->out, gg_ceil_div(gg_max(0, a->in - first), a->stride)) };
}

// The planes of the three arrays in which one channel meets one filter.
struct planes {
    float *input, *kernel, *output;
};

static struct planes planes_of(const struct gg_conv * c, int64_t unit, int64_t channel, int64_t filter) {
    return (struct planes){
        gg_unit_input(c, unit) + channel * c->x.in * c->y.in,
        gg_unit_kernel(c, unit) + (filter * c->channels + channel) * c->x.taps * c->y.taps,
        gg_unit_output(c, unit) + filter * c->x.out * c->y.out,
    };
}

enum target { INPUT, KERNEL, OUTPUT };

// Multiplies what one tap joins in two of the planes. The products are added to the third, or if that is the kernel, to the sum returned.
static inline __attribute__((always_inline)) double join_tap(const struct gg_conv * c, struct planes p, int64_t tap, enum target target) {
    const int64_t        kx = tap % c->x.taps, ky = tap / c->x.taps;
    const struct gg_span xs = outputs_inside(&c->x, kx), ys = outputs_inside(&c->y, ky);
    const float          weight = target == KERNEL ? 0 : p.kernel[tap];

    double sum = 0;
    for (int64_t y = ys.begin; y < ys.end; y++) {
        for (int64_t x = xs.begin; x < xs.end; x++) {
            float *in = p.input + input_at(&c->y, y, ky) * c->x.in + input_at(&c->x, x, kx), *out = p.output + y * c->x.out + x;
            switch (target) {
            case INPUT:  *in += weight * *out; break;
            case OUTPUT: *out += weight * *in; break;
            case KERNEL: sum += *in * *out;    break;
            }
        }
    }
    return sum;
}

void gg_custom_conv_grouped(const struct gg_team * team, const struct ggml_tensor * node) {
    const struct gg_conv c     = gg_conv_of(node);
    const struct gg_span share = gg_share(team, c.images * c.groups * c.filters, 1);
    for (int64_t i = share.begin; i < share.end; i++) {
        memset(gg_row(node, 0, i, 0), 0, node->nb[2]);
        for (int64_t k = 0, taps = c.x.taps * c.y.taps; k < c.channels * taps; k++) {
            join_tap(&c, planes_of(&c, i / c.filters, k / taps, i % c.filters), k % taps, OUTPUT);
        }
    }
}

void gg_custom_conv_back_input(const struct gg_team * team, const struct ggml_tensor * node) {
    const struct gg_conv c     = gg_conv_of(node);
    const struct gg_span share = gg_share(team, c.images * c.groups * c.channels, 1);
    for (int64_t i = share.begin; i < share.end; i++) {
        memset(gg_row(node, 0, i, 0), 0, node->nb[2]);
        for (int64_t k = 0, taps = c.x.taps * c.y.taps; k < c.filters * taps; k++) {
            join_tap(&c, planes_of(&c, i / c.channels, i % c.channels, k / taps), k % taps, INPUT);
        }
    }
}

void gg_custom_conv_back_kernel(const struct gg_team * team, const struct ggml_tensor * node) {
    const struct gg_conv c     = gg_conv_of(node);
    const struct gg_span share = gg_share(team, gg_elements(node), 1);
    for (int64_t i = share.begin, taps = c.x.taps * c.y.taps; i < share.end; i++) {
        const int64_t channel = i / taps % c.channels, filter = i / taps / c.channels;

        double sum = 0;
        for (int64_t image = 0; image < c.images; image++) {
            sum += join_tap(&c, planes_of(&c, image * c.groups + filter / c.filters, channel, filter % c.filters), i % taps, KERNEL);
        }
        c.kernel[i] = sum;
    }
}
