// Windows over planes that are independent of each other: pooling, and depthwise convolution.
#pragma once

#include "patches.h"
#include "window_loops.h"

struct gg_slide {
    struct gg_axis x, y;
    int64_t        planes;
    enum gg_blend  blend;
    const float *  input;
    float *        output;

    // Plane i has the weights of number i % kernels.
    const float * weights;
    int64_t       kernels;

    const struct ggml_tensor * finished; // the node whose epilogue follows, or NULL
};

// Computes s with the whole team. Its windows have at most GG_SHORT_SUM taps. A planner passes no team.
void gg_slide(const struct gg_team * team, const struct gg_slide * s, struct gg_scratch * own);

// The blocks of such planes, which stay in the first-level cache.
struct gg_patches gg_plane_patches(struct gg_axis x, struct gg_axis y, int64_t planes, bool shares);

// Returns into how many jobs to cut an output of so many elements, which has so many pieces that cannot be cut.
static inline int64_t gg_plane_jobs(const struct gg_team * team, int64_t elements, int64_t pieces) {
    enum { JOB_ELEMENTS = 8 << 10 }; // enough to repay setting up an epilogue
    return gg_min(pieces, gg_round_up(gg_ceil_div(elements, JOB_ELEMENTS), team->nth));
}
