// ROPE and ROPE_BACK, in F32 and F16. The sines and cosines of a token serve all its heads.
#include <math.h>

#include "planners.h"
#include "walk.h"

enum { AXES = 4 };

// The words of a node's parameters.
enum { N_DIMS = 1, MODE, N_CTX_ORIG = 4, FREQ_BASE, FREQ_SCALE, EXT_FACTOR, ATTN_FACTOR, BETA_FAST, BETA_SLOW, SECTIONS, OFFSET = 15 };

struct rope {
    const struct ggml_tensor * node;
    const gg_map_loop *        maps;
    int                        mode;
    int64_t                    pairs;
    float                      decay;   // from the angle of one pair to that of the next
    float                      gain;    // of the result
    float                      ramp[2]; // the pairs over which YaRN goes from the angles as they are to the scaled ones
    float *                    cosines, *sines, *row;
};

static int64_t pairs_of(const struct ggml_tensor * node) {
    return (node->op_params[MODE] == GGML_ROPE_TYPE_VISION ? node->ne[0] : node->op_params[N_DIMS]) / 2;
}

// Returns which of a token's coordinates turns the pair that is at the given place in the round of the sections.
static int axis_of(const struct rope * r, int place) {
    const int32_t * sections = &r->node->op_params[SECTIONS];
    if (r->mode == GGML_ROPE_TYPE_IMROPE) {
        return place < 3 * sections[place % 3] ? place % 3 : AXES - 1;
    }
    int axis = 0;
    for (; axis < AXES - 1 && place >= sections[axis]; axis++) {
        place -= sections[axis];
    }
    return axis;
}

// Each angle is the one before times the decay, as in ggml, since another order of rounding would show at large positions.
static void plain_angles(const struct rope * r, float * angles, int64_t token) {
    const int32_t * positions = r->node->src[1]->data;
    if (!(r->mode & GGML_ROPE_TYPE_MROPE)) {
        float angle = positions[token];
        for (int64_t i = 0; i < r->pairs; i++, angle *= r->decay) {
            angles[i] = angle;
        }
        return;
    }
    const int32_t * s            = &r->node->op_params[SECTIONS];
    const int       starts[AXES] = { 0, s[0], s[0] + s[1], s[0] + s[1] + s[2] }, round = starts[AXES - 1] + s[AXES - 1];

    float first[AXES], now[AXES];
    for (int axis = 0; axis < AXES; axis++) {
        first[axis] = now[axis] = positions[axis * r->node->ne[2] + token];
    }
    for (int i = 0, place = 0; i < r->pairs; i++, place = place + 1 < round ? place + 1 : 0) {
        for (int axis = 0; r->mode == GGML_ROPE_TYPE_VISION && axis < AXES; axis++) {
            if (place == starts[axis]) { // an image's sections each begin at the highest frequency
                now[axis] = first[axis];
                break;
            }
        }
        angles[i] = now[axis_of(r, place)];
        for (int axis = 0; axis < AXES; axis++) {
            now[axis] *= r->decay;
        }
    }
}

static void prepare_token(const struct rope * r, int64_t token) {
    const struct ggml_tensor * node = r->node;
    const float                scale = gg_float_param(node, FREQ_SCALE), extension = gg_float_param(node, EXT_FACTOR);
    const float                sine_gain = node->op == GGML_OP_ROPE ? r->gain : -r->gain;

    float * const angles = r->sines;
    plain_angles(r, angles, token);
    if (node->src[2] != NULL) {
        r->maps[GG_MAP_DIV](angles, angles, node->src[2]->data, r->pairs);
    }
    if (extension == 0) {
        r->maps[GG_MAP_MUL_SCALAR](angles, angles, &scale, r->pairs);
    } else {
        const float width = fmaxf(r->ramp[1] - r->ramp[0], 0.001f);
        for (int64_t i = 0; i < r->pairs; i++) {
            const float along = (i - r->ramp[0]) / width, unscaled = extension * (along < 0 ? 1 : along > 1 ? 0 : 1 - along);
            angles[i]         = scale * angles[i] * (1 - unscaled) + angles[i] * unscaled;
        }
    }
    r->maps[GG_MAP_COS](r->cosines, angles, NULL, r->pairs);
    r->maps[GG_MAP_SIN](r->sines, angles, NULL, r->pairs);
    r->maps[GG_MAP_MUL_SCALAR](r->cosines, r->cosines, &r->gain, r->pairs);
    r->maps[GG_MAP_MUL_SCALAR](r->sines, r->sines, &sine_gain, r->pairs);
}

static void rope(const struct gg_team * team, const struct ggml_tensor * node) {
    const int32_t * params = node->op_params;
    const float     base   = gg_float_param(node, FREQ_BASE);

    struct rope r = {
        .node    = node,
        .maps    = team->loops->maps,
        .mode    = params[MODE],
        .pairs   = pairs_of(node),
        .decay   = powf(base, -2.0f / params[N_DIMS]),
        .gain    = gg_float_param(node, ATTN_FACTOR),
        .cosines = team->own,
    };
    r.sines = r.cosines + gg_round_up(r.pairs, GG_LINE_FLOATS);
    r.row   = r.sines + gg_round_up(r.pairs, GG_LINE_FLOATS);
    if (gg_float_param(node, EXT_FACTOR) != 0) {
        r.gain *= 1 - 0.1f * logf(gg_float_param(node, FREQ_SCALE));
        ggml_rope_yarn_corr_dims(params[N_DIMS], params[N_CTX_ORIG], base, gg_float_param(node, BETA_FAST), gg_float_param(node, BETA_SLOW), r.ramp);
    }
    const gg_rotation    rotate = r.mode == GGML_ROPE_TYPE_NORMAL ? team->loops->rotate_pairs : team->loops->rotate_halves;
    const size_t         turned = 2 * r.pairs * node->nb[0], whole = node->ne[0] * node->nb[0];
    const int64_t        heads = node->ne[1], per_token = heads * node->ne[3];
    const struct gg_span share = gg_share(team, node->ne[2] * per_token, 1);
    for (int64_t i = share.begin; i < share.end; i++) {
        const int64_t token = i / per_token, rest = i % per_token;
        if (i == share.begin || rest == 0) {
            prepare_token(&r, token);
        }
        char *       y = gg_row(node, rest % heads, token, rest / heads);
        const char * x = gg_row(node->src[0], rest % heads, token, rest / heads);
        if (node->type == GGML_TYPE_F32) {
            rotate((float *) y, (const float *) x, r.cosines, r.sines, r.pairs);
        } else {
            r.maps[GG_MAP_FROM_F16](r.row, x, NULL, 2 * r.pairs);
            rotate(r.row, r.row, r.cosines, r.sines, r.pairs);
            r.maps[GG_MAP_TO_F16](y, r.row, NULL, 2 * r.pairs);
        }
        if (turned < whole && y != x) {
            memcpy(y + turned, x + turned, whole - turned);
        }
    }
}

// Later versions of ggml can turn a stretch that does not begin the row.
struct gg_plan gg_plan_rope(const struct ggml_tensor * node) {
    const bool has_rows = node->nb[0] == ggml_type_size(node->type) && node->src[0]->nb[0] == node->nb[0];
    if (!has_rows || (node->type != GGML_TYPE_F32 && node->type != GGML_TYPE_F16) || node->op_params[OFFSET] != 0) {
        return (struct gg_plan){ 0 };
    }
    return (struct gg_plan){ .kernel = rope, .own_bytes = 4 * gg_round_up(pairs_of(node), GG_LINE_FLOATS) * sizeof(float) };
}
