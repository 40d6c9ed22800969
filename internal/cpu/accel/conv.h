// Convolution of every kind, and its two gradients.
//
// Each function here is called by the whole team, and takes what it needs from the scratch that it is given.
// A planner calls it without a team, and learns how much that is.
#pragma once

#include "loops.h"
#include "patches.h"

// All three arrays are contiguous. Any of them may be its gradient instead.
struct gg_conv {
    struct gg_axis x, y;
    int64_t        images, groups;
    int64_t        channels, filters; // of the input and of the output, in one group
    float *        input, *kernel, *output;

    const struct ggml_tensor * finished; // the node whose epilogue follows, or NULL
};

struct gg_workspace {
    const struct gg_team * team;
    enum gg_level          level;
    struct gg_scratch      shared, own; // own begins with what gg_multiply needs
};

// Describes a node of one of the ops or kinds of convolution, with its operands' data as they are.
struct gg_conv gg_conv_of(const struct ggml_tensor * node);

void gg_conv_forward(struct gg_workspace * w, const struct gg_conv * c);
void gg_conv_back_input(struct gg_workspace * w, const struct gg_conv * c);
void gg_conv_back_kernel(struct gg_workspace * w, const struct gg_conv * c);

// These compute c and return true if their method suits it. Winograd's must also give finite results.
bool gg_conv_depthwise(struct gg_workspace * w, const struct gg_conv * c);
bool gg_conv_winograd(struct gg_workspace * w, const struct gg_conv * c);

enum { GG_BLOCK_PIXELS = 256 };

// The blocks of one group's patches, which stay in the second-level cache.
static inline struct gg_patches gg_conv_patches(const struct gg_conv * c, int64_t pixels, bool shares) {
    return gg_patches_of(c->x, c->y, c->channels, (struct gg_budget){ .pixels = pixels, .rows = 512, .elements = 72 << 10, .shares = shares });
}

// One group of one image is a unit of work. Units are numbered as they lie in memory.
static inline float * gg_unit_input(const struct gg_conv * c, int64_t unit) { return c->input + unit * c->channels * c->x.in * c->y.in; }
static inline float * gg_unit_output(const struct gg_conv * c, int64_t unit) { return c->output + unit * c->filters * c->x.out * c->y.out; }
static inline int64_t gg_filter_size(const struct gg_conv * c) { return c->channels * c->x.taps * c->y.taps; }
static inline float * gg_unit_kernel(const struct gg_conv * c, int64_t unit) {
    return c->kernel + unit % c->groups * c->filters * gg_filter_size(c);
}

// A matrix whose rows are step floats apart, as the factor of a product that sums along its rows, or across them.
static inline struct gg_factor gg_along_rows(const float * data, int64_t step) {
    return (struct gg_factor){ (const char *) data, step * sizeof(float), sizeof(float) };
}

static inline struct gg_factor gg_across_rows(const float * data, int64_t step) {
    return (struct gg_factor){ (const char *) data, sizeof(float), step * sizeof(float) };
}

// Returns into how many parts to cut the filters of so many jobs, so that each thread has some.
static inline int64_t gg_filter_parts(const struct gg_team * team, const struct gg_conv * c, int64_t jobs) {
    enum { JOBS_PER_THREAD = 4, MIN_FILTERS = 24 }; // each part gathers the same patches
    enum { CBLAS_THREADS = 4 };                     // a CBLAS's rounding depends on the cuts, so they must not depend on the team

    const int64_t threads = team->level == GG_PORTABLE ? CBLAS_THREADS : team->nth;
    const int64_t wanted  = jobs >= JOBS_PER_THREAD * threads || jobs % threads == 0 ? 1 : gg_ceil_div(threads, jobs % threads);
    return gg_max(1, gg_min(wanted, c->filters / MIN_FILTERS));
}
