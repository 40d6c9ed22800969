// The inner loops of convolution, pooling and resizing, which exist once per instruction level.
#pragma once

#include "patches.h"

// A strip (patches.h) along one axis. Its element i is element origin + i*stride of the plane if i is inside, and else padding.
struct gg_reach {
    int64_t        length, origin, stride;
    struct gg_span inside;
};

// The same strip of several channels.
struct gg_strips {
    float *         strip, *plane; // of the first
    int64_t         channels, channel_step, plane_step, line_step;
    struct gg_reach x, y;
    float           padding;
};

typedef void (*gg_strip_loop)(const struct gg_strips * s);

// How the taps of a window give its result.
enum gg_blend {
    GG_WEIGHTED_SUM,
    GG_AVERAGE,
    GG_MAXIMUM, // as ggml finds it, in order; taps of -FLT_MAX are padding
};

// One channel's rows of a block: that of tap t has n elements from data + offsets[t], and can be read to the end of a vector.
struct gg_taps {
    const float *   data;
    const int32_t * offsets;
    int64_t         count, n;
};

// One plane of a convolution. Its window is 3, 5 or 7 square, with both strides 1 or both 2, and no dilation.
struct gg_plane {
    struct gg_axis x, y;
    const float *  input, *weights;
    float *        output;
};

// Winograd's method has a matrix for each point of a tile.
enum { GG_TILE_POINTS = 16 };

// The same row in the matrix of each point.
struct gg_points {
    float * data;
    int64_t step;
};

struct gg_window_loops {
    // gather fills the strips, and may spoil a vector past the end of each. scatter adds them to the planes.
    gg_strip_loop gather, scatter;

    // Sets n elements of y. Only a weighted sum reads the weights, one for each tap.
    void (*blend)(enum gg_blend blend, float * y, const struct gg_taps * taps, const float * weights);

    void (*depthwise)(const struct gg_plane * p);

    // Replaces the first largest tap of each of n windows with its element of dy, and the others with zero. Their rows are step apart.
    void (*route)(float * rows, int64_t step, int64_t taps, const float * dy, int64_t n);

    // Returns the largest of n values and -FLT_MAX, or NaN if one is NaN.
    float (*largest)(const float * x, int64_t n);

    // Max pooling of 2 by 2 windows at stride 2, for a plane x that is width wide and a result of cols by rows.
    // The gradient leaves an odd last row or column of dx untouched.
    void (*max_pool)(float * y, const float * x, int64_t width, int64_t cols, int64_t rows);
    void (*max_pool_back)(float * dx, const float * dy, const float * x, int64_t width, int64_t cols, int64_t rows);

    // Winograd's three transforms. The first takes the 3 by 3 weights of some channels, and the second the 4 by 4 taps of
    // some tiles; both write whole vectors. The third turns the tiles of a block into its width by height elements of a
    // plane whose lines are line_step apart, and reports whether they are all finite.
    void (*transform_kernel)(struct gg_points to, const float * weights, int64_t channels);
    void (*transform_input)(struct gg_points to, const struct gg_taps * taps);
    bool (*transform_output)(float * y, int64_t line_step, int64_t width, int64_t height, struct gg_points from);
};

GG_DECLARE_LEVELS(struct gg_window_loops, gg_window_loops);

static inline const struct gg_window_loops * gg_window_loops(const struct gg_team * team) {
    return GG_FOR_LEVEL(gg_window_loops, team->level);
}
