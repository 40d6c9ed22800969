// The ops that put their operands in places of a larger result: CONCAT, PAD, DIAG, SET, ACC, and REPEAT of whole blocks.
#include "copy.h"
#include "planners.h"

// Copies this thread's share of an operand to a place in the result.
static void place(const struct gg_team * team, const struct ggml_tensor * operand, struct gg_array to) {
    struct gg_copy c;
    gg_copy_init(&c, operand->ne, to, operand->type, gg_array_of(operand), operand->type);
    gg_copy_share(team, &c);
}

// Sets the contiguous result to the bytes at from, or to zeros, and waits for the team.
static void begin_with(const struct gg_team * team, const struct ggml_tensor * node, const char * from) {
    const struct gg_span share = gg_share(team, ggml_nbytes(node), GG_ELEMENT_GRAIN * sizeof(float));
    if (from == NULL) {
        memset((char *) node->data + share.begin, 0, gg_length(share));
    } else if (from != node->data) {
        memcpy((char *) node->data + share.begin, from + share.begin, gg_length(share));
    }
    gg_barrier(team);
}

static void concat(const struct gg_team * team, const struct ggml_tensor * node) {
    const int       dim = node->op_params[0];
    struct gg_array to  = gg_array_of(node);
    place(team, node->src[0], to);
    to.data += node->src[0]->ne[dim] * node->nb[dim];
    place(team, node->src[1], to);
}

// The parameters are the zeros before and after along each dimension, and then whether the operand wraps around instead.
enum { PAD_WRAPS = 2 * GGML_MAX_DIMS };

static void pad(const struct gg_team * team, const struct ggml_tensor * node) {
    struct gg_array to = gg_array_of(node);
    for (int d = 0; d < GGML_MAX_DIMS; d++) {
        to.data += node->op_params[2 * d] * node->nb[d];
    }
    begin_with(team, node, NULL);
    place(team, node->src[0], to);
}

static void diag(const struct gg_team * team, const struct ggml_tensor * node) {
    struct gg_array to = gg_array_of(node);
    to.step[0] += to.step[1];
    begin_with(team, node, NULL);
    place(team, node->src[0], to);
}

// The parameters of SET and ACC are three strides and an offset.
static struct gg_array region_of(const struct ggml_tensor * node) {
    const int32_t * p = node->op_params;
    return (struct gg_array){ (char *) node->data + p[3], { node->nb[0], p[0], p[1], p[2] } };
}

static void set(const struct gg_team * team, const struct ggml_tensor * node) {
    begin_with(team, node, node->src[0]->data);
    place(team, node->src[1], region_of(node));
}

static void accumulate(const struct gg_team * team, const struct ggml_tensor * node) {
    struct gg_walk walk;
    gg_walk_init(&walk, node->src[1]->ne, region_of(node), region_of(node), gg_array_of(node->src[1]));
    begin_with(team, node, node->src[0]->data);
    gg_walk_map(team, &walk, GG_MAP_ADD);
}

// Each row begins with one of the operand, and then doubles until it is full.
static void repeat(const struct gg_team * team, const struct ggml_tensor * node) {
    const struct ggml_tensor * from  = node->src[0];
    const struct gg_span       share = gg_share(team, ggml_nrows(node), 1);
    const int64_t              first = from->ne[0] * from->nb[0], whole = node->nb[1];

    for (int64_t row = share.begin; row < share.end;) {
        const int64_t matrix = row / node->ne[1], end = gg_min(share.end, (matrix + 1) * node->ne[1]);
        const int64_t i2 = matrix % from->ne[2], i3 = matrix / node->ne[2] % from->ne[3];
        for (int64_t i1 = row % from->ne[1]; row < end; row++, i1 = i1 + 1 < from->ne[1] ? i1 + 1 : 0) {
            char * y = (char *) node->data + row * whole;
            memcpy(y, gg_row(from, i1, i2, i3), first);
            for (int64_t done = first; done < whole; done *= 2) {
                memcpy(y + done, y, gg_min(done, whole - done));
            }
        }
    }
}

static gg_kernel kernel_of(const struct ggml_tensor * node) {
    const struct ggml_tensor *a = node->src[0], *b = node->src[1];
    switch (node->op) {
    case GGML_OP_CONCAT: return concat;
    case GGML_OP_PAD:    return node->op_params[PAD_WRAPS] ? NULL : pad;
    case GGML_OP_DIAG:   return diag;
    case GGML_OP_SET:    return ggml_is_contiguous(a) ? set : NULL;
    case GGML_OP_ACC:    return gg_is_packed_f32(a) && b->ne[0] > 1 && b->nb[0] == sizeof(float) ? accumulate : NULL;
    default:             return a->nb[0] == node->nb[0] ? repeat : NULL;
    }
}

struct gg_plan gg_plan_assembly(const struct ggml_tensor * node) {
    const struct ggml_tensor * last = node->src[1] != NULL ? node->src[1] : node->src[0];

    const bool fits = gg_copy_map(node->type) != GG_MAP_NONE && node->src[0]->type == node->type && last->type == node->type;
    return (struct gg_plan){ .kernel = fits && ggml_is_contiguous(node) ? kernel_of(node) : NULL };
}
