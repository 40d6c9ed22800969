// Steps through up to three strided arrays of one shape together, in runs that are as long as their layouts allow.
#pragma once

#include "loops.h"

enum { GG_WALK_RESULT, GG_WALK_A, GG_WALK_B, GG_WALK_ARRAYS };

// A step of 0 repeats an array along that dimension.
struct gg_array {
    char *  data;
    int64_t step[GGML_MAX_DIMS]; // in bytes
    bool    is_register;         // data holds only the block of elements that the stages are at
};

struct gg_walk {
    int64_t         ne[GGML_MAX_DIMS];
    struct gg_array arrays[GG_WALK_ARRAYS];
};

// Returns t repeated along each dimension in which it has one element.
struct gg_array gg_array_of(const struct ggml_tensor * t);

// Returns contiguous t as if it had the given shape.
struct gg_array gg_reshaped(const struct ggml_tensor * t, const int64_t ne[GGML_MAX_DIMS]);

// Returns the walk with dimensions of one element left out, and with neighbours merged where every array allows it.
struct gg_walk gg_walk_of(const int64_t ne[GGML_MAX_DIMS], struct gg_array result, struct gg_array a, struct gg_array b);

// Makes each element of a walk of at most three dimensions a run of its own.
void gg_walk_singly(struct gg_walk * walk);

// Computes map for this thread's share of the elements, along the walk's first dimension.
void gg_walk_map(const struct gg_team * team, const struct gg_walk * walk, enum gg_map map);

// A loop over a walk. Stages with as many elements take turns on blocks of them, which they hand on in registers.
struct gg_stage {
    struct gg_walk walk;
    gg_map_loop    loop;
};

// Small enough that memory is still being fetched for one stage while the next computes.
enum { GG_BLOCK_FLOATS = 512 };

typedef struct {
    _Alignas(GG_CACHE_LINE) float values[GG_BLOCK_FLOATS];
} gg_register;

// Returns r as the contiguous F32 array of the given shape that passes through it.
struct gg_array gg_register_array(gg_register * r, const int64_t ne[GGML_MAX_DIMS]);

// Runs the stages for some of the elements.
void gg_walk_stages(const struct gg_stage * stages, int n, struct gg_span elements);

// Fewer elements than this are not worth another thread.
enum { GG_ELEMENT_GRAIN = 1024 };
