// IM2COL and IM2COL_BACK, whose columns are the transpose of the patch matrix.
#include "loops.h"
#include "patches.h"
#include "planners.h"
#include "widen.h"

struct unfolding {
    struct gg_patches          patches;
    int64_t                    images;
    const struct ggml_tensor * input, *columns;
};

// The one-dimensional form has no second spatial dimension in any of its tensors.
static struct unfolding unfolding_of(const struct ggml_tensor * node) {
    const bool                 back    = node->op == GGML_OP_IM2COL_BACK;
    const struct ggml_tensor * kernel  = node->src[back ? 1 : 0];
    const struct ggml_tensor * input   = back ? node : node->src[1];
    const struct ggml_tensor * columns = back ? node->src[0] : node;
    const int32_t *            args    = node->op_params;
    const bool                 is_2d   = args[6] == 1;

    const struct gg_axis   x      = { input->ne[0], kernel->ne[0], columns->ne[1], args[0], args[2], args[4] };
    const struct gg_axis   y      = { input->ne[1], kernel->ne[1], columns->ne[2], args[1], args[3], args[5] };
    const struct gg_budget budget = { .pixels = 256, .rows = 320, .elements = 96 << 10 };
    return (struct unfolding){
        gg_patches_of(x, is_2d ? y : gg_flat_axis(), input->ne[1 + is_2d], budget), input->ne[2 + is_2d], input, columns,
    };
}

// Returns the index in the columns of a block's first element.
static int64_t corner(const struct gg_patches * p, int64_t image, struct gg_block b) {
    return ((image * p->pixels + b.pixels.begin) * p->channels + b.channels.begin) * p->taps;
}

static int64_t image_size(const struct gg_patches * p) { return p->channels * p->x.in * p->y.in; }

static void forward(const struct gg_team * team, const struct ggml_tensor * node) {
    const struct unfolding    u     = unfolding_of(node);
    const struct gg_patches * p     = &u.patches;
    const float *             input = gg_widen(team, u.input, false, &(struct gg_scratch){ team->shared });
    float * const             block = team->own, *staged = block + p->block_elements;

    for (int64_t job; gg_claim(team, u.images * p->pixel_blocks * p->channel_blocks, &job);) {
        const int64_t         rest = job / p->channel_blocks, image = rest / p->pixel_blocks;
        const struct gg_block b    = gg_block_at(p, job % p->channel_blocks, rest % p->pixel_blocks);
        const int64_t         taps = gg_length(b.channels) * p->taps, pixels = gg_length(b.pixels), at = corner(p, image, b);
        gg_gather_patches(team, p, b, input + image * image_size(p), block);
        if (node->type == GGML_TYPE_F32) {
            team->loops->transpose((float *) node->data + at, node->ne[0], block, p->strip_step, taps, pixels);
            continue;
        }
        team->loops->transpose(staged, taps, block, p->strip_step, taps, pixels);
        const int64_t run = taps == node->ne[0] ? pixels : 1;
        for (int64_t i = 0; i < pixels; i += run) {
            team->loops->maps[GG_MAP_TO_F16]((ggml_fp16_t *) node->data + at + i * node->ne[0], staged + i * taps, NULL, run * taps);
        }
    }
}

static void backward(const struct gg_team * team, const struct ggml_tensor * node) {
    const struct unfolding    u = unfolding_of(node);
    const struct gg_patches * p = &u.patches;
    for (int64_t job; gg_claim(team, u.images * p->channel_blocks, &job);) {
        const int64_t image = job / p->channel_blocks;
        for (int64_t pixel_block = 0; pixel_block < p->pixel_blocks; pixel_block++) {
            const struct gg_block b = gg_block_at(p, job % p->channel_blocks, pixel_block);
            team->loops->transpose(team->own, p->strip_step, (const float *) u.columns->data + corner(p, image, b), u.columns->ne[0],
                                   gg_length(b.pixels), gg_length(b.channels) * p->taps);
            gg_scatter_patches(team, p, b, (float *) node->data + image * image_size(p), team->own);
        }
    }
}

struct gg_plan gg_plan_im2col(const struct ggml_tensor * node) {
    const bool back   = node->op == GGML_OP_IM2COL_BACK;
    const bool to_f16 = !back && node->type == GGML_TYPE_F16 && ggml_is_contiguous(node);
    if (!(back ? gg_is_packed_f32(node->src[0]) : gg_can_widen(node->src[1])) || !(to_f16 || gg_is_packed_f32(node))) {
        return (struct gg_plan){ 0 };
    }
    const struct unfolding u      = unfolding_of(node);
    struct gg_scratch      shared = { 0 };
    gg_widen(NULL, u.input, false, &shared);
    return (struct gg_plan){ back ? backward : forward, shared.used, (to_f16 ? 2 : 1) * u.patches.block_elements * sizeof(float) };
}
