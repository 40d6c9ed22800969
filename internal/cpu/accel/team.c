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

void gg_barrier(const struct gg_team * team) {
    struct gg_rendezvous * r = team->rendezvous;

    if (team->nth == 1) {
        atomic_store_explicit(&r->next_job, 0, memory_order_relaxed);
        return;
    }
    const int round = atomic_load(&r->round);
    if (atomic_fetch_add(&r->arrived, 1) == team->nth - 1) {
        atomic_store_explicit(&r->arrived, 0, memory_order_relaxed);
        atomic_store_explicit(&r->next_job, 0, memory_order_relaxed);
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

int64_t gg_claim(const struct gg_team * team) {
    return atomic_fetch_add_explicit(&team->rendezvous->next_job, 1, memory_order_relaxed);
}
