// The patch matrix of an image has a row of output pixels for each channel and
// tap of a convolution's kernel. It is made in blocks that stay in one thread's cache.
#pragma once

#include "loops.h"

// One spatial axis. Tap k of output o reads input o*stride + k*dilation - pad.
struct gg_axis {
    int64_t in, taps, out, stride, pad, dilation;
};

struct gg_patches {
    struct gg_axis x, y;
    int64_t        channels, images;
    float *        input; // contiguous

    int64_t taps, pixels;                 // of one plane of the kernel and of the output
    int64_t block_pixels;                 // of each block but the last
    int64_t channel_blocks, pixel_blocks; // of one image
    int64_t row_step, block_elements;     // of a block in memory, whose rows are padded to whole cache lines
};

struct gg_block {
    int64_t        image;
    struct gg_span channels, pixels;
};

struct gg_patches gg_patches_of(struct gg_axis x, struct gg_axis y, int64_t channels, int64_t images, float * input);

struct gg_block gg_block_at(const struct gg_patches * p, int64_t image, int64_t channel_block, int64_t pixel_block);

// Fills block from the input.
void gg_gather_patches(const struct gg_team * team, const struct gg_patches * p, struct gg_block b, float * block);

// Adds block to the input and spoils it. The first block of pixels clears its channels of the input beforehand.
void gg_scatter_patches(const struct gg_team * team, const struct gg_patches * p, struct gg_block b, float * block);
