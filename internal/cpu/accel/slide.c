#include "slide.h"

#include <float.h>

struct gg_patches gg_plane_patches(struct gg_axis x, struct gg_axis y, int64_t planes, bool shares) {
    struct gg_budget  budget = { .pixels = 1024, .rows = INT32_MAX, .elements = 6 << 10, .shares = shares };
    struct gg_patches p      = gg_patches_of(x, y, planes, budget);
    if (p.pixel_blocks == 1 || p.block_channels == 1) {
        return p;
    }
    budget.rows = 1; // so that the results of successive blocks are adjacent
    return gg_patches_of(x, y, planes, budget);
}

void gg_slide(const struct gg_team * team, const struct gg_slide * s, struct gg_scratch * own) {
    struct gg_patches p       = gg_plane_patches(s->x, s->y, s->planes, true);
    const int32_t *   offsets = gg_row_offsets(&p, 1, own);
    float *           block   = gg_take_floats(own, p.block_elements);
    if (team == NULL) {
        return;
    }
    p.padding = s->blend == GG_MAXIMUM ? -FLT_MAX : 0;

    const int64_t blocks = p.channel_blocks * p.pixel_blocks;
    const int64_t jobs   = gg_plane_jobs(team, s->planes * p.pixels, blocks);
    for (int64_t job; gg_claim(team, jobs, &job);) {
        const struct gg_span part = gg_part(blocks, 1, job, jobs);
        struct gg_span       done = { INT64_MAX, 0 };
        for (int64_t i = part.begin; i < part.end; i++) {
            const struct gg_block b    = gg_block_at(&p, i / p.pixel_blocks, i % p.pixel_blocks);
            struct gg_taps        taps = { block, offsets, p.taps, gg_length(b.pixels) };
            gg_gather_patches(team, &p, b, s->input, block);
            for (int64_t plane = b.channels.begin; plane < b.channels.end; plane++, taps.data += p.channel_step) {
                const int64_t at = plane * p.pixels + b.pixels.begin;
                gg_window_loops(team)->blend(s->blend, s->output + at, &taps, s->weights ? s->weights + plane % s->kernels * p.taps : NULL);
                done = (struct gg_span){ gg_min(done.begin, at), at + taps.n };
            }
        }
        if (s->finished != NULL) {
            gg_finish(team, s->finished, done.begin, gg_length(done), 1, gg_length(done));
        }
    }
}
