// Convolution as matrix products of the filters with blocks of patches.
#include "conv.h"
#include "long_sum.h"

enum { FINISHED_ELEMENTS = 32 << 10 }; // of the output, for each call of the epilogue

struct forward {
    const struct gg_team * team;
    const struct gg_conv * conv;
    struct gg_patches      patches;
    const int32_t *        offsets; // NULL if no strips are shared
    float *                block;
    double *               carried;
};

// Returns the product of the gathered block with all the unit's filters.
static struct gg_gemm product_of(const struct forward * f, int64_t unit, struct gg_block b) {
    const struct gg_patches * p = &f->patches;
    return (struct gg_gemm){
        .m           = gg_length(b.pixels),
        .n           = f->conv->filters,
        .k           = gg_length(b.channels) * p->taps,
        .a           = gg_across_rows(f->block, f->offsets != NULL ? 0 : p->strip_step),
        .b           = gg_along_rows(gg_unit_kernel(f->conv, unit) + b.channels.begin * p->taps, gg_filter_size(f->conv)),
        .c           = gg_unit_output(f->conv, unit) + b.pixels.begin,
        .ldc         = p->pixels,
        .accumulate  = b.channels.begin > 0,
        .a_is_packed = true,
        .a_offsets   = f->offsets,
    };
}

static void finish(const struct forward * f, const struct gg_gemm * g) {
    if (f->conv->finished != NULL) {
        gg_finish(f->team, f->conv->finished, g->c - f->conv->output, g->m, g->n, g->ldc);
    }
}

// Finishes a few filters at a time, while their results are in the cache.
static void multiply_and_finish(const struct forward * f, const struct gg_gemm * g) {
    const int64_t parts = gg_ceil_div(g->m * g->n, FINISHED_ELEMENTS);
    for (int64_t part = 0; part < parts; part++) {
        const struct gg_gemm some = gg_block_of(*g, (struct gg_span){ 0, g->m }, gg_part(g->n, f->team->loops->tile_cols, part, parts));
        gg_multiply(f->team, &some);
        finish(f, &some);
    }
}

static void convolve_pixels(const struct forward * f, int64_t unit, int64_t pixel_block, struct gg_span filters) {
    const struct gg_patches * p = &f->patches;

    struct gg_sums sums = { .carried = f->carried };
    struct gg_gemm g;
    for (int64_t i = 0; i < p->channel_blocks; i++) {
        const struct gg_block b = gg_block_at(p, i, pixel_block);
        gg_gather_patches(f->team, p, b, gg_unit_input(f->conv, unit), f->block);
        g = gg_block_of(product_of(f, unit, b), (struct gg_span){ 0, gg_length(b.pixels) }, filters);
        if (i == p->channel_blocks - 1 && !sums.is_long) {
            multiply_and_finish(f, &g);
            return;
        }
        gg_multiply(f->team, &g);
        if (i == 0) {
            sums = (struct gg_sums){ g.c, g.m, g.n, g.ldc, f->carried };
        }
        gg_count_terms(&sums, 1);
    }
    gg_settle(&sums);
    finish(f, &g);
}

// Small filters do little work for each line that is gathered or finished. They take larger blocks, if enough of those remain.
static int64_t block_pixels(const struct gg_conv * c) {
    enum { SMALL_FILTER = 160, MANY_PIXELS = 32 << 10 };
    return gg_filter_size(c) <= SMALL_FILTER && c->images * c->x.out * c->y.out >= MANY_PIXELS ? 4 * GG_BLOCK_PIXELS : GG_BLOCK_PIXELS;
}

static void by_products(struct gg_workspace * w, const struct gg_conv * c) {
    // A CBLAS needs evenly spaced rows.
    struct forward            f = { w->team, c, gg_conv_patches(c, block_pixels(c), w->level != GG_PORTABLE) };
    const struct gg_patches * p = &f.patches;

    f.offsets = gg_shares_strips(p) ? gg_row_offsets(p, p->block_channels, &w->own) : NULL;
    f.block   = gg_take_floats(&w->own, p->block_elements);
    f.carried = gg_take(&w->own, gg_carried_bytes(p->block_width * p->block_lines * c->filters, p->channel_blocks));
    if (w->team == NULL) {
        return;
    }
    const int64_t blocks = c->images * c->groups * p->pixel_blocks, parts = gg_filter_parts(w->team, c, blocks);
    for (int64_t job; gg_claim(w->team, blocks * parts, &job);) {
        const struct gg_span filters = gg_part(c->filters, w->team->loops->tile_cols, job % parts, parts);
        convolve_pixels(&f, job / parts / p->pixel_blocks, job / parts % p->pixel_blocks, filters);
    }
}

void gg_conv_forward(struct gg_workspace * w, const struct gg_conv * c) {
    if (!gg_conv_depthwise(w, c) && !gg_conv_winograd(w, c)) {
        by_products(w, c);
    }
}
