// Steps through up to three strided arrays of one shape together, in runs that are as long as their layouts allow.
#pragma once

#include "loops.h"

enum { GG_WALK_RESULT, GG_WALK_A, GG_WALK_B, GG_WALK_ARRAYS };

// A step of 0 repeats an array along that dimension.
struct gg_array {
    char *  data;
    int64_t step[GGML_MAX_DIMS]; // in bytes
};

struct gg_walk {
    int64_t         ne[GGML_MAX_DIMS];
    struct gg_array arrays[GG_WALK_ARRAYS];
};

// Returns t repeated along each dimension in which it has one element.
struct gg_array gg_array_of(const struct ggml_tensor * t);

// Returns the walk with dimensions of one element left out, and with neighbours merged where every array allows it.
struct gg_walk gg_walk_of(const int64_t ne[GGML_MAX_DIMS], struct gg_array result, struct gg_array a, struct gg_array b);

// Makes each element of a walk of at most three dimensions a run of its own.
void gg_walk_singly(struct gg_walk * walk);

// Computes map for this thread's share of the elements, along the walk's first dimension.
void gg_walk_map(const struct gg_team * team, const struct gg_walk * walk, enum gg_map map);

// Fewer elements than this are not worth another thread.
enum { GG_ELEMENT_GRAIN = 1024 };
