// Steps through up to three strided arrays of one shape together, in runs that are as long as their layouts allow.
#pragma once

#include "loops.h"

enum { GG_WALK_RESULT, GG_WALK_A, GG_WALK_B, GG_WALK_ARRAYS };

// A step of 0 repeats an array along that dimension.
struct gg_array {
    char *  data;
    int64_t step[GGML_MAX_DIMS]; // in bytes
    bool    is_buffer;           // data holds only the elements of the span that is being walked
};

struct gg_walk {
    int64_t         ne[GGML_MAX_DIMS];
    struct gg_array arrays[GG_WALK_ARRAYS];
};

// Is ggml_is_contiguous without the call, for a type whose elements have the given size.
static inline bool gg_is_packed(const struct ggml_tensor * t, enum ggml_type type, size_t size) {
    bool is_packed = t->type == type;
    for (int d = 0; d < GGML_MAX_DIMS; size *= t->ne[d++]) {
        is_packed &= t->ne[d] == 1 || t->nb[d] == size;
    }
    return is_packed;
}

// Returns t repeated along each dimension in which it has one element.
static inline struct gg_array gg_array_of(const struct ggml_tensor * t) {
    const int64_t * ne = t->ne;
    const size_t *  nb = t->nb;
    return (struct gg_array){ t->data, { ne[0] == 1 ? 0 : nb[0], ne[1] == 1 ? 0 : nb[1], ne[2] == 1 ? 0 : nb[2], ne[3] == 1 ? 0 : nb[3] } };
}

// Returns contiguous elements of the given size as an array of the given shape.
static inline struct gg_array gg_packed_array(void * data, int64_t size, const int64_t ne[GGML_MAX_DIMS]) {
    return (struct gg_array){ data, { size, size * ne[0], size * ne[0] * ne[1], size * ne[0] * ne[1] * ne[2] } };
}

// Returns a buffer as the contiguous array that passes through it.
static inline struct gg_array gg_buffer_array(float * buffer, const int64_t ne[GGML_MAX_DIMS]) {
    struct gg_array array = gg_packed_array(buffer, sizeof(float), ne);
    array.is_buffer       = true;
    return array;
}

// Makes the walk, with dimensions of one element left out, and with neighbours merged where every array allows it.
static inline void gg_walk_init(struct gg_walk * w, const int64_t ne[GGML_MAX_DIMS], struct gg_array result, struct gg_array a, struct gg_array b) {
    *w = (struct gg_walk){ { 1, 1, 1, 1 }, { result, a, b } };

    int dims = 0;
    for (int d = 0; d < GGML_MAX_DIMS; d++) {
        if (ne[d] == 1) {
            continue;
        }
        bool continues = dims > 0;
        for (int i = 0; continues && i < GG_WALK_ARRAYS; i++) {
            continues = w->arrays[i].step[d] == w->arrays[i].step[dims - 1] * w->ne[dims - 1];
        }
        if (continues) {
            w->ne[dims - 1] *= ne[d];
            continue;
        }
        for (int i = 0; i < GG_WALK_ARRAYS; i++) {
            w->arrays[i].step[dims] = w->arrays[i].step[d];
        }
        w->ne[dims++] = ne[d];
    }
}

// Makes each element of a walk of at most three dimensions a run of its own.
void gg_walk_singly(struct gg_walk * walk);

// Makes the given dimension that of the runs, for work whose order does not matter.
void gg_walk_along(struct gg_walk * walk, int dim);

// What is left of a run.
struct gg_run {
    char *  data;
    int64_t length;
};

// Returns the run of one of the walk's arrays from the given element on.
struct gg_run gg_run_at(const struct gg_walk * walk, int array, int64_t element);

// Calls a loop for some of the elements, along the walk's first dimension.
void gg_walk_span(const struct gg_walk * walk, gg_map_loop loop, struct gg_span elements);

// Computes map for this thread's share of the elements.
void gg_walk_map(const struct gg_team * team, const struct gg_walk * walk, enum gg_map map);

// Fewer elements than this are not worth another thread.
enum { GG_ELEMENT_GRAIN = 1024 };
