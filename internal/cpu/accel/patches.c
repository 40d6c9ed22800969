#include "patches.h"

enum {
    BLOCK_TAPS     = 320, // rows of a block, unless one channel has more
    BLOCK_PIXELS   = 256,
    BLOCK_ELEMENTS = BLOCK_TAPS * BLOCK_PIXELS,
};

// Rounds to whole tiles of the product where it can.
static int64_t pixels_that_fit(int64_t rows) {
    const int64_t fit = gg_max(1, BLOCK_ELEMENTS / rows);
    return fit < BLOCK_PIXELS ? fit : fit / BLOCK_PIXELS * BLOCK_PIXELS;
}

struct gg_patches gg_patches_of(struct gg_axis x, struct gg_axis y, int64_t channels, int64_t images, float * input) {
    struct gg_patches p = { x, y, channels, images, input, .taps = x.taps * y.taps, .pixels = x.out * y.out };

    const int64_t block_channels = gg_min(channels, gg_max(1, BLOCK_TAPS / p.taps));
    p.block_pixels               = gg_min(p.pixels, pixels_that_fit(block_channels * p.taps));
    p.channel_blocks             = gg_ceil_div(channels, block_channels);
    p.pixel_blocks               = gg_ceil_div(p.pixels, p.block_pixels);
    // Rows an odd number of lines apart spread over all sets of the cache.
    p.row_step       = (gg_ceil_div(p.block_pixels, GG_LINE_FLOATS) | 1) * GG_LINE_FLOATS;
    p.block_elements = block_channels * p.taps * p.row_step;
    return p;
}

struct gg_block gg_block_at(const struct gg_patches * p, int64_t image, int64_t channel_block, int64_t pixel_block) {
    return (struct gg_block){
        image,
        gg_part(p->channels, 1, channel_block, p->channel_blocks),
        { pixel_block * p->block_pixels, gg_min(p->pixels, (pixel_block + 1) * p->block_pixels) },
    };
}

// Where one tap falls along an axis: the outputs for which it is not in the padding, and the input that output 0 would read.
struct reach {
    struct gg_span outputs;
    int64_t        origin;
};

static struct reach reach_of(const struct gg_axis * a, int64_t tap) {
    const int64_t origin = tap * a->dilation - a->pad;
    const int64_t begin  = gg_min(a->out, gg_ceil_div(gg_max(0, -origin), a->stride));
    return (struct reach){ { begin, gg_max(begin, gg_min(a->out, gg_ceil_div(gg_max(0, a->in - origin), a->stride))) }, origin };
}

enum direction { GATHER, SCATTER };

static void move_run(const struct gg_team * team, enum direction way, float * patch, float * input, int64_t stride, int64_t n) {
    if (way == GATHER && stride == 1) {
        memcpy(patch, input, n * sizeof(float));
    } else if (way == GATHER) {
        for (int64_t i = 0; i < n; i++) {
            patch[i] = input[i * stride];
        }
    } else if (stride == 1) {
        gg_add_to(team, input, patch, n);
    } else {
        for (int64_t i = 0; i < n; i++) {
            input[i * stride] += patch[i];
        }
    }
}

// The rows of a block for one tap: that of the first channel, whose plane of the input is given too, and those that follow it.
struct tap_rows {
    float *        patch, *plane;
    int64_t        count, patch_step, plane_step;
    struct gg_span pixels;
};

static void zero_pixels(const struct tap_rows * r, int64_t begin, int64_t end) {
    for (int64_t pixel = begin; pixel < end; pixel++) {
        for (int64_t i = 0; i < r->count; i++) {
            r->patch[i * r->patch_step + pixel - r->pixels.begin] = 0;
        }
    }
}

// Zeroes the pixels of a run that lie between the end of one line's reach and the start of the next's.
static void zero_gaps(const struct gg_patches * p, const struct tap_rows * r, struct reach x, struct gg_span run) {
    for (int64_t line = run.begin / p->x.out * p->x.out; line < run.end; line += p->x.out) {
        zero_pixels(r, gg_max(run.begin, line + x.outputs.end), gg_min(run.end, line + p->x.out + x.outputs.begin));
    }
}

// Where lines of the input and the output follow each other alike, as with "same" padding, all of them move as one run.
static void move_tap(const struct gg_team * team, const struct gg_patches * p, enum direction way, const struct tap_rows * r, struct reach x,
                     struct reach y) {
    const int64_t width = p->x.out;
    const int64_t first = gg_max(y.outputs.begin, r->pixels.begin / width), end = gg_min(y.outputs.end, gg_ceil_div(r->pixels.end, width));
    const int64_t lines = p->x.stride == 1 && p->y.stride == 1 && p->x.in == width ? end - first : 1;

    int64_t done = r->pixels.begin;
    for (int64_t line = first; line < end && gg_length(x.outputs) > 0; line += lines) {
        const struct gg_span run = { gg_max(r->pixels.begin, line * width + x.outputs.begin),
                                     gg_min(r->pixels.end, (line + lines - 1) * width + x.outputs.end) };
        if (gg_length(run) <= 0) {
            continue;
        }
        const int64_t source = (line * p->y.stride + y.origin) * p->x.in + (run.begin - line * width) * p->x.stride + x.origin;
        if (way == SCATTER && lines > 1) {
            zero_gaps(p, r, x, run);
        }
        for (int64_t i = 0; i < r->count; i++) {
            move_run(team, way, r->patch + i * r->patch_step + run.begin - r->pixels.begin, r->plane + i * r->plane_step + source,
                     p->x.stride, gg_length(run));
        }
        if (way == GATHER) {
            zero_pixels(r, done, run.begin);
            if (lines > 1) {
                zero_gaps(p, r, x, run);
            }
        }
        done = run.end;
    }
    if (way == GATHER) {
        zero_pixels(r, done, r->pixels.end);
    }
}

static float * planes_of(const struct gg_patches * p, struct gg_block b) {
    return p->input + (b.image * p->channels + b.channels.begin) * p->x.in * p->y.in;
}

static void move_block(const struct gg_team * team, const struct gg_patches * p, enum direction way, struct gg_block b, float * block) {
    struct tap_rows rows = { block, planes_of(p, b), gg_length(b.channels), p->taps * p->row_step, p->x.in * p->y.in, b.pixels };
    for (int64_t ky = 0; ky < p->y.taps; ky++) {
        const struct reach y = reach_of(&p->y, ky);
        for (int64_t kx = 0; kx < p->x.taps; kx++, rows.patch += p->row_step) {
            move_tap(team, p, way, &rows, reach_of(&p->x, kx), y);
        }
    }
}

void gg_gather_patches(const struct gg_team * team, const struct gg_patches * p, struct gg_block b, float * block) {
    move_block(team, p, GATHER, b, block);
}

void gg_scatter_patches(const struct gg_team * team, const struct gg_patches * p, struct gg_block b, float * block) {
    if (b.pixels.begin == 0) {
        memset(planes_of(p, b), 0, gg_length(b.channels) * p->x.in * p->y.in * sizeof(float));
    }
    move_block(team, p, SCATTER, b, block);
}
