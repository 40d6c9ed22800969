// 3 by 3 convolution at stride 1 by Winograd's F(2x2, 3x3), which multiplies 16
// times for a tile of four outputs where the definition multiplies 36 times.
//
// Larger tiles would save more. But with this one each output depends only on
// its own window, small integers stay exact, and rounding is hardly worse.
#include <stdatomic.h>

#include "conv.h"
#include "window_loops.h"

enum {
    MIN_TILES_OF_IMAGE = 24,      // fills the vectors of the products
    MIN_TILES          = 40,      // repays transforming the kernel
    MIN_WIDTH          = 16,      // the channels times the filters, over their sum: repays the other two transforms
    MAX_CHANNELS       = 1024,
    MAX_WEIGHTS        = 1 << 20, // of one point
    FILTERS_AT_ONCE    = 48,
};

// The matrices of all points, each of some rows.
struct matrices {
    float * data;
    int64_t row_step, point_step;
};

static struct matrices take_matrices(struct gg_scratch * s, int64_t rows, int64_t length) {
    const int64_t row_step = gg_spread_step(length), point_step = gg_spread_step(rows * row_step + GG_LINE_FLOATS);
    return (struct matrices){ gg_take_floats(s, GG_TILE_POINTS * point_step), row_step, point_step };
}

static struct gg_points row_of(struct matrices m, int64_t row) { return (struct gg_points){ m.data + row * m.row_step, m.point_step }; }

struct winograd {
    const struct gg_team * team;
    const struct gg_conv * conv;
    struct gg_patches      tiles; // whose pixels are the tiles, and whose taps are their points
    const int32_t *        offsets;
    float *                block;
    struct matrices        kernel, input, output; // filters by channels, channels by tiles, and filters by tiles
};

static bool suits_axis(struct gg_axis a) { return a.taps == 3 && a.stride == 1 && a.dilation == 1; }

static struct gg_axis tile_axis(struct gg_axis a) { return (struct gg_axis){ a.in, 4, gg_ceil_div(a.out, 2), 2, a.pad, 1 }; }

static bool suits(const struct gg_conv * c) {
    const int64_t tiles = tile_axis(c->x).out * tile_axis(c->y).out, weights = c->channels * c->filters;
    return suits_axis(c->x) && suits_axis(c->y) && c->groups == 1 && tiles >= MIN_TILES_OF_IMAGE && tiles * c->images >= MIN_TILES &&
           gg_min(c->x.out, c->y.out) > 4 && weights >= MIN_WIDTH * (c->channels + c->filters) && c->channels <= MAX_CHANNELS &&
           weights <= MAX_WEIGHTS;
}

static void transform_tiles(const struct winograd * w, int64_t image, int64_t tile_block) {
    for (int64_t i = 0; i < w->tiles.channel_blocks; i++) {
        const struct gg_block b    = gg_block_at(&w->tiles, i, tile_block);
        struct gg_taps        taps = { w->block, w->offsets, GG_TILE_POINTS, gg_length(b.pixels) };
        gg_gather_patches(w->team, &w->tiles, b, gg_unit_input(w->conv, image), w->block);
        for (int64_t channel = b.channels.begin; channel < b.channels.end; channel++, taps.data += w->tiles.channel_step) {
            gg_window_loops(w->team)->transform_input(row_of(w->input, channel), &taps);
        }
    }
}

// Computes a few filters for the transformed tiles, and reports whether the results are finite.
static bool filter_tiles(const struct winograd * w, int64_t image, struct gg_block b, struct gg_span filters) {
    const struct gg_conv * c = w->conv;
    for (int point = 0; point < GG_TILE_POINTS; point++) {
        gg_multiply(w->team, &(struct gg_gemm){
            gg_length(b.pixels), gg_length(filters), c->channels,
            gg_across_rows(w->input.data + point * w->input.point_step, w->input.row_step),
            gg_along_rows(row_of(w->kernel, filters.begin).data + point * w->kernel.point_step, w->kernel.row_step),
            w->output.data + point * w->output.point_step, w->output.row_step, .a_is_packed = true,
        });
    }
    const int64_t width  = gg_min(c->x.out, 2 * b.columns.end) - 2 * b.columns.begin;
    const int64_t height = gg_min(c->y.out, 2 * b.lines.end) - 2 * b.lines.begin, area = c->x.out * c->y.out;
    const int64_t corner = (image * c->filters + filters.begin) * area + 2 * (b.lines.begin * c->x.out + b.columns.begin);

    bool finite = true;
    for (int64_t i = 0; i < gg_length(filters); i++) {
        finite &= gg_window_loops(w->team)->transform_output(c->output + corner + i * area, c->x.out, width, height, row_of(w->output, i));
    }
    const int64_t lines_at_once = width == c->x.out ? height : 1;
    for (int64_t line = 0; c->finished != NULL && line < height; line += lines_at_once) {
        gg_finish(w->team, c->finished, corner + line * c->x.out, lines_at_once * width, gg_length(filters), area);
    }
    return finite;
}

static bool compute_jobs(const struct winograd * w) {
    const int64_t blocks = w->conv->images * w->tiles.pixel_blocks, parts = gg_filter_parts(w->team, w->conv, blocks);

    bool finite = true;
    for (int64_t job; finite && gg_claim(w->team, blocks * parts, &job);) {
        const int64_t         image = job / parts / w->tiles.pixel_blocks, tile_block = job / parts % w->tiles.pixel_blocks;
        const struct gg_block b       = gg_block_at(&w->tiles, 0, tile_block);
        const struct gg_span  filters = gg_part(w->conv->filters, w->team->loops->tile_cols, job % parts, parts);
        transform_tiles(w, image, tile_block);
        for (int64_t i = filters.begin; i < filters.end; i += FILTERS_AT_ONCE) {
            finite &= filter_tiles(w, image, b, (struct gg_span){ i, gg_min(filters.end, i + FILTERS_AT_ONCE) });
        }
    }
    return finite;
}

// An infinity turns into NaN among the differences, so then the caller must start again.
bool gg_conv_winograd(struct gg_workspace * space, const struct gg_conv * c) {
    if (space->level == GG_PORTABLE || !suits(c)) {
        return false;
    }
    const struct gg_budget budget = { .pixels = 96, .rows = INT32_MAX, .elements = 5 << 10, .shares = true };
    struct winograd        w      = { space->team, c, gg_patches_of(tile_axis(c->x), tile_axis(c->y), c->channels, budget) };
    const int64_t          tiles  = w.tiles.block_width * w.tiles.block_lines;

    w.offsets = gg_row_offsets(&w.tiles, 1, &space->own);
    w.block   = gg_take_floats(&space->own, w.tiles.block_elements);
    w.input   = take_matrices(&space->own, c->channels, tiles);
    w.output  = take_matrices(&space->own, FILTERS_AT_ONCE, tiles);
    w.kernel  = take_matrices(&space->shared, c->filters, c->channels);

    atomic_bool * finite = gg_take(&space->shared, sizeof *finite);
    if (w.team == NULL) {
        return false;
    }
    if (w.team->ith == 0) {
        atomic_store(finite, true);
    }
    const struct gg_span filters = gg_share(w.team, c->filters, 1);
    for (int64_t i = filters.begin; i < filters.end; i++) {
        gg_window_loops(w.team)->transform_kernel(row_of(w.kernel, i), c->kernel + i * gg_filter_size(c), c->channels);
    }
    gg_barrier(w.team);
    if (!compute_jobs(&w)) {
        atomic_store(finite, false);
    }
    gg_barrier(w.team);
    return atomic_load(finite);
}
