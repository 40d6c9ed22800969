// Chains and epilogues, as formulas. Those have the functions that the ops have on their own, so fusing changes no bit of a result.
#include "chain.h"

#include "map.h"

bool gg_can_link(enum ggml_op op, int32_t function) {
    return gg_map_of(op, (const int32_t[]){ function, 0 }) != GG_MAP_NONE;
}

static struct gg_input input_at(const struct ggml_tensor * node, enum gg_place place) {
    if (place >= GG_FIRST_LINK) {
        return (struct gg_input){ .term = place - GG_FIRST_LINK };
    }
    return (struct gg_input){ .tensor = place == GG_OWN_RESULT ? node : node->src[place] };
}

static void read_links(struct gg_formula * f, const struct ggml_tensor * node) {
    const struct gg_link * link = gg_links_of(node);
    f->n_terms                  = 0;
    do {
        struct gg_term * t = &f->terms[f->n_terms++];
        *t = (struct gg_term){ .map = gg_map_of(link->op, link->params), .constants = (const float *) link->params, .ne = link->ne };
        for (; t->n_inputs < 2 && link->in[t->n_inputs] != GG_NOWHERE; t->n_inputs++) {
            t->inputs[t->n_inputs] = input_at(node, link->in[t->n_inputs]);
        }
    } while (!link++->is_last);
}

void gg_run_links(const struct gg_team * team, const struct ggml_tensor * node) {
    struct gg_formula f;
    read_links(&f, node);
    gg_evaluate_share(team, &f, node);
}

void gg_finish(const struct gg_team * team, const struct ggml_tensor * node, int64_t first, int64_t length, int64_t rows, int64_t step) {
    if (node->flags & GG_FLAG_EPILOGUE) {
        struct gg_formula f;
        read_links(&f, node);
        gg_evaluate(team, &f, node, length == step ? (struct gg_runs){ first, length * rows, 1, 0 } : (struct gg_runs){ first, length, rows, step });
    }
}
