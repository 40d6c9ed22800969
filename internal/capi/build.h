// Runs one of ggml's graph builders on metadata alone.
#pragma once

#include "desc.h"
#include "guard.h"

enum { GG_MAX_OPERANDS = 5, GG_NO_OPERAND = -1, GG_SELF = -2 };

struct gg_build {
    // The call: an ops.Fn, its operands and its scalar arguments.
    int32_t        fn;
    uint32_t       present; // bit k is set if operand k is given
    struct gg_desc operands[GG_MAX_OPERANDS];
    int64_t        ints[10];
    float          floats[6];
    void *         custom_func;

    // The node, with its sources and the tensor it views as operand numbers.
    struct gg_desc node;
    int8_t         src[GG_MAX_OPERANDS];
    int8_t         view_of;

    struct gg_abort failure;
};

// Fills in the node, or the failure if ggml refuses.
bool gg_build(struct gg_build * b);

// The library exports this, but no installed header declares it.
bool ggml_op_can_inplace(enum ggml_op op);
