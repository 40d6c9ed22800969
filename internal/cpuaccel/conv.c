// CONV_2D and its two gradients in F32, as matrix products with patches of the
// input. A patch matrix has a row of output pixels for each channel and tap of
// the kernel; it is made in blocks that stay in one thread's cache.
#include <limits.h>

#include "../customop/custom_op.h"
#include "cblas_loader.h"
#include "loops.h"
#include "planners.h"

enum {
    BLOCK_TAPS     = 320, // rows of a block, unless one channel has more
    BLOCK_PIXELS   = 256,
    BLOCK_ELEMENTS = BLOCK_TAPS * BLOCK_PIXELS,

    // The kernel's gradient is summed in parts that depend on the shapes alone, so that its rounding does too.
    MAX_PARTS         = 16,
    MAX_PART_ELEMENTS = 1 << 20, // of all parts together
};

// One spatial axis. Tap k of output o reads input o*stride + k*dilation - pad.
struct axis {
    int64_t in, taps, out, stride, pad, dilation;
};

struct conv {
    struct axis x, y;
    int64_t     channels, filters, images;
    int64_t     taps, pixels;                 // of one plane of the kernel and of the output
    int64_t     block_channels, block_pixels; // the largest block
    int64_t     channel_blocks, pixel_blocks; // of one image
    float *     input, *kernel, *output;      // or their gradients
};

struct block {
    int64_t        image;
    struct gg_span channels, pixels;
};

static int64_t length(struct gg_span s) { return s.end - s.begin; }

// Rounds to whole tiles of the product where it can.
static int64_t pixels_that_fit(int64_t rows) {
    const int64_t fit = gg_max(1, BLOCK_ELEMENTS / rows);
    return fit < BLOCK_PIXELS ? fit : fit / BLOCK_PIXELS * BLOCK_PIXELS;
}

static struct conv conv_of(const struct ggml_tensor * node) {
    const enum gg_custom_kind  kind   = gg_custom_kind_of(node);
    const struct ggml_tensor * kernel = kind == GG_CUSTOM_CONV_2D_BACK_KERNEL ? node : node->src[0];
    const struct ggml_tensor * output = kind == GG_CUSTOM_NONE ? node : node->src[1];
    const struct ggml_tensor * input  = kind == GG_CUSTOM_NONE ? node->src[1] : kernel == node ? node->src[0] : node;
    const int32_t *            args   = node->op_params + (kind == GG_CUSTOM_NONE ? 0 : GG_CUSTOM_ARG_WORD);

    struct conv c = {
        .x        = { input->ne[0], kernel->ne[0], output->ne[0], args[0], args[2], args[4] },
        .y        = { input->ne[1], kernel->ne[1], output->ne[1], args[1], args[3], args[5] },
        .channels = input->ne[2],
        .filters  = output->ne[2],
        .images   = output->ne[3],
        .taps     = kernel->ne[0] * kernel->ne[1],
        .pixels   = output->ne[0] * output->ne[1],
        .input    = input->data,
        .kernel   = kernel->data,
        .output   = output->data,
    };
    c.block_channels = gg_min(c.channels, gg_max(1, BLOCK_TAPS / c.taps));
    c.block_pixels   = gg_min(c.pixels, pixels_that_fit(c.block_channels * c.taps));
    c.channel_blocks = gg_ceil_div(c.channels, c.block_channels);
    c.pixel_blocks   = gg_ceil_div(c.pixels, c.block_pixels);
    return c;
}

static struct block block_at(const struct conv * c, int64_t image, int64_t channel_block, int64_t pixel_block) {
    return (struct block){
        image,
        gg_part(c->channels, 1, channel_block, c->channel_blocks),
        { pixel_block * c->block_pixels, gg_min(c->pixels, (pixel_block + 1) * c->block_pixels) },
    };
}

// Where one tap falls along an axis: the outputs for which it is not in the padding, and the input that output 0 would read.
struct reach {
    struct gg_span outputs;
    int64_t        origin;
};

static struct reach reach_of(const struct axis * a, int64_t tap) {
    const int64_t origin = tap * a->dilation - a->pad;
    const int64_t begin  = gg_min(a->out, gg_ceil_div(gg_max(0, -origin), a->stride));
    return (struct reach){ { begin, gg_max(begin, gg_min(a->out, gg_ceil_div(gg_max(0, a->in - origin), a->stride))) }, origin };
}

enum direction { GATHER, SCATTER }; // from the input to patches, or adding patches to the input

