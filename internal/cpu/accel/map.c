// Elementwise ops: arithmetic with broadcasting, activations, gated units, REPEAT and FILL.
// A node in F32 whose runs suit a loop goes straight through that, and any other is a formula.
#include "map.h"

#include "planners.h"

static enum gg_map unary_map(enum ggml_unary_op op) {
    switch (op) {
    case GGML_UNARY_OP_NEG:         return GG_MAP_NEG;
    case GGML_UNARY_OP_ABS:         return GG_MAP_ABS;
    case GGML_UNARY_OP_SGN:         return GG_MAP_SGN;
    case GGML_UNARY_OP_STEP:        return GG_MAP_STEP;
    case GGML_UNARY_OP_FLOOR:       return GG_MAP_FLOOR;
    case GGML_UNARY_OP_CEIL:        return GG_MAP_CEIL;
    case GGML_UNARY_OP_ROUND:       return GG_MAP_ROUND;
    case GGML_UNARY_OP_EXP:         return GG_MAP_EXP;
    case GGML_UNARY_OP_RELU:        return GG_MAP_RELU;
    case GGML_UNARY_OP_ELU:         return GG_MAP_ELU;
    case GGML_UNARY_OP_TANH:        return GG_MAP_TANH;
    case GGML_UNARY_OP_SIGMOID:     return GG_MAP_SIGMOID;
    case GGML_UNARY_OP_SOFTPLUS:    return GG_MAP_SOFTPLUS;
    case GGML_UNARY_OP_HARDSIGMOID: return GG_MAP_HARDSIGMOID;
    case GGML_UNARY_OP_HARDSWISH:   return GG_MAP_HARDSWISH;
    case GGML_UNARY_OP_SILU:        return GG_MAP_SILU;
    case GGML_UNARY_OP_GELU:        return GG_MAP_GELU;
    case GGML_UNARY_OP_GELU_ERF:    return GG_MAP_GELU_ERF;
    case GGML_UNARY_OP_GELU_QUICK:  return GG_MAP_GELU_QUICK;
    default:                        return GG_MAP_NONE;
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
    case GGML_OP_ADD1:       return GG_MAP_ADD;
    case GGML_OP_SUB:        return GG_MAP_SUB;
    case GGML_OP_MUL:        return GG_MAP_MUL;
    case GGML_OP_DIV:        return GG_MAP_DIV;
    case GGML_OP_CLAMP:      return GG_MAP_CLAMP;
    case GGML_OP_SQR:        return GG_MAP_SQR;
    case GGML_OP_SQRT:       return GG_MAP_SQRT;
    case GGML_OP_LOG:        return GG_MAP_LOG;
    case GGML_OP_SIN:        return GG_MAP_SIN;
    case GGML_OP_COS:        return GG_MAP_COS;
    case GGML_OP_CONT:
    case GGML_OP_DUP:
    case GGML_OP_REPEAT:     return GG_MAP_COPY;
    default:                 return GG_MAP_NONE;
    }
}

// A node's operands. Those of a gated unit may be the halves of one tensor.
struct operands {
    const struct ggml_tensor *a, *b; // b may be NULL
    struct ggml_tensor        halves[2];
};

static inline void find_operands(struct operands * o, const struct ggml_tensor * node) {
    o->a = node->src[0];
    o->b = node->src[1];
    if (node->op == GGML_OP_GLU && o->b == NULL) {
        for (int half = 0; half < 2; half++) {
            o->halves[half]       = *o->a;
            o->halves[half].ne[0] = node->ne[0];
            o->halves[half].data  = (char *) o->a->data + half * node->ne[0] * o->a->nb[0];
        }
        const bool swapped = node->op_params[1];
        o->a               = &o->halves[swapped];
        o->b               = &o->halves[!swapped];
    }
}

// Formulas repeat single elements, and not whole blocks.
static inline bool broadcasts_to(const struct ggml_tensor * t, const struct ggml_tensor * node) {
    bool fits = gg_is_float(t->type);
    for (int d = 0; d < GGML_MAX_DIMS; d++) {
        fits &= t->ne[d] == 1 || t->ne[d] == node->ne[d];
    }
    return fits;
}

static bool is_oai(const struct ggml_tensor * node) { return node->op == GGML_OP_GLU && node->op_params[0] == GGML_GLU_OP_SWIGLU_OAI; }

// Returns the form of map that suits the steps of the walk's runs, or GG_MAP_NONE.
static enum gg_map for_steps(enum gg_map map, const struct gg_walk * walk, bool binary) {
    const int64_t a_step = walk->arrays[GG_WALK_A].step[0], last = binary ? walk->arrays[GG_WALK_B].step[0] : a_step;
    if (walk->arrays[GG_WALK_RESULT].step[0] != sizeof(float) || (binary && a_step != sizeof(float))) {
        return GG_MAP_NONE;
    }
    return last == sizeof(float) ? map : last == 0 ? gg_with_constant_operand(map) : GG_MAP_NONE;
}

