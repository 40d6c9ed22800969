#include "team.h"

#include <sched.h>

// A few microseconds. A longer wait suggests that the missing thread needs this processor.
enum { SPINS_BEFORE_YIELDING = 256 };

static inline void relax(void) {
#if defined(__x86_64__)
    __builtin_ia32_pause();
#elif defined(__aarch64__)
    __asm__ volatile("yield");
#endif
}

static void refill_queues(struct gg_rendezvous * r) {
    for (int i = 0; i < GG_QUEUES; i++) {
        atomic_store_explicit(&r->taken[i], 0, memory_order_relaxed);
    }
}

void gg_barrier(const struct gg_team * team) {
    struct gg_rendezvous * r = team->rendezvous;

    if (team->nth == 1) {
        refill_queues(r);
        return;
    }
    const int round = atomic_load(&r->round);
    if (atomic_fetch_add(&r->arrived, 1) == team->nth - 1) {
        atomic_store_explicit(&r->arrived, 0, memory_order_relaxed);
        refill_queues(r);
        atomic_store_explicit(&r->round, round + 1, memory_order_release);
        return;
    }
    for (int spins = 0; atomic_load(&r->round) == round;) {
        if (spins < SPINS_BEFORE_YIELDING) {
            spins++;
            relax();
        } else {
            sched_yield();
        }
    }
}

bool gg_claim(const struct gg_team * team, int64_t count, int64_t * job) {
    _Atomic int64_t * const taken = team->rendezvous->taken;
    if (team->nth == 1) { // a small node cannot afford the locked instruction
        *job = atomic_load_explicit(taken, memory_order_relaxed);
        atomic_store_explicit(taken, *job + 1, memory_order_relaxed);
        return *job < count;
    }
    const int queues = gg_min(team->nth, GG_QUEUES), mine = team->ith * queues / team->nth;
    for (int i = 0; i < queues; i++) {
        const int            queue = (mine + i) % queues;
        const struct gg_span jobs  = gg_part(count, 1, queue, queues);
        if (atomic_load_explicit(&taken[queue], memory_order_relaxed) >= gg_length(jobs)) {
            continue;
        }
        if ((*job = jobs.begin + atomic_fetch_add_explicit(&taken[queue], 1, memory_order_relaxed)) < jobs.end) {
            return true;
        }
    }
    return false;
}
