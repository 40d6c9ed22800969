// The nodes that run a recurrent layer over a whole sequence, and find its gradient. They are nodes of
// custom_op.h, but only the CPU accelerator has their kernels.
//
// A slab is a (units,batch) matrix, and a plane is one for each step with another before and after them.
//
// GG_CUSTOM_RECURRENT
//   src: x (inputs,batch,steps), w (gates*units,inputs), u (gates*units,units), bias, and optionally the first
//   hidden state and cell (units,batch,2). bias has a block for each gate; GG_GRU_LINEAR adds one for the feedback
//   of the candidate. Result (units,batch,slabs): the last hidden state, the last cell, and the plane of hidden
//   states. With GG_RECURRENT_MORE the tape follows: the other planes, which the gradient needs.
//
// GG_CUSTOM_RECURRENT_BACK
//   src: x, w, u, that result with its tape, and the gradient of its first two slabs, or of those and the first plane.
//   Result, one after another: the gradients of w, u, bias, the first states and, with GG_RECURRENT_MORE, of x.
#pragma once

#include "custom_op.h"

// The values match ops.Cell.
enum gg_cell {
    GG_LSTM,       // gates: input, forget, candidate, output
    GG_GRU,        // gates: update, reset, candidate; the reset scales the state before its product with u
    GG_GRU_LINEAR, // as GG_GRU, but the reset scales that product
};

// The functions whose slope follows from their value. The values match ops.cellActivations.
enum gg_activation { GG_IDENTITY, GG_SIGMOID, GG_TANH, GG_RELU, GG_HARDSIGMOID };

// The arguments of both nodes.
enum {
    GG_RECURRENT_CELL,
    GG_RECURRENT_ORDER,       // digits: the block of w, u and bias that each gate has; a GRU's candidate has the last
    GG_RECURRENT_ACTIVATIONS, // digits: of the gates, of the candidate, and of an LSTM's cell on its way out
    GG_RECURRENT_REVERSE,
    GG_RECURRENT_MORE,
    GG_RECURRENT_ARGS,
};

enum { GG_LAST_SLABS = 2, GG_MAX_GATES = 4 };

// The planes. The second has an LSTM's cell, or what a GRU's reset gate scales or has scaled.
enum { GG_PLANE_HIDDEN, GG_PLANE_CELL, GG_PLANE_GATES };

// Returns a hexadecimal digit of an argument, from the lowest.
static inline int gg_digit(int32_t argument, int i) { return argument >> 4 * i & 15; }

static inline int gg_gate_count(enum gg_cell cell) { return cell == GG_LSTM ? 4 : 3; }
static inline int gg_bias_blocks(enum gg_cell cell) { return cell == GG_GRU ? 3 : 4; }

static inline int64_t gg_recurrent_slabs(enum gg_cell cell, int64_t steps, bool tape) {
    return GG_LAST_SLABS + (tape ? GG_PLANE_GATES + gg_gate_count(cell) : 1) * (steps + 2);
}