static void map_elements(const struct gg_team * team, const struct ggml_tensor * node) {
    const enum gg_map map = gg_map_of(node->op, node->op_params);
    struct operands   o;
    find_operands(&o, node);
    if (node->type == GGML_TYPE_F32 && o.a->type == GGML_TYPE_F32 && (o.b == NULL || o.b->type == GGML_TYPE_F32)) {
        struct gg_walk walk;
        gg_walk_init(&walk, node->ne, gg_array_of(node), gg_array_of(o.a), o.b ? gg_array_of(o.b) : (struct gg_array){ (char *) node->op_params });
        const enum gg_map along_runs = for_steps(map, &walk, o.b != NULL);
        if (along_runs != GG_MAP_NONE) {
            gg_walk_map(team, &walk, along_runs);
            return;
        }
    }
    struct gg_formula f;
    float             scalar;
    f.n_terms  = 1;
    f.terms[0] = (struct gg_term){ map, o.b ? 2 : 1, { { o.a }, { o.b } }, (const float *) node->op_params, node->ne };
    if (o.b != NULL && gg_elements(o.b) == 1 && gg_with_constant_operand(map) != GG_MAP_NONE) {
        team->loops->maps[gg_conversion(o.b->type, GGML_TYPE_F32)](&scalar, o.b->data, NULL, 1);
        f.terms[0] = (struct gg_term){ gg_with_constant_operand(map), 1, { { o.a } }, &scalar, node->ne };
    }
    gg_evaluate_share(team, &f, node);
}

// Most nodes are of this kind, and a small one takes less time than making a walk.
static void map_packed(const struct gg_team * team, const struct ggml_tensor * node) {
    const struct gg_span share = gg_share(team, gg_elements(node), GG_ELEMENT_GRAIN);
    const float *        b     = node->src[1] ? (const float *) node->src[1]->data + share.begin : (const float *) node->op_params;
    team->loops->maps[gg_map_of(node->op, node->op_params)]((float *) node->data + share.begin, (const float *) node->src[0]->data + share.begin,
                                                            b, gg_length(share));
}

static void swiglu_oai(const struct gg_team * team, const struct ggml_tensor * node) {
    const float *   alpha = (const float *) &node->op_params[2], *limit = alpha + 1;
    struct operands o;
    find_operands(&o, node);

    struct gg_formula f;
    f.n_terms  = 3;
    f.terms[0] = (struct gg_term){ GG_MAP_OAI_LINEAR, 1, { { o.b } }, limit, node->ne };
    f.terms[1] = (struct gg_term){ GG_MAP_OAI_GATE, 1, { { o.a } }, alpha, node->ne };
    f.terms[2] = (struct gg_term){ GG_MAP_MUL, 2, { { .term = 1 }, { .term = 0 } } };
    gg_evaluate_share(team, &f, node);
}

static void fill(const struct gg_team * team, const struct ggml_tensor * node) {
    const struct gg_span share = gg_share(team, gg_elements(node), GG_ELEMENT_GRAIN);
    team->loops->maps[GG_MAP_FILL]((float *) node->data + share.begin, node->op_params, NULL, gg_length(share));
}

static inline bool is_packed_like(const struct ggml_tensor * t, const struct ggml_tensor * node) {
    return gg_is_packed(t, GGML_TYPE_F32, sizeof(float)) && gg_elements(t) == gg_elements(node);
}

static gg_kernel kernel_of(const struct ggml_tensor * node) {
    if (node->op == GGML_OP_FILL) {
        return is_packed_like(node, node) ? fill : NULL;
    }
    if (gg_map_of(node->op, node->op_params) == GG_MAP_NONE && !is_oai(node)) {
        return NULL;
    }
    struct operands o;
    find_operands(&o, node);
    if (!gg_is_float(node->type) || !broadcasts_to(o.a, node) || (o.b != NULL && !broadcasts_to(o.b, node))) {
        return NULL;
    }
    if (is_oai(node)) {
        return swiglu_oai;
    }
    const struct ggml_tensor *a = node->src[0], *b = node->src[1];
    return is_packed_like(node, node) && is_packed_like(a, node) && (b == NULL || is_packed_like(b, node)) ? map_packed : map_elements;
}

// Of these functions, ggml has vector code for SiLU in F32 alone. Its shorter series makes it a tenth faster than ours.
// It looks two forms of GELU up in a table of every F16 value, which no arithmetic beats.
static bool ggml_is_faster(const struct ggml_tensor * node, enum gg_level level) {
    const enum gg_map map = gg_map_of(node->op, node->op_params);
    if (node->type == GGML_TYPE_F16) {
        return map == GG_MAP_GELU || map == GG_MAP_GELU_QUICK;
    }
    return (map == GG_MAP_SILU || map == GG_MAP_SWIGLU) && node->type == GGML_TYPE_F32 &&
           (level == GG_AVX512 ? gg_ggml_has_avx512() : gg_ggml_has_avx2());
}

struct gg_plan gg_plan_map(const struct ggml_tensor * node, enum gg_level level) {
    return (struct gg_plan){ .kernel = ggml_is_faster(node, level) ? NULL : kernel_of(node) };
}
