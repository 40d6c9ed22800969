// CPY, CONT and DUP that gather rows, transpose, or convert between the float types.
#include "copy.h"

#include "formula.h"
#include "planners.h"

enum { TILE = 64 };

enum gg_map gg_copy_map(enum ggml_type type) {
    switch (type) {
    case GGML_TYPE_I8:                                           return GG_MAP_COPY_8;
    case GGML_TYPE_F16: case GGML_TYPE_BF16: case GGML_TYPE_I16: return GG_MAP_COPY_16;
    case GGML_TYPE_F32: case GGML_TYPE_I32:                      return GG_MAP_COPY;
    case GGML_TYPE_F64: case GGML_TYPE_I64:                      return GG_MAP_COPY_64;
    default:                                                     return GG_MAP_NONE;
    }
}

static enum gg_map map_of(enum ggml_type from, enum ggml_type to) { return from == to ? gg_copy_map(to) : gg_conversion(from, to); }

static inline int dense_dim(const struct gg_walk * w, int array, int64_t size) {
    for (int d = 0; d < GGML_MAX_DIMS; d++) {
        if (w->ne[d] > 1 && w->arrays[array].step[d] == size) {
            return d;
        }
    }
    return -1;
}

void gg_copy_init(struct gg_copy * c, const int64_t ne[GGML_MAX_DIMS], struct gg_array to, enum ggml_type to_type, struct gg_array from,
                  enum ggml_type from_type) {
    gg_walk_init(&c->walk, ne, to, from, (struct gg_array){ .data = to.data });
    c->to     = to_type;
    c->from   = from_type;
    c->across = dense_dim(&c->walk, GG_WALK_RESULT, ggml_type_size(to_type));
    c->down   = dense_dim(&c->walk, GG_WALK_A, ggml_type_size(from_type));
    if (gg_copies_runs(c) && c->across > 0) { // both sides are turned alike, and turned back their runs may merge
        gg_walk_along(&c->walk, c->across);
        const struct gg_walk turned = c->walk;
        gg_copy_init(c, turned.ne, turned.arrays[GG_WALK_RESULT], to_type, turned.arrays[GG_WALK_A], from_type);
    }
}

// One side of a tile. Its element (i,j) is number i across and number j down.
struct side {
    char *  data;
    int64_t across, down; // steps in bytes
};

// Converts the rows of a tile, in one run if both sides allow it.
static void convert_rows(const struct gg_team * team, enum ggml_type to_type, char * to, int64_t to_step, enum ggml_type from_type,
                         const char * from, int64_t from_step, int64_t length, int64_t rows) {
    const gg_map_loop loop = team->loops->maps[gg_conversion(from_type, to_type)];
    if (to_step == length * (int64_t) ggml_type_size(to_type) && from_step == length * (int64_t) ggml_type_size(from_type)) {
        length *= rows;
        rows = 1;
    }
    for (; rows > 0; rows--, to += to_step, from += from_step) {
        loop(to, from, NULL, length);
    }
}

// Transposes m runs of n elements. A side that is not F32 goes through a tile that is, unless it needs no converting.
static void transpose_tile(const struct gg_team * team, const struct gg_copy * c, struct side y, struct side x, int64_t m, int64_t n) {
    _Alignas(GG_CACHE_LINE) char before[TILE * TILE * sizeof(float)], after[TILE * TILE * sizeof(float)];

    const bool        narrows = c->from != c->to && c->to != GGML_TYPE_F32;
    const struct side turned  = narrows ? (struct side){ after, sizeof(float), m * sizeof(float) } : y;
    if (c->from != c->to && c->from != GGML_TYPE_F32) {
        convert_rows(team, GGML_TYPE_F32, before, n * sizeof(float), c->from, x.data, x.across, n, m);
        x = (struct side){ before, n * sizeof(float), sizeof(float) };
    }
    team->loops->transpose((float *) turned.data, turned.down / sizeof(float), (const float *) x.data, x.across / sizeof(float), m, n);
    if (narrows) {
        convert_rows(team, c->to, y.data, y.down, GGML_TYPE_F32, after, turned.down, m, n);
    }
}

static inline __attribute__((always_inline)) void move_each(const size_t size, struct side y, struct side x, int64_t m, int64_t n) {
    for (; n > 0; n--, y.data += y.down, x.data += x.down) {
        for (int64_t i = 0; i < m; i++) {
            memcpy(y.data + i * y.across, x.data + i * x.across, size);
        }
    }
}

