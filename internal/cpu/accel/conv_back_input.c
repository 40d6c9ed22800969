// The gradient of a convolution's input, which is also the transposed convolution.
#include "conv.h"

// At stride 1 it is a convolution with the kernel turned round. That computes whole
// windows for every input, so it does not suit an output that is much smaller.
// And it gathers the output's patches, which a few channels do not repay.
static bool suits_turning(const struct gg_conv * c) {
    enum { MIN_CHANNELS = 8 };
    return c->x.stride == 1 && c->y.stride == 1 && c->channels >= gg_min(MIN_CHANNELS, c->filters) &&
           2 * c->x.in * c->y.in <= 3 * c->x.out * c->y.out;
}

static struct gg_axis turned_axis(struct gg_axis a) {
    return (struct gg_axis){ a.out, a.taps, a.in, 1, (a.taps - 1) * a.dilation - a.pad, a.dilation };
}

// Exchanges channels and filters, and reverses the taps.
static void turn_kernel(const struct gg_team * team, const struct gg_conv * c, float * turned) {
    enum { FILTERS_AT_ONCE = 16 }; // whose weights for a channel fill whole cache lines
    const int64_t        taps = c->x.taps * c->y.taps, bands = gg_ceil_div(c->filters, FILTERS_AT_ONCE);
    const struct gg_span share = gg_share(team, c->groups * bands, 1);
    for (int64_t i = share.begin; i < share.end; i++) {
        const int64_t        group   = i / bands;
        const struct gg_span filters = gg_part(c->filters, FILTERS_AT_ONCE, i % bands, bands);
        for (int64_t channel = 0; channel < c->channels; channel++) {
            const float * from = gg_unit_kernel(c, group) + (filters.begin * c->channels + channel) * taps;
            float *       to   = turned + ((group * c->channels + channel) * c->filters + filters.begin) * taps;
            for (int64_t filter = filters.begin; filter < filters.end; filter++, from += c->channels * taps) {
                for (int64_t tap = taps - 1; tap >= 0; tap--) {
                    *to++ = from[tap];
                }
            }
        }
    }
    gg_barrier(team);
}

static void by_turning(struct gg_workspace * w, const struct gg_conv * c) {
    const struct gg_conv turned = {
        .x        = turned_axis(c->x),
        .y        = turned_axis(c->y),
        .images   = c->images,
        .groups   = c->groups,
        .channels = c->filters,
        .filters  = c->channels,
        .input    = c->output,
        .kernel   = gg_take_floats(&w->shared, c->groups * c->filters * gg_filter_size(c)),
        .output   = c->input,
    };
    if (w->team != NULL) {
        turn_kernel(w->team, c, turned.kernel);
    }
    gg_conv_forward(w, &turned);
}

// Computes the gradient of the patches, and adds each to the input that it was gathered from.
static void by_scattering(struct gg_workspace * w, const struct gg_conv * c) {
    const struct gg_patches p     = gg_conv_patches(c, GG_BLOCK_PIXELS, false);
    float *                 block = gg_take_floats(&w->own, p.block_elements);
    for (int64_t job; w->team != NULL && gg_claim(w->team, c->images * c->groups * p.channel_blocks, &job);) {
        const int64_t unit = job / p.channel_blocks;
        for (int64_t pixel_block = 0; pixel_block < p.pixel_blocks; pixel_block++) {
            const struct gg_block b = gg_block_at(&p, job % p.channel_blocks, pixel_block);
            gg_multiply(w->team, &(struct gg_gemm){
                gg_length(b.pixels), gg_length(b.channels) * p.taps, c->filters,
                gg_across_rows(gg_unit_output(c, unit) + b.pixels.begin, p.pixels),
                gg_across_rows(gg_unit_kernel(c, unit) + b.channels.begin * p.taps, gg_filter_size(c)),
                block, p.strip_step,
            });
            gg_scatter_patches(w->team, &p, b, gg_unit_input(c, unit), block);
        }
    }
}

void gg_conv_back_input(struct gg_workspace * w, const struct gg_conv * c) { (suits_turning(c) ? by_turning : by_scattering)(w, c); }
