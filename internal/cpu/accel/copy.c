// CPY, CONT and DUP that gather rows, transpose, or convert between the float types; and CONCAT.
#include "formula.h"
#include "planners.h"

enum { TILE = 64 };

// Returns the map that copies elements of a type as they are, or GG_MAP_NONE.
static enum gg_map copy_map(enum ggml_type type) {
    switch (type) {
    case GGML_TYPE_I8:                                           return GG_MAP_COPY_8;
    case GGML_TYPE_F16: case GGML_TYPE_BF16: case GGML_TYPE_I16: return GG_MAP_COPY_16;
    case GGML_TYPE_F32: case GGML_TYPE_I32:                      return GG_MAP_COPY;
    case GGML_TYPE_F64: case GGML_TYPE_I64:                      return GG_MAP_COPY_64;
    default:                                                     return GG_MAP_NONE;
    }
}

static enum gg_map map_of(const struct ggml_tensor * node) {
    const enum ggml_type from = node->src[0]->type, to = node->type;
    return from == to ? copy_map(to) : gg_conversion(from, to);
}

// The two sides of a copy whose types have no blocks.
struct copy {
    struct gg_walk walk;
    int            across, down; // the dimension along which the elements of the result are adjacent, and of the source; or -1
};

static inline int dense_dim(const struct gg_walk * w, int array, int64_t size) {
    for (int d = 0; d < GGML_MAX_DIMS; d++) {
        if (w->ne[d] > 1 && w->arrays[array].step[d] == size) {
            return d;
        }
    }
    return -1;
}

// A copy may change the shape, as long as one of its sides is contiguous. Otherwise it has no dense dimensions.
static void describe(struct copy * c, const struct ggml_tensor * node) {
    const struct ggml_tensor * from = node->src[0];
    const struct gg_array      none = { .data = node->data };
    const int64_t              size = ggml_type_size(node->type), from_size = ggml_type_size(from->type);

    c->across = c->down = -1;
    if (gg_is_packed(node, node->type, size)) {
        gg_walk_init(&c->walk, from->ne, gg_packed_array(node->data, size, from->ne), gg_array_of(from), none);
    } else if (gg_is_packed(from, from->type, from_size)) {
        gg_walk_init(&c->walk, node->ne, gg_array_of(node), gg_packed_array(from->data, from_size, node->ne), none);
    } else if (ggml_are_same_shape(node, from)) {
        gg_walk_init(&c->walk, node->ne, gg_array_of(node), gg_array_of(from), none);
    } else {
        return;
    }
    c->across = dense_dim(&c->walk, GG_WALK_RESULT, size);
    c->down   = dense_dim(&c->walk, GG_WALK_A, from_size);
}

static void copy_rows(const struct gg_team * team, const struct ggml_tensor * node) {
    struct copy c;
    describe(&c, node);
    gg_walk_along(&c.walk, c.across);
    gg_walk_map(team, &c.walk, map_of(node));
}

// Takes each side in its own shape and layout.
static void convert(const struct gg_team * team, const struct ggml_tensor * node) {
    struct gg_formula f;
    f.n_terms  = 1;
    f.terms[0] = (struct gg_term){ GG_MAP_COPY, 1, { { node->src[0] } }, NULL, node->ne };
    gg_evaluate_share(team, &f, node);
}

// Converts the rows of a tile.
static void convert_rows(gg_map_loop loop, char * to, int64_t to_step, const char * from, int64_t from_step, int64_t length, int64_t rows) {
    for (; rows > 0; rows--, to += to_step, from += from_step) {
        loop(to, from, NULL, length);
    }
}