// Copies a tile of one type, in any layout.
static void move_tile(const struct gg_team * team, const struct gg_copy * c, struct side y, struct side x, int64_t m, int64_t n) {
    switch (ggml_type_size(c->to)) {
    case 1:  return move_each(1, y, x, m, n);
    case 2:  return move_each(2, y, x, m, n);
    case 4:  return move_each(4, y, x, m, n);
    default: return move_each(8, y, x, m, n);
    }
}

static void copy_tiles(const struct gg_team * team, const struct gg_copy * c) {
    const struct gg_walk * w  = &c->walk;
    const struct gg_array *to = &w->arrays[GG_WALK_RESULT], *from = &w->arrays[GG_WALK_A];

    const bool transposes = c->across >= 0 && c->down >= 0 && (c->from != c->to || gg_copy_map(c->to) == GG_MAP_COPY);
    const int  across     = c->across >= 0 ? c->across : c->down == 0;
    const int  down       = c->down >= 0 ? c->down : across == 0;

    int64_t extent[GGML_MAX_DIMS], tiles[GGML_MAX_DIMS];
    for (int d = 0; d < GGML_MAX_DIMS; d++) {
        extent[d] = d == across || d == down ? TILE : 1;
        tiles[d]  = gg_ceil_div(w->ne[d], extent[d]);
    }
    const struct gg_span share = gg_share(team, tiles[0] * tiles[1] * tiles[2] * tiles[3], 1);
    for (int64_t tile = share.begin; tile < share.end; tile++) {
        struct side y = { to->data, to->step[across], to->step[down] }, x = { from->data, from->step[across], from->step[down] };
        int64_t     at[GGML_MAX_DIMS];
        for (int64_t d = 0, rest = tile; d < GGML_MAX_DIMS; rest /= tiles[d++]) {
            at[d] = rest % tiles[d] * extent[d];
            y.data += at[d] * to->step[d];
            x.data += at[d] * from->step[d];
        }
        (transposes ? transpose_tile : move_tile)(team, c, y, x, gg_min(TILE, w->ne[across] - at[across]), gg_min(TILE, w->ne[down] - at[down]));
    }
}

void gg_copy_share(const struct gg_team * team, struct gg_copy * c) {
    if (gg_copies_runs(c)) {
        gg_walk_map(team, &c->walk, map_of(c->from, c->to));
    } else {
        copy_tiles(team, c);
    }
}

// A node may change the shape, as long as one of its sides is contiguous. Otherwise this returns false.
static bool describe(struct gg_copy * c, const struct ggml_tensor * node) {
    const struct ggml_tensor * from = node->src[0];
    const int64_t              size = ggml_type_size(node->type), from_size = ggml_type_size(from->type);

    if (gg_is_packed(node, node->type, size)) {
        gg_copy_init(c, from->ne, gg_packed_array(node->data, size, from->ne), node->type, gg_array_of(from), from->type);
    } else if (gg_is_packed(from, from->type, from_size)) {
        gg_copy_init(c, node->ne, gg_array_of(node), node->type, gg_packed_array(from->data, from_size, node->ne), from->type);
    } else if (ggml_are_same_shape(node, from)) {
        gg_copy_init(c, node->ne, gg_array_of(node), node->type, gg_array_of(from), from->type);
    } else {
        return false;
    }
    return true;
}

static void copy(const struct gg_team * team, const struct ggml_tensor * node) {
    struct gg_copy c;
    describe(&c, node);
    gg_copy_share(team, &c);
}

// Takes each side in its own shape and layout.
static void convert(const struct gg_team * team, const struct ggml_tensor * node) {
    struct gg_formula f;
    f.n_terms  = 1;
    f.terms[0] = (struct gg_term){ GG_MAP_COPY, 1, { { node->src[0] } }, NULL, node->ne };
    gg_evaluate_share(team, &f, node);
}

struct gg_plan gg_plan_copy(const struct ggml_tensor * node) {
    const enum ggml_type from = node->src[0]->type, to = node->type;
    const bool           maps = map_of(from, to) != GG_MAP_NONE;

    // Going through F32 would change a signalling NaN, which a copy within one type keeps.
    const bool     by_f32 = gg_is_float(from) && gg_is_float(to) && (from != to || to == GGML_TYPE_F32);
    struct gg_copy c;
    if ((maps || by_f32) && describe(&c, node)) {
        if (from == to && ggml_is_contiguous(node) && ggml_is_contiguous(node->src[0])) { // ggml calls memcpy
            return (struct gg_plan){ 0 };
        }
        if (gg_copies_runs(&c) ? maps : from == to || (c.across >= 0 && c.down >= 0)) {
            return (struct gg_plan){ .kernel = copy };
        }
    }
    return (struct gg_plan){ .kernel = by_f32 && node->nb[0] == ggml_type_size(to) ? convert : NULL };
}
