// The state behind gg_barrier and gg_claim.
#pragma once

#include <stdatomic.h>

#include "kernel.h"

// Starts as zeros. Each node of a run has its own.
struct gg_rendezvous {
    _Atomic int64_t next_job;
    atomic_int      arrived, round;
};
