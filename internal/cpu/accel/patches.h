// The patch matrix of an image has a row of output pixels for each channel and
// tap of a window. It is made in blocks that stay in one thread's cache.
//
// A row of a block lies in a strip: the part of an input plane that the tap
// reads, padded, and without the elements that the strides skip. Taps that read
// the same elements a few pixels later can share a longer strip, so a block of a
// 3 by 3 window has three strips for each channel, not nine.
#pragma once

#include "scratch.h"

// One spatial axis. Tap k of output o reads input o*stride + k*dilation - pad.
struct gg_axis {
    int64_t in, taps, out, stride, pad, dilation;
};

// How large blocks may be.
struct gg_budget {
    int64_t pixels, rows, elements;
    bool    shares; // taps may share strips; if not, a block's rows are strip_step apart
};

// Along one axis, tap k lies in strip k % strips, from k / strips * shift pixels on.
struct gg_sharing {
    int64_t strips, shift;
};

struct gg_patches {
    struct gg_axis x, y;
    int64_t        channels;
    int64_t        taps, pixels; // of one plane of the window and of the output
    float          padding;      // 0 unless set

    // A block has whole lines of the output, or a part of one.
    int64_t block_width, block_lines, block_channels; // at most
    int64_t pixel_blocks, channel_blocks;

    struct gg_sharing across, down;
    int64_t           strip_step, channel_step, block_elements; // a strip can be read to the end of its last cache line
};

struct gg_block {
    struct gg_span channels, columns, lines;
    struct gg_span pixels; // those columns of those lines, within a plane of the output
};

// Returns an axis of one element, which makes an image of a signal.
static inline struct gg_axis gg_flat_axis(void) { return (struct gg_axis){ 1, 1, 1, 1, 0, 1 }; }

struct gg_patches gg_patches_of(struct gg_axis x, struct gg_axis y, int64_t channels, struct gg_budget budget);

struct gg_block gg_block_at(const struct gg_patches * p, int64_t channel_block, int64_t pixel_block);

static inline bool gg_shares_strips(const struct gg_patches * p) { return p->across.strips * p->down.strips < p->taps; }

// Returns where each row of a block of so many channels begins, in a table from the scratch.
const int32_t * gg_row_offsets(const struct gg_patches * p, int64_t channels, struct gg_scratch * own);

// Fills block from the contiguous planes of an image.
void gg_gather_patches(const struct gg_team * team, const struct gg_patches * p, struct gg_block b, const float * image, float * block);

// Adds a block without shared strips to the image. The first block of pixels clears its channels of the image beforehand.
void gg_scatter_patches(const struct gg_team * team, const struct gg_patches * p, struct gg_block b, float * image, const float * block);
