#include "patches.h"

#include "window_loops.h"

static bool is_pointwise(struct gg_axis a) { return a.taps == 1 && a.stride == 1 && a.pad == 0 && a.in == a.out; }

static int64_t vectors_in(int64_t pixels) { return gg_ceil_div(pixels, GG_LINE_FLOATS); }

// Returns a number of lines with about so many pixels, such that the fewest vectors are left partly empty.
static int64_t lines_for(const struct gg_patches * p, int64_t pixels) {
    const int64_t width = p->x.out, height = p->y.out, most = gg_ceil_div(pixels, width);
    if (p->pixels <= pixels + pixels / 4) {
        return height;
    }
    int64_t best = most, fewest = INT64_MAX;
    for (int64_t lines = most; 2 * lines >= most && lines > most - GG_LINE_FLOATS; lines--) {
        const int64_t vectors = height / lines * vectors_in(lines * width) + vectors_in(height % lines * width);
        if (vectors < fewest) {
            best   = lines;
            fewest = vectors;
        }
    }
    return best;
}

static int64_t common_divisor(int64_t a, int64_t b) { return b == 0 ? a : common_divisor(b, a % b); }

// Sharing pays only where the parts that two taps read of a block's extent overlap.
static struct gg_sharing sharing_of(struct gg_axis a, int64_t extent) {
    const int64_t divisor = common_divisor(a.stride, a.dilation), shift = a.dilation / divisor;
    return (struct gg_sharing){ shift < extent ? gg_min(a.taps, a.stride / divisor) : a.taps, shift };
}

// Returns how many more pixels than the block has along an axis the given strip must hold.
static int64_t overhang(const struct gg_axis * a, struct gg_sharing s, int64_t strip) { return (a->taps - 1 - strip) / s.strips * s.shift; }

static void lay_out(struct gg_patches * p, int64_t pixels, bool shares) {
    const bool is_wide = p->x.out > pixels + pixels / 4;
    p->block_width     = is_wide ? pixels : p->x.out;
    p->block_lines     = is_wide ? 1 : lines_for(p, pixels);
    p->across          = sharing_of(p->x, shares && p->block_lines == 1 ? p->block_width : 0);
    p->down            = sharing_of(p->y, shares && p->block_lines > 1 ? p->block_lines : 0);

    const int64_t strip = (p->block_width + overhang(&p->x, p->across, 0)) * (p->block_lines + overhang(&p->y, p->down, 0));
    p->strip_step       = gg_spread_step(strip + GG_LINE_FLOATS - 1);
    p->channel_step     = p->strip_step * p->across.strips * p->down.strips;
}

struct gg_patches gg_patches_of(struct gg_axis x, struct gg_axis y, int64_t channels, struct gg_budget budget) {
    if (is_pointwise(x) && is_pointwise(y)) {
        x.in = x.out = x.in * y.in;
        y            = gg_flat_axis();
    }
    struct gg_patches p = { x, y, channels, .taps = x.taps * y.taps, .pixels = x.out * y.out };

    int64_t pixels = budget.pixels;
    do {
        lay_out(&p, pixels, budget.shares);
        pixels /= 2;
    } while (p.channel_step > budget.elements && pixels >= 4 * GG_LINE_FLOATS);

    p.pixel_blocks   = gg_ceil_div(x.out, p.block_width) * gg_ceil_div(y.out, p.block_lines);
    p.channel_blocks = gg_ceil_div(channels, gg_max(1, gg_min(budget.rows / p.taps, budget.elements / p.channel_step)));
    p.block_channels = gg_ceil_div(channels, p.channel_blocks);
    p.block_elements = p.block_channels * p.channel_step;
    return p;
}

static struct gg_span piece(int64_t n, int64_t size, int64_t i) { return (struct gg_span){ i * size, gg_min(n, (i + 1) * size) }; }

struct gg_block gg_block_at(const struct gg_patches * p, int64_t channel_block, int64_t pixel_block) {
    const int64_t        per_line = gg_ceil_div(p->x.out, p->block_width);
    const struct gg_span columns  = piece(p->x.out, p->block_width, pixel_block % per_line);
    const struct gg_span lines    = piece(p->y.out, p->block_lines, pixel_block / per_line);
    return (struct gg_block){
        piece(p->channels, p->block_channels, channel_block), columns, lines,
        { lines.begin * p->x.out + columns.begin, (lines.end - 1) * p->x.out + columns.end },
    };
}

const int32_t * gg_row_offsets(const struct gg_patches * p, int64_t channels, struct gg_scratch * own) {
    int32_t * offsets = gg_take(own, channels * p->taps * sizeof *offsets);
    if (offsets == NULL) {
        return NULL;
    }
    for (int64_t ky = 0; ky < p->y.taps; ky++) {
        for (int64_t kx = 0; kx < p->x.taps; kx++) {
            const int64_t strip = ky % p->down.strips * p->across.strips + kx % p->across.strips;
            offsets[ky * p->x.taps + kx] =
                strip * p->strip_step + ky / p->down.strips * p->down.shift * p->x.out + kx / p->across.strips * p->across.shift;
        }
    }
    for (int64_t row = p->taps; row < channels * p->taps; row++) {
        offsets[row] = offsets[row - p->taps] + p->channel_step;
    }
    return offsets;
}

// Describes the given strip along an axis, for a block that has these outputs.
static struct gg_reach reach_of(const struct gg_axis * a, struct gg_sharing s, struct gg_span outputs, int64_t strip) {
    const int64_t length = gg_length(outputs) + overhang(a, s, strip);
    const int64_t origin = outputs.begin * a->stride + strip * a->dilation - a->pad;
    const int64_t begin  = gg_min(length, gg_ceil_div(gg_max(0, -origin), a->stride));
    const int64_t end    = gg_min(length, gg_ceil_div(gg_max(0, a->in - origin), a->stride));
    return (struct gg_reach){ length, origin, a->stride, { begin, gg_max(begin, end) } };
}

static void move_block(const struct gg_patches * p, struct gg_block b, float * image, float * block, gg_strip_loop move) {
    struct gg_strips s = {
        .strip        = block,
        .plane        = image + b.channels.begin * p->x.in * p->y.in,
        .channels     = gg_length(b.channels),
        .channel_step = p->channel_step,
        .plane_step   = p->x.in * p->y.in,
        .line_step    = p->x.in,
        .padding      = p->padding,
    };
    for (int64_t down = 0; down < p->down.strips; down++) {
        s.y = reach_of(&p->y, p->down, b.lines, down);
        for (int64_t across = 0; across < p->across.strips; across++, s.strip += p->strip_step) {
            s.x = reach_of(&p->x, p->across, b.columns, across);
            move(&s);
        }
    }
}

void gg_gather_patches(const struct gg_team * team, const struct gg_patches * p, struct gg_block b, const float * image, float * block) {
    move_block(p, b, (float *) image, block, gg_window_loops(team)->gather);
}

void gg_scatter_patches(const struct gg_team * team, const struct gg_patches * p, struct gg_block b, float * image, const float * block) {
    const int64_t area = p->x.in * p->y.in;
    if (b.pixels.begin == 0) {
        memset(image + b.channels.begin * area, 0, gg_length(b.channels) * area * sizeof(float));
    }
    move_block(p, b, image, (float *) block, gg_window_loops(team)->scatter);
}