static void move_run(const struct gg_team * team, enum direction way, float * patch, float * input, int64_t stride, int64_t n) {
    if (way == GATHER && stride == 1) {
        memcpy(patch, input, n * sizeof(float));
    } else if (way == GATHER) {
        for (int64_t i = 0; i < n; i++) {
            patch[i] = input[i * stride];
        }
    } else if (stride == 1 && team->loops != NULL) {
        team->loops->maps[GG_MAP_ADD](input, input, patch, n);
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
static void zero_gaps(const struct conv * c, const struct tap_rows * r, struct reach x, struct gg_span run) {
    for (int64_t line = run.begin / c->x.out * c->x.out; line < run.end; line += c->x.out) {
        zero_pixels(r, gg_max(run.begin, line + x.outputs.end), gg_min(run.end, line + c->x.out + x.outputs.begin));
    }
}

// Where lines of the input and the output follow each other alike, as with "same" padding, all of them move as one run.
static void move_tap(const struct gg_team * team, const struct conv * c, enum direction way, const struct tap_rows * r, struct reach x,
                     struct reach y) {
    const int64_t width = c->x.out;
    const int64_t first = gg_max(y.outputs.begin, r->pixels.begin / width), end = gg_min(y.outputs.end, gg_ceil_div(r->pixels.end, width));
    const int64_t lines = c->x.stride == 1 && c->y.stride == 1 && c->x.in == width ? end - first : 1;

    int64_t done = r->pixels.begin;
    for (int64_t line = first; line < end && length(x.outputs) > 0; line += lines) {
        const struct gg_span run = { gg_max(r->pixels.begin, line * width + x.outputs.begin),
                                     gg_min(r->pixels.end, (line + lines - 1) * width + x.outputs.end) };
        if (length(run) <= 0) {
            continue;
        }
        const int64_t source = (line * c->y.stride + y.origin) * c->x.in + (run.begin - line * width) * c->x.stride + x.origin;
        if (way == SCATTER && lines > 1) {
            zero_gaps(c, r, x, run);
        }
        for (int64_t i = 0; i < r->count; i++) {
            move_run(team, way, r->patch + i * r->patch_step + run.begin - r->pixels.begin, r->plane + i * r->plane_step + source,
                     c->x.stride, length(run));
        }
        if (way == GATHER) {
            zero_pixels(r, done, run.begin);
            if (lines > 1) {
                zero_gaps(c, r, x, run);
            }
        }
        done = run.end;
    }
    if (way == GATHER) {
        zero_pixels(r, done, r->pixels.end);
    }
}

static float * planes_of(const struct conv * c, struct block b) {
    return c->input + (b.image * c->channels + b.channels.begin) * c->x.in * c->y.in;
}

// Rows of patches begin on cache lines, and an odd number of them apart so that they spread over the cache.
static int64_t patch_row_step(const struct conv * c) {
    enum { LINE = GG_CACHE_LINE / sizeof(float) };
    return (gg_ceil_div(c->block_pixels, LINE) | 1) * LINE;
}

static float * patches_of(const struct gg_team * team) {
    return (float *) ((char *) team->own + GG_PRODUCT_OWN_BYTES);
}

static void move_patches(const struct gg_team * team, const struct conv * c, struct block b, enum direction way) {
    const int64_t   step = patch_row_step(c);
    struct tap_rows rows = { patches_of(team), planes_of(c, b), length(b.channels), c->taps * step, c->x.in * c->y.in, b.pixels };
    for (int64_t ky = 0; ky < c->y.taps; ky++) {
        const struct reach y = reach_of(&c->y, ky);
        for (int64_t kx = 0; kx < c->x.taps; kx++, rows.patch += step) {
            move_tap(team, c, way, &rows, reach_of(&c->x, kx), y);
        }
    }
}

// A block's part of one of the three matrices. Each is given with its contiguous dimension first.
struct matrix {
    float * data;
    int64_t step;
};

static struct matrix patch_matrix(const struct gg_team * team, const struct conv * c) { // pixels by taps
    return (struct matrix){ patches_of(team), patch_row_step(c) };
}

static struct matrix kernel_matrix(const struct conv * c, float * kernel, struct block b) { // taps by filters
    return (struct matrix){ kernel + b.channels.begin * c->taps, c->channels * c->taps };
}

static struct matrix output_matrix(const struct conv * c, struct block b) { // pixels by filters
    return (struct matrix){ c->output + b.image * c->filters * c->pixels + b.pixels.begin, c->pixels };
}

static struct gg_factor summing_first(struct matrix m) { return (struct gg_factor){ (char *) m.data, m.step * sizeof(float), sizeof(float) }; }
static struct gg_factor summing_second(struct matrix m) { return (struct gg_factor){ (char *) m.data, sizeof(float), m.step * sizeof(float) }; }

static void forward(const struct gg_team * team, const struct ggml_tensor * node) {
    const struct conv c = conv_of(node);
    for (int64_t job; (job = gg_claim(team)) < c.images * c.pixel_blocks;) {
        for (int64_t channel_block = 0; channel_block < c.channel_blocks; channel_block++) {
            const struct block  b   = block_at(&c, job / c.pixel_blocks, channel_block, job % c.pixel_blocks);
            const struct matrix out = output_matrix(&c, b);
            move_patches(team, &c, b, GATHER);
            gg_multiply(team, &(struct gg_gemm){
                length(b.pixels), c.filters, length(b.channels) * c.taps,
                summing_second(patch_matrix(team, &c)), summing_first(kernel_matrix(&c, c.kernel, b)),
                out.data, out.step, .accumulate = channel_block > 0, .a_is_packed = true,
            });
        }
    }
}

static void back_input(const struct gg_team * team, const struct ggml_tensor * node) {
    const struct conv   c   = conv_of(node);
    const struct matrix out = patch_matrix(team, &c);
    for (int64_t job; (job = gg_claim(team)) < c.images * c.channel_blocks;) {
        for (int64_t pixel_block = 0; pixel_block < c.pixel_blocks; pixel_block++) {
            const struct block b = block_at(&c, job / c.channel_blocks, job % c.channel_blocks, pixel_block);
            gg_multiply(team, &(struct gg_gemm){
                length(b.pixels), length(b.channels) * c.taps, c.filters,
                summing_second(output_matrix(&c, b)), summing_second(kernel_matrix(&c, c.kernel, b)),
                out.data, out.step,
            });
            if (pixel_block == 0) {
                memset(planes_of(&c, b), 0, length(b.channels) * c.x.in * c.y.in * sizeof(float));
            }
            move_patches(team, &c, b, SCATTER);
        }
    }
}

static int64_t kernel_elements(const struct conv * c) { return c->taps * c->channels * c->filters; }

static int64_t parts_of(const struct conv * c) {
    return gg_min(gg_min(MAX_PARTS, c->images * c->pixel_blocks), 1 + MAX_PART_ELEMENTS / kernel_elements(c));
}

// The first part is summed in the result and the others in the shared scratch.
static void back_kernel(const struct gg_team * team, const struct ggml_tensor * node) {
    const struct conv c     = conv_of(node);
    const int64_t     parts = parts_of(&c), elements = kernel_elements(&c);
    float * const     others = team->shared;

    for (int64_t job; (job = gg_claim(team)) < parts * c.channel_blocks;) {
        const int64_t        part   = job / c.channel_blocks;
        const struct gg_span blocks = gg_part(c.images * c.pixel_blocks, 1, part, parts);
        for (int64_t i = blocks.begin; i < blocks.end; i++) {
            const struct block  b   = block_at(&c, i / c.pixel_blocks, job % c.channel_blocks, i % c.pixel_blocks);
            const struct matrix out = kernel_matrix(&c, part == 0 ? c.kernel : others + (part - 1) * elements, b);
            move_patches(team, &c, b, GATHER);
            gg_multiply(team, &(struct gg_gemm){
                length(b.channels) * c.taps, c.filters, length(b.pixels),
                summing_first(patch_matrix(team, &c)), summing_first(output_matrix(&c, b)),
                out.data, out.step, .accumulate = i > blocks.begin,
            });
        }
    }
    gg_barrier(team);
    const struct gg_span share = gg_share(team, elements, GG_CACHE_LINE);
    for (int64_t part = 1; part < parts; part++) {
        move_run(team, SCATTER, others + (part - 1) * elements + share.begin, c.kernel + share.begin, 1, length(share));
    }
}

static gg_kernel kernel_of(const struct ggml_tensor * node) {
    switch (gg_custom_kind_of(node)) {
    case GG_CUSTOM_CONV_2D_BACK_INPUT:
        return back_input;
    case GG_CUSTOM_CONV_2D_BACK_KERNEL:
        return back_kernel;
    default:
        return node->op == GGML_OP_CONV_2D ? forward : NULL;
    }
}

struct gg_plan gg_plan_conv(const struct ggml_tensor * node, enum gg_level level) {
    const gg_kernel kernel = kernel_of(node);
    if (kernel == NULL || !gg_is_packed_f32(node) || !gg_is_packed_f32(node->src[0]) || !gg_is_packed_f32(node->src[1])) {
        return (struct gg_plan){ 0 };
    }
    const struct conv c = conv_of(node);
    if (level == GG_PORTABLE && (!gg_cblas_is_open() || gg_max(c.pixels, kernel_elements(&c)) > INT_MAX)) {
        return (struct gg_plan){ 0 };
    }
    return (struct gg_plan){
        .kernel       = kernel,
        .shared_bytes = kernel == back_kernel ? (parts_of(&c) - 1) * kernel_elements(&c) * sizeof(float) : 0,
        .own_bytes    = GG_PRODUCT_OWN_BYTES + c.block_channels * c.taps * patch_row_step(&c) * sizeof(float),
    };
}
