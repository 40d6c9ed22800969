// The gradient of a convolution's kernel: the products of the output's gradient with the patches, summed over all pixels and images.
#include "conv.h"
#include "long_sum.h"

// The sum is made in parts that depend on the shapes alone, so that its rounding does too.
enum {
    MAX_JOBS          = 16,      // for which the sum is cut into parts
    MAX_PART_ELEMENTS = 1 << 20, // of all parts together
    MAX_DOT_FILTERS   = 4,       // more than this fill enough of a vector
};

struct gradient {
    const struct gg_team * team;
    const struct gg_conv * conv;
    bool                   by_dots;
    struct gg_patches      patches;
    const int32_t *        offsets; // NULL if no strips are shared
    float *                block;
    struct gg_sums         sums; // for each row of a block, one for each filter
};

// Sums one group's block of channels over some blocks of pixels, counted through all images, into that group's filters.
static void sum_part(const struct gradient * g, int64_t group, int64_t channel_block, struct gg_span blocks, float * filters) {
    const struct gg_conv *    c        = g->conv;
    const struct gg_patches * p        = &g->patches;
    const struct gg_span      channels = gg_block_at(p, channel_block, 0).channels;

    struct gg_sums sums = g->sums;
    sums.rows           = gg_length(channels) * p->taps;
    for (int64_t i = blocks.begin; i < blocks.end; i++) {
        const int64_t         unit = i / p->pixel_blocks * c->groups + group;
        const struct gg_block b    = gg_block_at(p, channel_block, i % p->pixel_blocks);
        gg_gather_patches(g->team, p, b, gg_unit_input(c, unit), g->block);
        (g->by_dots ? gg_multiply_thin : gg_multiply)(g->team, &(struct gg_gemm){
            c->filters, sums.rows, gg_length(b.pixels),
            gg_along_rows(gg_unit_output(c, unit) + b.pixels.begin, p->pixels),
            gg_along_rows(g->block, g->offsets != NULL ? 0 : p->strip_step),
            sums.y, sums.step, .accumulate = i > blocks.begin, .b_offsets = g->offsets,
        });
        gg_count_terms(&sums, 1);
    }
    gg_settle(&sums);
    g->team->loops->transpose(filters + channels.begin * p->taps, gg_filter_size(c), sums.y, sums.step, sums.rows, c->filters);
}

void gg_conv_back_kernel(struct gg_workspace * w, const struct gg_conv * c) {
    struct gradient           g = { w->team, c, .by_dots = c->filters <= MAX_DOT_FILTERS };
    const struct gg_patches * p = &g.patches;
    g.patches                   = gg_conv_patches(c, GG_BLOCK_PIXELS, !g.by_dots && w->level != GG_PORTABLE);

    const int64_t of_group = c->filters * gg_filter_size(c), elements = c->groups * of_group;
    const int64_t blocks = c->images * p->pixel_blocks, pieces = c->groups * p->channel_blocks, rows = p->block_channels * p->taps;
    const int64_t parts = gg_min(gg_min(gg_ceil_div(MAX_JOBS, pieces), blocks), 1 + MAX_PART_ELEMENTS / elements);

    // The first part is summed in the result.
    float * later_parts = gg_take_floats(&w->shared, (parts - 1) * elements);
    g.offsets           = gg_shares_strips(p) ? gg_row_offsets(p, p->block_channels, &w->own) : NULL;
    g.block             = gg_take_floats(&w->own, p->block_elements);
    g.sums              = (struct gg_sums){ gg_take_floats(&w->own, rows * c->filters), .n = c->filters, .step = c->filters };
    g.sums.carried      = gg_take(&w->own, gg_carried_bytes(rows * c->filters, blocks));
    if (w->team == NULL) {
        return;
    }
    for (int64_t job; gg_claim(w->team, parts * pieces, &job);) {
        const int64_t part = job / pieces, group = job % pieces / p->channel_blocks;
        float *       kernel = part == 0 ? c->kernel : later_parts + (part - 1) * elements;
        sum_part(&g, group, job % p->channel_blocks, gg_part(blocks, 1, part, parts), kernel + group * of_group);
    }
    gg_barrier(w->team);
    const struct gg_span share = gg_share(w->team, elements, GG_LINE_FLOATS);
    for (int64_t part = 1; part < parts; part++) {
        gg_add_to(w->team, c->kernel + share.begin, later_parts + (part - 1) * elements + share.begin, gg_length(share));
    }
}
