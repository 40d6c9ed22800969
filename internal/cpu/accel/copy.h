// Copies between two strided arrays of one shape, whose types have no blocks.
#pragma once

#include "walk.h"

struct gg_copy {
    struct gg_walk walk;
    enum ggml_type to, from;
    int            across, down; // the dimension along which the elements of the result are adjacent, and of the source; or -1
};

// Returns the map that copies elements of a type as they are, or GG_MAP_NONE.
enum gg_map gg_copy_map(enum ggml_type type);

// The types are the same, or a pair that gg_conversion takes.
void gg_copy_init(struct gg_copy * c, const int64_t ne[GGML_MAX_DIMS], struct gg_array to, enum ggml_type to_type, struct gg_array from,
                  enum ggml_type from_type);

// Reports whether the elements of both sides are adjacent along one dimension.
static inline bool gg_copies_runs(const struct gg_copy * c) { return c->across >= 0 && c->across == c->down; }

// Copies this thread's share. Different types need adjacent elements on each side, along any dimensions.
void gg_copy_share(const struct gg_team * team, struct gg_copy * c);
