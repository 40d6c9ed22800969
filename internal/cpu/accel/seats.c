#define _GNU_SOURCE
#include "seats.h"

#if defined(__linux__)

#include <sched.h>
#include <stdbool.h>
#include <time.h>

enum { MOVE_PAUSE = 1000 * 1000 }; // nanoseconds; on a crowded machine no move helps

static int processor_of(struct gg_seats * seats, int i) { return atomic_load_explicit(&seats->processor[i], memory_order_relaxed); }

static void note(struct gg_seats * seats, int i, int processor) {
    if (processor_of(seats, i) != processor) { // otherwise all threads keep the line in their caches
        atomic_store_explicit(&seats->processor[i], processor, memory_order_relaxed);
    }
}

void gg_clear_seats(struct gg_seats * seats, int threads) {
    for (int i = 0; threads > 1 && threads <= GG_SEATS && i < threads; i++) {
        note(seats, i, i == 0 ? sched_getcpu() : -1);
    }
}

static bool may_move(struct gg_seats * seats, int ith) {
    struct timespec clock;
    clock_gettime(CLOCK_MONOTONIC, &clock);
    const int64_t now = clock.tv_sec * INT64_C(1000000000) + clock.tv_nsec;
    if (now < seats->next_move[ith]) {
        return false;
    }
    seats->next_move[ith] = now + MOVE_PAUSE;
    return true;
}

// Narrowing a thread's affinity moves it before the call returns.
static void move_away(struct gg_seats * seats, int threads) {
    cpu_set_t allowed;
    if (sched_getaffinity(0, sizeof allowed, &allowed) != 0 || CPU_COUNT(&allowed) < threads) {
        return;
    }
    cpu_set_t vacant = allowed;
    for (int i = 0; i < threads; i++) {
        const int taken = processor_of(seats, i);
        if (taken >= 0 && taken < CPU_SETSIZE) {
            CPU_CLR(taken, &vacant);
        }
    }
    if (sched_setaffinity(0, sizeof vacant, &vacant) == 0) {
        sched_setaffinity(0, sizeof allowed, &allowed);
    }
}

void gg_take_seat(struct gg_seats * seats, int ith, int threads) {
    if (threads == 1 || threads > GG_SEATS) {
        return;
    }
    const int here = sched_getcpu();
    note(seats, ith, here);

    bool is_taken = false;
    for (int i = 0; i < ith; i++) {
        is_taken |= processor_of(seats, i) == here;
    }
    if (is_taken && here >= 0 && may_move(seats, ith)) {
        move_away(seats, threads);
        note(seats, ith, sched_getcpu());
    }
}

#else

void gg_clear_seats(struct gg_seats * seats, int threads) {}
void gg_take_seat(struct gg_seats * seats, int ith, int threads) {}

#endif
