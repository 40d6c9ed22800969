// The ops that convert whole rows: GET_ROWS, SET_ROWS, and CPY and ADD with a quantized side.
#include "loops.h"
#include "planners.h"
#include "weights.h"

enum { PIECE = 4 * GG_STRIP }; // elements that pass through F32 at a time

static bool has_dense_rows(const struct ggml_tensor * t) { return t->nb[0] == ggml_type_size(t->type); }

// The place of a row, which steps through a tensor without dividing.
struct place {
    int64_t i1, i2, i3;
};

static struct place place_of(const struct ggml_tensor * t, int64_t row) {
    return row == 0 ? (struct place){ 0 } : (struct place){ row % t->ne[1], row / t->ne[1] % t->ne[2], row / t->ne[1] / t->ne[2] };
}

static void advance(const struct ggml_tensor * t, struct place * p) {
    if (++p->i1 == t->ne[1] && (p->i1 = 0, ++p->i2 == t->ne[2])) {
        *p = (struct place){ 0, 0, p->i3 + 1 };
    }
}

static char * row_at(const struct ggml_tensor * t, struct place p) { return gg_row(t, p.i1, p.i2, p.i3); }

static struct gg_span my_rows(const struct gg_team * team, const struct ggml_tensor * t) { return gg_share(team, t->ne[1] * t->ne[2] * t->ne[3], 1); }

// Rows of I32 stay I32, and are copied as those of F32 are.
static enum ggml_type stored_type(const struct ggml_tensor * table) { return table->type == GGML_TYPE_I32 ? GGML_TYPE_F32 : table->type; }

// The indices are in range: the binding checks them before a node runs.
static void get_rows(const struct gg_team * team, const struct ggml_tensor * node) {
    const struct ggml_tensor *table = node->src[0], *indices = node->src[1];
    const gg_decoder          decode = gg_decoder_of(stored_type(table), team->level);
    const struct gg_span      mine   = my_rows(team, node);
    struct place              p      = place_of(node, mine.begin);
    for (int64_t row = mine.begin; row < mine.end; row++, advance(node, &p)) {
        const int32_t from = ((const int32_t *) gg_row(indices, p.i2, p.i3, 0))[p.i1];
        decode(gg_row(table, from, p.i2, p.i3), (float *) row_at(node, p), node->ne[0]);
    }
}

struct gg_plan gg_plan_get_rows(const struct ggml_tensor * node, enum gg_level level) {
    const struct ggml_tensor * table = node->src[0];
    const bool fits = gg_weight_loops(stored_type(table), level) != NULL && has_dense_rows(table) && has_dense_rows(node->src[1]);
    return (struct gg_plan){ .kernel = fits ? get_rows : NULL };
}

// Each row of the result belongs to one thread, so of two equal indices the later always wins.
static void set_rows(const struct gg_team * team, const struct ggml_tensor * node) {
    const struct ggml_tensor *rows = node->src[0], *indices = node->src[1];
    const gg_encoder          encode = gg_encoder_of(node->type, team->level);

    for (int64_t matrix = 0; matrix < rows->ne[2] * rows->ne[3]; matrix++) {
        const int64_t i2 = matrix % rows->ne[2], i3 = matrix / rows->ne[2];
        const char *  index = gg_row(indices, i2 % indices->ne[1], i3 % indices->ne[2], 0);
        for (int64_t i = 0; i < rows->ne[1]; i++, index += indices->nb[0]) {
            const int32_t to = *(const int32_t *) index;
            if (to >= 0 && to < node->ne[1] && (team->nth == 1 || (to / 16 + matrix) % team->nth == team->ith)) {
                encode(gg_row(rows, i, i2, i3), gg_row(node, to, i2, i3), rows->ne[0]);
            }
        }
    }
}

struct gg_plan gg_plan_set_rows(const struct ggml_tensor * node, enum gg_level level) {
    const bool fits = gg_encoder_of(node->type, level) != NULL && node->src[0]->type == GGML_TYPE_F32 && node->src[1]->type == GGML_TYPE_I32 &&
                      has_dense_rows(node) && has_dense_rows(node->src[0]);
    return (struct gg_plan){ .kernel = fits ? set_rows : NULL };
}

static char * f32_element(const struct ggml_tensor * t, int64_t i) { return row_at(t, place_of(t, i / t->ne[0])) + i % t->ne[0] * sizeof(float); }

// Decodes the rows of the first operand, adds those of any second, and encodes them. A result with other rows is F32,
// and has no gap within one of the operand's.
static void convert_rows(const struct gg_team * team, const struct ggml_tensor * node) {
    const struct ggml_tensor *from = node->src[0], *addend = node->op == GGML_OP_ADD ? node->src[1] : NULL;
    const gg_decoder          decode = gg_decoder_of(from->type, team->level);
    const gg_encoder          encode = gg_encoder_of(node->type, team->level);
    const size_t              from_piece = ggml_row_size(from->type, PIECE), to_piece = ggml_row_size(node->type, PIECE);
    const int64_t             n    = from->ne[0];
    const struct gg_span      mine = my_rows(team, from);

    struct place p = place_of(from, mine.begin), q = place_of(node, mine.begin);
    for (int64_t row = mine.begin; row < mine.end; row++, advance(from, &p), advance(node, &q)) {
        const char * x = row_at(from, p);
        char *       y = node->ne[0] == n ? row_at(node, q) : f32_element(node, row * n);
        if (node->type == GGML_TYPE_F32) {
            decode(x, (float *) y, n);
        } else if (from->type == GGML_TYPE_F32) {
            encode((const float *) x, y, n);
        } else {
            for (int64_t at = 0; at < n; at += PIECE, x += from_piece, y += to_piece) {
                _Alignas(GG_CACHE_LINE) float values[PIECE];
                const int64_t                 length = gg_min(PIECE, n - at);
                decode(x, values, length);
                if (addend != NULL) {
                    gg_add_to(team, values, (const float *) row_at(addend, p) + at, length);
                }
                encode(values, y, length);
            }
        }
    }
}

struct gg_plan gg_plan_quantized_rows(const struct ggml_tensor * node, enum gg_level level) {
    const struct ggml_tensor *from = node->src[0], *other = node->src[1];

    const bool converts = gg_weight_loops(from->type, level) != NULL && (node->type == GGML_TYPE_F32 || gg_encoder_of(node->type, level) != NULL);
    const bool gapless  = node->ne[0] == from->ne[0] || gg_is_packed_f32(node) || (node->type == GGML_TYPE_F32 && node->ne[0] % from->ne[0] == 0);
    const bool suits    = node->op == GGML_OP_ADD ? node->type == from->type && other->type == GGML_TYPE_F32 && has_dense_rows(other) && ggml_are_same_shape(from, other)
                                                  : node->type != from->type && gapless;
    return (struct gg_plan){ .kernel = converts && suits && has_dense_rows(from) && has_dense_rows(node) ? convert_rows : NULL };
}
