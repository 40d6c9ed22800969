// CPY, CONT and DUP that gather rows, transpose, or convert between F32 and F16; and CONCAT.
#include "planners.h"
#include "walk.h"

enum { TILE = 64 };

// A copy may change the shape, as long as one of its sides is contiguous.
static struct gg_walk walk_of(const struct ggml_tensor * node) {
    const struct ggml_tensor * from = node->src[0];
    const struct gg_array      none = { .data = node->data };
    if (ggml_is_contiguous(node)) {
        return gg_walk_of(from->ne, gg_reshaped(node, from->ne), gg_array_of(from), none);
    }
    return gg_walk_of(node->ne, gg_array_of(node), ggml_is_contiguous(from) ? gg_reshaped(from, node->ne) : gg_array_of(from), none);
}

static enum gg_map map_of(const struct ggml_tensor * node) {
    const enum ggml_type from = node->src[0]->type, to = node->type;
    if (from == GGML_TYPE_F32) {
        return to == GGML_TYPE_F32 ? GG_MAP_COPY : to == GGML_TYPE_F16 ? GG_MAP_TO_F16 : GG_MAP_NONE;
    }
    return from == GGML_TYPE_F16 && to == GGML_TYPE_F32 ? GG_MAP_FROM_F16 : GG_MAP_NONE;
}

static void copy_rows(const struct gg_team * team, const struct ggml_tensor * node) {
    const struct gg_walk walk = walk_of(node);
    gg_walk_map(team, &walk, map_of(node));
}

// Returns the dimension along which an array's elements are adjacent, or -1.
static int dense_dim(const struct gg_walk * w, int array, enum ggml_type type) {
    for (int d = 0; d < GGML_MAX_DIMS; d++) {
        if (w->ne[d] > 1 && w->arrays[array].step[d] == (int64_t) ggml_type_size(type)) {
            return d;
        }
    }
    return -1;
}

static void copy_transposed(const struct gg_team * team, const struct ggml_tensor * node) {
    const struct gg_walk   w  = walk_of(node);
    const struct gg_array *to = &w.arrays[GG_WALK_RESULT], *from = &w.arrays[GG_WALK_A];
    const int              across = dense_dim(&w, GG_WALK_RESULT, GGML_TYPE_F32), down = dense_dim(&w, GG_WALK_A, GGML_TYPE_F32);

    int64_t extent[GGML_MAX_DIMS], tiles[GGML_MAX_DIMS];
    for (int d = 0; d < GGML_MAX_DIMS; d++) {
        extent[d] = d == across || d == down ? TILE : 1;
        tiles[d]  = gg_ceil_div(w.ne[d], extent[d]);
    }
    const struct gg_span share = gg_share(team, tiles[0] * tiles[1] * tiles[2] * tiles[3], 1);
    for (int64_t tile = share.begin; tile < share.end; tile++) {
        char *  y = to->data, *x = from->data;
        int64_t at[GGML_MAX_DIMS];
        for (int64_t d = 0, rest = tile; d < GGML_MAX_DIMS; rest /= tiles[d++]) {
            at[d] = rest % tiles[d] * extent[d];
            y += at[d] * to->step[d];
            x += at[d] * from->step[d];
        }
        team->loops->transpose((float *) y, to->step[down] / sizeof(float), (const float *) x, from->step[across] / sizeof(float),
                               gg_min(TILE, w.ne[across] - at[across]), gg_min(TILE, w.ne[down] - at[down]));
    }
}

struct gg_plan gg_plan_copy(const struct ggml_tensor * node) {
    const struct ggml_tensor * from = node->src[0];
    const enum gg_map          map  = map_of(node);
    if (map == GG_MAP_NONE) {
        return (struct gg_plan){ 0 };
    }
    const int  contiguous_sides = ggml_is_contiguous(node) + ggml_is_contiguous(from);
    const bool is_memcpy        = map == GG_MAP_COPY && contiguous_sides == 2;
    if (is_memcpy || (contiguous_sides == 0 && !ggml_are_same_shape(node, from))) {
        return (struct gg_plan){ 0 };
    }
    const struct gg_walk w      = walk_of(node);
    const int            across = dense_dim(&w, GG_WALK_RESULT, node->type), down = dense_dim(&w, GG_WALK_A, from->type);
    if (across == 0 && down == 0) {
        return (struct gg_plan){ .kernel = copy_rows };
    }
    return (struct gg_plan){ .kernel = map == GG_MAP_COPY && across >= 0 && down >= 0 && across != down ? copy_transposed : NULL };
}

// Returns the copy of one of the two operands to its place in the result.
static struct gg_walk concat_walk(const struct ggml_tensor * node, int operand) {
    const int       dim = node->op_params[0];
    struct gg_array to  = gg_array_of(node);
    to.data += operand * node->src[0]->ne[dim] * node->nb[dim];
    return gg_walk_of(node->src[operand]->ne, to, gg_array_of(node->src[operand]), (struct gg_array){ .data = node->data });
}

static void concat(const struct gg_team * team, const struct ggml_tensor * node) {
    for (int operand = 0; operand < 2; operand++) {
        const struct gg_walk walk = concat_walk(node, operand);
        gg_walk_map(team, &walk, GG_MAP_COPY);
    }
}

struct gg_plan gg_plan_concat(const struct ggml_tensor * node) {
    bool fits = node->type == GGML_TYPE_F32;
    for (int operand = 0; fits && operand < 2; operand++) {
        const struct gg_walk w = concat_walk(node, operand);
        fits                   = dense_dim(&w, GG_WALK_RESULT, GGML_TYPE_F32) == 0 && dense_dim(&w, GG_WALK_A, GGML_TYPE_F32) == 0;
    }
    return (struct gg_plan){ .kernel = fits ? concat : NULL };
}
