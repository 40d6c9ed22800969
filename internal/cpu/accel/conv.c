// CONV_2D and its two gradients in F32, as matrix products with blocks of the input's patches.
#include <limits.h>

#include "../../abi/custom_op.h"
#include "cblas_loader.h"
#include "patches.h"
#include "planners.h"

// The kernel's gradient is summed in parts that depend on the shapes alone, so that its rounding does too.
enum {
    MAX_PARTS         = 16,
    MAX_PART_ELEMENTS = 1 << 20, // of all parts together
};

// Any of the input, the kernel and the output may be its gradient instead.
struct conv {
    struct gg_patches in;
    int64_t           filters;
    float *           kernel;
    float *           output;
};

static struct conv conv_of(const struct ggml_tensor * node) {
    const enum gg_custom_kind  kind   = gg_custom_kind_of(node);
    const struct ggml_tensor * kernel = kind == GG_CUSTOM_CONV_2D_BACK_KERNEL ? node : node->src[0];
    const struct ggml_tensor * output = kind == GG_CUSTOM_NONE ? node : node->src[1];
    const struct ggml_tensor * input  = kind == GG_CUSTOM_NONE ? node->src[1] : kernel == node ? node->src[0] : node;
    const int32_t *            args   = node->op_params + (kind == GG_CUSTOM_NONE ? 0 : GG_CUSTOM_ARG_WORD);

    const struct gg_axis x = { input->ne[0], kernel->ne[0], output->ne[0], args[0], args[2], args[4] };
    const struct gg_axis y = { input->ne[1], kernel->ne[1], output->ne[1], args[1], args[3], args[5] };
    return (struct conv){ gg_patches_of(x, y, input->ne[2], input->ne[3], input->data), output->ne[2], kernel->data, output->data };
}

// A block's part of one of the three matrices. Each is described with its contiguous dimension first.
struct matrix {
    float * data;
    int64_t step;
};

// Pixels by taps. It follows the product's scratch.
static struct matrix patch_matrix(const struct gg_team * team, const struct conv * c) {
    return (struct matrix){ (float *) ((char *) team->own + GG_PRODUCT_OWN_BYTES), c->in.row_step };
}

// Taps by filters.
static struct matrix kernel_matrix(const struct conv * c, float * kernel, struct gg_block b) {
    return (struct matrix){ kernel + b.channels.begin * c->in.taps, c->in.channels * c->in.taps };
}

// Pixels by filters.
static struct matrix output_matrix(const struct conv * c, struct gg_block b) {
    return (struct matrix){ c->output + b.image * c->filters * c->in.pixels + b.pixels.begin, c->in.pixels };
}

static struct gg_factor summing_first(struct matrix m) {
    return (struct gg_factor){ (char *) m.data, m.step * sizeof(float), sizeof(float) };
}

static struct gg_factor summing_second(struct matrix m) {
    return (struct gg_factor){ (char *) m.data, sizeof(float), m.step * sizeof(float) };
}

static void forward(const struct gg_team * team, const struct ggml_tensor * node) {
    const struct conv   c       = conv_of(node);
    const struct matrix patches = patch_matrix(team, &c);
    for (int64_t job; (job = gg_claim(team)) < c.in.images * c.in.pixel_blocks;) {
        for (int64_t channel_block = 0; channel_block < c.in.channel_blocks; channel_block++) {
            const struct gg_block b   = gg_block_at(&c.in, job / c.in.pixel_blocks, channel_block, job % c.in.pixel_blocks);
            const struct matrix   out = output_matrix(&c, b);
            gg_gather_patches(team, &c.in, b, patches.data);
            gg_multiply(team, &(struct gg_gemm){
                gg_length(b.pixels), c.filters, gg_length(b.channels) * c.in.taps,
                summing_second(patches), summing_first(kernel_matrix(&c, c.kernel, b)),
                out.data, out.step, .accumulate = channel_block > 0, .a_is_packed = true,
            });
        }
    }
}

static void back_input(const struct gg_team * team, const struct ggml_tensor * node) {
    const struct conv   c       = conv_of(node);
    const struct matrix patches = patch_matrix(team, &c);
    for (int64_t job; (job = gg_claim(team)) < c.in.images * c.in.channel_blocks;) {
        for (int64_t pixel_block = 0; pixel_block < c.in.pixel_blocks; pixel_block++) {
            const struct gg_block b = gg_block_at(&c.in, job / c.in.channel_blocks, job % c.in.channel_blocks, pixel_block);
            gg_multiply(team, &(struct gg_gemm){
                gg_length(b.pixels), gg_length(b.channels) * c.in.taps, c.filters,
                summing_second(output_matrix(&c, b)), summing_second(kernel_matrix(&c, c.kernel, b)),
                patches.data, patches.step,
            });
            gg_scatter_patches(team, &c.in, b, patches.data);
        }
    }
}

static int64_t kernel_elements(const struct conv * c) { return c->in.taps * c->in.channels * c->filters; }

static int64_t parts_of(const struct conv * c) {
    return gg_min(gg_min(MAX_PARTS, c->in.images * c->in.pixel_blocks), 1 + MAX_PART_ELEMENTS / kernel_elements(c));
}

// The first part is summed in the result and the others in the shared scratch.
static float * part_at(const struct gg_team * team, const struct conv * c, int64_t part) {
    return part == 0 ? c->kernel : (float *) team->shared + (part - 1) * kernel_elements(c);
}

static void back_kernel(const struct gg_team * team, const struct ggml_tensor * node) {
    const struct conv   c       = conv_of(node);
    const struct matrix patches = patch_matrix(team, &c);
    const int64_t       parts   = parts_of(&c);
    for (int64_t job; (job = gg_claim(team)) < parts * c.in.channel_blocks;) {
        const int64_t        part   = job / c.in.channel_blocks;
        const struct gg_span blocks = gg_part(c.in.images * c.in.pixel_blocks, 1, part, parts);
        for (int64_t i = blocks.begin; i < blocks.end; i++) {
            const struct gg_block b   = gg_block_at(&c.in, i / c.in.pixel_blocks, job % c.in.channel_blocks, i % c.in.pixel_blocks);
            const struct matrix   out = kernel_matrix(&c, part_at(team, &c, part), b);
            gg_gather_patches(team, &c.in, b, patches.data);
            gg_multiply(team, &(struct gg_gemm){
                gg_length(b.channels) * c.in.taps, c.filters, gg_length(b.pixels),
                summing_first(patches), summing_first(output_matrix(&c, b)),
                out.data, out.step, .accumulate = i > blocks.begin,
            });
        }
    }
    gg_barrier(team);
    const struct gg_span share = gg_share(team, kernel_elements(&c), GG_LINE_FLOATS);
    for (int64_t part = 1; part < parts; part++) {
        gg_add_to(team, c.kernel + share.begin, part_at(team, &c, part) + share.begin, gg_length(share));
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
    if (level == GG_PORTABLE && (!gg_cblas_is_open() || gg_max(c.in.pixels, kernel_elements(&c)) > INT_MAX)) {
        return (struct gg_plan){ 0 };
    }
    return (struct gg_plan){
        .kernel       = kernel,
        .shared_bytes = kernel == back_kernel ? (parts_of(&c) - 1) * kernel_elements(&c) * sizeof(float) : 0,
        .own_bytes    = GG_PRODUCT_OWN_BYTES + c.in.block_elements * sizeof(float),
    };
}
