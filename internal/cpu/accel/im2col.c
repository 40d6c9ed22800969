// IM2COL and IM2COL_BACK, whose columns are the transpose of the patch matrix.
#include "patches.h"
#include "planners.h"

// The one-dimensional form has no second spatial dimension in any of its tensors.
static struct gg_patches patches_of(const struct ggml_tensor * node) {
    const bool                 back    = node->op == GGML_OP_IM2COL_BACK;
    const struct ggml_tensor * kernel  = node->src[back ? 1 : 0];
    const struct ggml_tensor * input   = back ? node : node->src[1];
    const struct ggml_tensor * columns = back ? node->src[0] : node;
    const int32_t *            args    = node->op_params;
    const bool                 is_2d   = args[6] == 1;

    const struct gg_axis x = { input->ne[0], kernel->ne[0], columns->ne[1], args[0], args[2], args[4] };
    const struct gg_axis y = { input->ne[1], kernel->ne[1], columns->ne[2], args[1], args[3], args[5] }, flat = { 1, 1, 1, 1, 0, 1 };
    return gg_patches_of(x, is_2d ? y : flat, input->ne[1 + is_2d], input->ne[2 + is_2d], input->data);
}

// Returns the index in the columns of a block's first element.
static int64_t corner(const struct gg_patches * p, struct gg_block b) {
    return ((b.image * p->pixels + b.pixels.begin) * p->channels + b.channels.begin) * p->taps;
}

static void forward(const struct gg_team * team, const struct ggml_tensor * node) {
    const struct gg_patches p      = patches_of(node);
    const int64_t           height = node->ne[0];
    float * const           block = team->own, *staged = block + p.block_elements;

    for (int64_t job; (job = gg_claim(team)) < p.images * p.pixel_blocks * p.channel_blocks;) {
        const int64_t         rest = job / p.channel_blocks;
        const struct gg_block b    = gg_block_at(&p, rest / p.pixel_blocks, job % p.channel_blocks, rest % p.pixel_blocks);
        const int64_t         taps = gg_length(b.channels) * p.taps, pixels = gg_length(b.pixels);
        gg_gather_patches(team, &p, b, block);
        if (node->type == GGML_TYPE_F32) {
            team->loops->transpose((float *) node->data + corner(&p, b), height, block, p.row_step, taps, pixels);
            continue;
        }
        team->loops->transpose(staged, taps, block, p.row_step, taps, pixels);
        for (int64_t i = 0; i < pixels; i++) {
            team->loops->maps[GG_MAP_TO_F16]((ggml_fp16_t *) node->data + corner(&p, b) + i * height, staged + i * taps, NULL, taps);
        }
    }
}

static void backward(const struct gg_team * team, const struct ggml_tensor * node) {
    const struct gg_patches    p       = patches_of(node);
    const struct ggml_tensor * columns = node->src[0];
    for (int64_t job; (job = gg_claim(team)) < p.images * p.channel_blocks;) {
        for (int64_t pixel_block = 0; pixel_block < p.pixel_blocks; pixel_block++) {
            const struct gg_block b = gg_block_at(&p, job / p.channel_blocks, job % p.channel_blocks, pixel_block);
            team->loops->transpose(team->own, p.row_step, (const float *) columns->data + corner(&p, b), columns->ne[0],
                                   gg_length(b.pixels), gg_length(b.channels) * p.taps);
            gg_scatter_patches(team, &p, b, team->own);
        }
    }
}

struct gg_plan gg_plan_im2col(const struct ggml_tensor * node) {
    const bool back   = node->op == GGML_OP_IM2COL_BACK;
    const bool to_f16 = !back && node->type == GGML_TYPE_F16 && ggml_is_contiguous(node);
    if (!gg_is_packed_f32(node->src[back ? 0 : 1]) || !(to_f16 || gg_is_packed_f32(node))) {
        return (struct gg_plan){ 0 };
    }
    return (struct gg_plan){
        .kernel    = back ? backward : forward,
        .own_bytes = (to_f16 ? 2 : 1) * patches_of(node).block_elements * sizeof(float),
    };
}