// Transposes m runs of n elements. A side that is not F32 goes through a tile that is, unless it needs no converting.
static void transpose_tile(const struct gg_team * team, const struct ggml_tensor * node, char * y, int64_t y_step, const char * x,
                           int64_t x_step, int64_t m, int64_t n) {
    enum { ROW = TILE * sizeof(float) };
    _Alignas(GG_CACHE_LINE) char before[TILE * ROW], after[TILE * ROW];

    const enum ggml_type from = node->src[0]->type, to = node->type;
    const bool           narrows = from != to && to != GGML_TYPE_F32;
    if (from != to && from != GGML_TYPE_F32) {
        convert_rows(team->loops->maps[gg_conversion(from, GGML_TYPE_F32)], before, ROW, x, x_step, n, m);
        x      = before;
        x_step = ROW;
    }
    team->loops->transpose((float *) (narrows ? after : y), narrows ? TILE : y_step / sizeof(float), (const float *) x, x_step / sizeof(float), m, n);
    if (narrows) {
        convert_rows(team->loops->maps[gg_conversion(GGML_TYPE_F32, to)], y, y_step, after, ROW, m, n);
    }
}

static void copy_transposed(const struct gg_team * team, const struct ggml_tensor * node) {
    struct copy c;
    describe(&c, node);
    const struct gg_walk   w  = c.walk;
    const struct gg_array *to = &w.arrays[GG_WALK_RESULT], *from = &w.arrays[GG_WALK_A];
    const int              across = c.across, down = c.down;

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
        transpose_tile(team, node, y, to->step[down], x, from->step[across], gg_min(TILE, w.ne[across] - at[across]),
                       gg_min(TILE, w.ne[down] - at[down]));
    }
}

struct gg_plan gg_plan_copy(const struct ggml_tensor * node) {
    const struct ggml_tensor * from = node->src[0];
    const enum gg_map          map  = map_of(node);

    // Going through F32 would change a signalling NaN, which a copy within one type keeps.
    const bool by_f32 = gg_is_float(from->type) && gg_is_float(node->type) && (from->type != node->type || node->type == GGML_TYPE_F32);
    if (map == GG_MAP_NONE && !by_f32) {
        return (struct gg_plan){ 0 };
    }
    struct copy c;
    describe(&c, node);
    if (map != GG_MAP_NONE && c.across >= 0 && c.across == c.down) {
        const bool is_memcpy = from->type == node->type && c.walk.ne[1] == 1;
        return (struct gg_plan){ .kernel = is_memcpy ? NULL : copy_rows };
    }
    if ((map == GG_MAP_COPY || from->type != node->type) && c.across >= 0 && c.down >= 0 && c.across != c.down) {
        return (struct gg_plan){ .kernel = copy_transposed };
    }
    return (struct gg_plan){ .kernel = by_f32 && node->nb[0] == ggml_type_size(node->type) ? convert : NULL };
}

// Makes the copy of one of the two operands to its place in the result.
static void concat_walk(struct gg_walk * walk, const struct ggml_tensor * node, int operand) {
    const int       dim = node->op_params[0];
    struct gg_array to  = gg_array_of(node);
    to.data += operand * node->src[0]->ne[dim] * node->nb[dim];
    gg_walk_init(walk, node->src[operand]->ne, to, gg_array_of(node->src[operand]), (struct gg_array){ .data = node->data });
}

static void concat(const struct gg_team * team, const struct ggml_tensor * node) {
    for (int operand = 0; operand < 2; operand++) {
        struct gg_walk walk;
        concat_walk(&walk, node, operand);
        gg_walk_map(team, &walk, copy_map(node->type));
    }
}

struct gg_plan gg_plan_concat(const struct ggml_tensor * node) {
    const int64_t size = ggml_type_size(node->type);

    bool fits = copy_map(node->type) != GG_MAP_NONE;
    for (int operand = 0; fits && operand < 2; operand++) {
        struct gg_walk walk;
        concat_walk(&walk, node, operand);
        fits = dense_dim(&walk, GG_WALK_RESULT, size) == 0 && dense_dim(&walk, GG_WALK_A, size) == 0;
    }
    return (struct gg_plan){ .kernel = fits ? concat : NULL };
}
