// Each addition in single precision may lose 2^-24 of the sum so far, and all
// may err the same way. So no kernel adds many terms one after another: it adds
// a few hundred, carries their sum over into double precision, and starts again.
#pragma once

#include "kernel.h"

enum { GG_SHORT_SUM = 512 }; // terms

// A block of sums, to which a kernel adds terms in single precision.
struct gg_sums {
    float *  y;
    int64_t  n, rows, step; // rows of n sums, step floats apart
    double * carried;       // room for n * rows, untouched while the sums are short
    int64_t  terms;         // in each element of y
    bool     is_long;       // carried holds a part of the sums
};

// Moves y into carried, and clears it.
void gg_carry(struct gg_sums * s);

// Notes that each sum has gained so many terms, at most GG_SHORT_SUM.
static inline void gg_count_terms(struct gg_sums * s, int64_t terms) {
    if ((s->terms += terms) > GG_SHORT_SUM) {
        gg_carry(s);
    }
}

// Leaves the whole sums in y.
void gg_settle(struct gg_sums * s);

// Returns the room that a planner must give to the carried part of so many sums of so many terms.
static inline size_t gg_carried_bytes(int64_t sums, int64_t terms) { return terms > GG_SHORT_SUM ? sums * sizeof(double) : 0; }
