// The state behind gg_barrier and gg_claim.
#pragma once

#include <stdatomic.h>

#include "kernel.h"

// The jobs are cut into a queue for each thread. A larger team shares them.
enum { GG_QUEUES = 8 };

// Starts as zeros. Each node of a run has its own.
struct gg_rendezvous {
    _Atomic int64_t taken[GG_QUEUES];
    atomic_int      arrived, round;
};
