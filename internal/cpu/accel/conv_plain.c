// The gradients of a 2-D convolution, as plain loops. The accelerator has faster ones.
#include "custom.h"

// One spatial axis. Tap k of output o reads input o*stride + k*dilation - pad.
struct axis {
    int64_t in, taps, out;
    int64_t stride, pad, dilation;
};

struct conv {
    struct axis x, y;
    int64_t     in_channels, out_channels, batch;
};

static struct conv conv_of(const struct ggml_tensor * node, const struct ggml_tensor * input,
                           const struct ggml_tensor * kernel, const struct ggml_tensor * grad) {
    struct axis axes[2];
    for (int i = 0; i < 2; i++) {
        axes[i] = (struct axis){
            .in       = input->ne[i],
            .taps     = kernel->ne[i],
            .out      = grad->ne[i],
            .stride   = gg_custom_arg(node, i),
            .pad      = gg_custom_arg(node, 2 + i),
            .dilation = gg_custom_arg(node, 4 + i),
        };
    }
    return (struct conv){axes[0], axes[1], input->ne[2], grad->ne[2], grad->ne[3]};
}

static inline int64_t input_at(const struct axis * a, int64_t o, int64_t tap) {
    return o * a->stride + tap * a->dilation - a->pad;
}

// Returns the outputs whose given tap falls inside the input rather than the padding.
static struct gg_span outputs_inside(const struct axis * a, int64_t tap) {
    const int64_t first = input_at(a, 0, tap);
    const int64_t begin = first < 0 ? (a->stride - 1 - first) / a->stride : 0;
    const int64_t end   = first < a->in ? (a->in - first + a->stride - 1) / a->stride : 0;
    return (struct gg_span){begin, end < a->out ? end : a->out};
}

// Adds what one plane of the gradient sends back through one plane of the kernel.
static void spread_plane(const struct conv * c, const float * kernel, const float * grad, float * restrict input) {
    for (int64_t ky = 0; ky < c->y.taps; ky++) {
        const struct gg_span  ys = outputs_inside(&c->y, ky);
        for (int64_t kx = 0; kx < c->x.taps; kx++) {
            const struct gg_span  xs     = outputs_inside(&c->x, kx);
            const float           weight = kernel[ky * c->x.taps + kx];
            for (int64_t y = ys.begin; y < ys.end; y++) {
                float * row = input + input_at(&c->y, y, ky) * c->x.in;
                for (int64_t x = xs.begin; x < xs.end; x++) {
                    row[input_at(&c->x, x, kx)] += weight * grad[y * c->x.out + x];
                }
            }
        }
    }
}

// Returns one plane of the gradient times the inputs that one tap read.
static double correlate_plane(const struct conv * c, const float * input, const float * grad, int64_t kx, int64_t ky) {
    const struct gg_span  xs = outputs_inside(&c->x, kx), ys = outputs_inside(&c->y, ky);
    double                sum = 0;
    for (int64_t y = ys.begin; y < ys.end; y++) {
        const float * row = input + input_at(&c->y, y, ky) * c->x.in;
        for (int64_t x = xs.begin; x < xs.end; x++) {
            sum += row[input_at(&c->x, x, kx)] * grad[y * c->x.out + x];
        }
    }
    return sum;
}

static inline float * plane(const struct ggml_tensor * t, int64_t i2, int64_t i3) {
    return (float *) t->data + (i3 * t->ne[2] + i2) * t->ne[1] * t->ne[0];
}

void gg_custom_conv_back_input(const struct gg_team * team, const struct ggml_tensor * node) {
    const struct ggml_tensor *kernel = node->src[0], *grad = node->src[1];
    const struct conv         c      = conv_of(node, node, kernel, grad);
    const struct gg_span      planes = gg_share(team, c.in_channels * c.batch, 1);
    for (int64_t i = planes.begin; i < planes.end; i++) {
        const int64_t ic = i % c.in_channels, n = i / c.in_channels;
        memset(plane(node, ic, n), 0, (size_t) (c.x.in * c.y.in) * sizeof(float));
        for (int64_t oc = 0; oc < c.out_channels; oc++) {
            spread_plane(&c, plane(kernel, ic, oc), plane(grad, oc, n), plane(node, ic, n));
        }
    }
}

void gg_custom_conv_back_kernel(const struct gg_team * team, const struct ggml_tensor * node) {
    const struct ggml_tensor *input = node->src[0], *grad = node->src[1];
    const struct conv         c      = conv_of(node, input, node, grad);
    const struct gg_span      planes = gg_share(team, c.in_channels * c.out_channels, 1);
    for (int64_t i = planes.begin; i < planes.end; i++) {
        const int64_t ic = i % c.in_channels, oc = i / c.in_channels;
        for (int64_t tap = 0; tap < c.x.taps * c.y.taps; tap++) {
            double sum = 0;
            for (int64_t n = 0; n < c.batch; n++) {
                sum += correlate_plane(&c, plane(input, ic, n), plane(grad, oc, n), tap % c.x.taps, tap / c.x.taps);
            }
            plane(node, ic, oc)[tap] = (float) sum;
        }
    }
}
