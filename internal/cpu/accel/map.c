// Elementwise ops in F32: arithmetic with broadcasting, activations, gated units and REPEAT.
#include "map.h"

#include "planners.h"

static enum gg_map unary_map(enum ggml_unary_op op) {
    switch (op) {
    case GGML_UNARY_OP_NEG:        return GG_MAP_NEG;
    case GGML_UNARY_OP_STEP:       return GG_MAP_STEP;
    case GGML_UNARY_OP_RELU:       return GG_MAP_RELU;
    case GGML_UNARY_OP_ELU:        return GG_MAP_ELU;
    case GGML_UNARY_OP_EXP:        return GG_MAP_EXP;
    case GGML_UNARY_OP_TANH:       return GG_MAP_TANH;
    case GGML_UNARY_OP_SIGMOID:    return GG_MAP_SIGMOID;
    case GGML_UNARY_OP_SILU:       return GG_MAP_SILU;
    case GGML_UNARY_OP_GELU:       return GG_MAP_GELU;
    case GGML_UNARY_OP_GELU_ERF:   return GG_MAP_GELU_ERF;
    case GGML_UNARY_OP_GELU_QUICK: return GG_MAP_GELU_QUICK;
    default:                       return GG_MAP_NONE;
    }
}

static enum gg_map gated_map(enum ggml_glu_op op) {
    switch (op) {
    case GGML_GLU_OP_REGLU:       return GG_MAP_REGLU;
    case GGML_GLU_OP_SWIGLU:      return GG_MAP_SWIGLU;
    case GGML_GLU_OP_GEGLU:       return GG_MAP_GEGLU;
    case GGML_GLU_OP_GEGLU_ERF:   return GG_MAP_GEGLU_ERF;
    case GGML_GLU_OP_GEGLU_QUICK: return GG_MAP_GEGLU_QUICK;
    default:                      return GG_MAP_NONE;
    }
}

enum gg_map gg_map_of(enum ggml_op op, const int32_t params[2]) {
    float bias;
    memcpy(&bias, &params[1], sizeof bias);
    switch (op) {
    case GGML_OP_UNARY:      return unary_map(params[0]);
    case GGML_OP_GLU:        return gated_map(params[0]);
    case GGML_OP_SILU_BACK:  return GG_MAP_SILU_BACK;
    case GGML_OP_LEAKY_RELU: return GG_MAP_LEAKY_RELU;
    case GGML_OP_SCALE:      return bias == 0 ? GG_MAP_MUL_SCALAR : GG_MAP_SCALE_BIAS;
    case GGML_OP_ADD:        return GG_MAP_ADD;
    case GGML_OP_SUB:        return GG_MAP_SUB;
    case GGML_OP_MUL:        return GG_MAP_MUL;
    case GGML_OP_DIV:        return GG_MAP_DIV;
    case GGML_OP_CLAMP:      return GG_MAP_CLAMP;
    case GGML_OP_SQR:        return GG_MAP_SQR;
    case GGML_OP_SQRT:       return GG_MAP_SQRT;
    case GGML_OP_CONT:
    case GGML_OP_DUP:
    case GGML_OP_REPEAT:     return GG_MAP_COPY;
    default:                 return GG_MAP_NONE;
    }
}

// The form of a map whose last operand stays the same along a run.
static enum gg_map with_constant_operand(enum gg_map map) {
    switch (map) {
    case GG_MAP_COPY: return GG_MAP_FILL;
    case GG_MAP_ADD:  return GG_MAP_ADD_SCALAR;
    case GG_MAP_SUB:  return GG_MAP_SUB_SCALAR;
    case GG_MAP_MUL:  return GG_MAP_MUL_SCALAR;
    case GG_MAP_DIV:  return GG_MAP_DIV_SCALAR;
    default:          return GG_MAP_NONE;
    }
}

// Repeating a whole block, rather than one element, is left to ggml.
static bool broadcasts_to(const struct ggml_tensor * t, const struct ggml_tensor * node) {
    for (int d = 0; d < GGML_MAX_DIMS; d++) {
        if (t->ne[d] != 1 && t->ne[d] != node->ne[d]) {
            return false;
        }
    }
    return t->type == GGML_TYPE_F32;
}

// Returns the form of map that suits the steps of the walk's runs, or GG_MAP_NONE.
static enum gg_map for_steps(enum gg_map map, const struct gg_walk * walk, bool binary) {
    const int64_t a_step = walk->arrays[GG_WALK_A].step[0], last = binary ? walk->arrays[GG_WALK_B].step[0] : a_step;
    if (walk->arrays[GG_WALK_RESULT].step[0] != sizeof(float) || (binary && a_step != sizeof(float))) {
        return GG_MAP_NONE;
    }
    return last == sizeof(float) ? map : last == 0 ? with_constant_operand(map) : GG_MAP_NONE;
}

enum gg_map gg_fit_map(enum gg_map map, struct gg_walk * walk, bool binary) {
    const enum gg_map along_runs = for_steps(map, walk, binary);
    if (along_runs == GG_MAP_NONE && walk->ne[GGML_MAX_DIMS - 1] == 1) {
        gg_walk_singly(walk);
        return map;
    }
    return along_runs;
}

// Returns the map and the walk that compute the node, or GG_MAP_NONE.
static enum gg_map describe(const struct ggml_tensor * node, struct gg_walk * walk) {
    const enum gg_map map = gg_map_of(node->op, node->op_params);
    if (map == GG_MAP_NONE || node->type != GGML_TYPE_F32) {
        return GG_MAP_NONE;
    }
    const struct ggml_tensor *first = node->src[0], *second = node->src[1];

    struct gg_array a = gg_array_of(first), b = { .data = (char *) node->op_params };
    const bool      halves = node->op == GGML_OP_GLU && second == NULL;
    if (halves) {
        const bool swapped = node->op_params[1];
        b                  = a;
        (swapped ? &a : &b)->data += node->ne[0] * first->nb[0];
    } else if (second != NULL) {
        b = gg_array_of(second);
    }
    if (first->type != GGML_TYPE_F32 || (!halves && !broadcasts_to(first, node)) || (second != NULL && !broadcasts_to(second, node))) {
        return GG_MAP_NONE;
    }
    *walk = gg_walk_of(node->ne, gg_array_of(node), a, b);

    const bool binary = halves || second != NULL;
    return node->ne[0] == 1 ? gg_fit_map(map, walk, binary) : for_steps(map, walk, binary);
}

static void map_elements(const struct gg_team * team, const struct ggml_tensor * node) {
    struct gg_walk    walk;
    const enum gg_map map = describe(node, &walk);
    gg_walk_map(team, &walk, map);
}

// Of these functions, ggml has vector code for SiLU alone. Its shorter series makes it a tenth faster than ours.
static bool ggml_is_faster(enum gg_map map, enum gg_level level) {
    return (map == GG_MAP_SILU || map == GG_MAP_SWIGLU) && (level == GG_AVX512 ? gg_ggml_has_avx512() : gg_ggml_has_avx2());
}

struct gg_plan gg_plan_map(const struct ggml_tensor * node, enum gg_level level) {
    struct gg_walk    walk;
    const enum gg_map map = describe(node, &walk);
    return (struct gg_plan){ .kernel = map == GG_MAP_NONE || ggml_is_faster(map, level) ? NULL : map_elements };
}
