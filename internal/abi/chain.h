// Fused nodes, which internal/program emits and only the CPU accelerator runs.
//
// A chain is a list of elementwise links over F32 values that all have the node's
// number of elements, taken in order. Its last link gives the result.
#pragma once

#include <ggml.h>
#include <string.h>

// Bits of ggml_tensor.flags. With the first, the chain is all that the node computes: its op
// is ADD only so that ggml's allocator may store it over an operand that nothing else reads.
// With the second, the chain follows the node's own op, and starts from the result of that.
#define GG_FLAG_CHAIN    (1 << 17)
#define GG_FLAG_EPILOGUE (1 << 18)

enum {
    GG_MAX_LINKS = 24,

    // This word of a step's parameters has the number of its first link, and those of its node from here on the address.
    GG_FIRST_LINK_WORD = 6,
};

// Where a link finds an operand. The numbers from 0 are the node's sources.
enum gg_place {
    GG_NOWHERE    = -1,
    GG_OWN_RESULT = GGML_MAX_SRC, // what the op before an epilogue has left there
    GG_FIRST_LINK,                // the value of the chain's first link, and from here on of each next
};

// Laid out as capi.Link is in Go.
struct gg_link {
    int64_t ne[GGML_MAX_DIMS]; // the shape to which a source with fewer elements is repeated
    int32_t op, params[2];     // as in the node that the link stands for
    int8_t  in[2];             // each an enum gg_place
    bool    is_last;
};

static inline bool gg_has_links(const struct ggml_tensor * node) {
    return (node->flags & (GG_FLAG_CHAIN | GG_FLAG_EPILOGUE)) != 0;
}

static inline const struct gg_link * gg_links_of(const struct ggml_tensor * node) {
    const struct gg_link * links;
    memcpy(&links, &node->op_params[GG_FIRST_LINK_WORD], sizeof(links));
    return links;
}
