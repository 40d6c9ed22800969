// Chains and epilogues. Each link is a stage with the loop that the op has on its own, so fusing changes no bit of a result.
#include "chain.h"

#include "map.h"

struct chain {
    int             n_stages;
    struct gg_stage stages[GG_MAX_LINKS];
    gg_register     registers[GG_MAX_LINKS];
};

bool gg_can_link(enum ggml_op op, int32_t function) {
    return gg_map_of(op, (const int32_t[]){ function, 0 }) != GG_MAP_NONE;
}

// A source with all the elements and no gaps may have any shape, since a chain goes through reshaping.
static struct gg_array array_at(struct chain * c, const struct ggml_tensor * node, const struct gg_link * link, enum gg_place place) {
    if (place >= GG_FIRST_REGISTER) {
        return gg_register_array(&c->registers[place - GG_FIRST_REGISTER], link->ne);
    }
    const struct ggml_tensor * t = place == GG_RESULT ? node : node->src[place];
    return gg_elements(t) == gg_elements(node) && ggml_is_contiguous(t) ? gg_reshaped(t, link->ne) : gg_array_of(t);
}

static void prepare(struct chain * c, const struct gg_team * team, const struct ggml_tensor * node) {
    const struct gg_link * link = gg_links_of(node);
    c->n_stages                 = 0;
    do {
        const bool            binary = link->in[1] != GG_NOWHERE;
        const struct gg_array second = binary ? array_at(c, node, link, link->in[1]) : (struct gg_array){ .data = (char *) link->params };

        struct gg_stage * stage = &c->stages[c->n_stages++];
        stage->walk             = gg_walk_of(link->ne, array_at(c, node, link, link->out), array_at(c, node, link, link->in[0]), second);
        stage->loop             = team->loops->maps[gg_fit_map(gg_map_of(link->op, link->params), &stage->walk, binary)];
    } while (link++->out != GG_RESULT);
}

void gg_run_links(const struct gg_team * team, const struct ggml_tensor * node) {
    const struct gg_span share = gg_share(team, gg_elements(node), GG_ELEMENT_GRAIN);
    if (gg_length(share) > 0) {
        struct chain c;
        prepare(&c, team, node);
        gg_walk_stages(c.stages, c.n_stages, share);
    }
}

void gg_finish(const struct gg_team * team, const struct ggml_tensor * node, int64_t first, int64_t length, int64_t rows, int64_t step) {
    if (!(node->flags & GG_FLAG_EPILOGUE)) {
        return;
    }
    if (length == step) {
        length *= rows;
        rows = 1;
    }
    struct chain c;
    prepare(&c, team, node);
    for (; rows > 0; rows--, first += step) {
        gg_walk_stages(c.stages, c.n_stages, (struct gg_span){ first, first + length });
    }
}
