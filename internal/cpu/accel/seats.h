// Keeps the threads of a team on different processors.
//
// A thread that wakes while every processor is busy, as in a garbage collection, is often put beside the one
// that woke it. Linux then leaves the two to take turns for tens of milliseconds, although others are idle again.
#pragma once

#include <stdatomic.h>
#include <stdint.h>

// The threads of a larger team stay where the system puts them.
enum { GG_SEATS = 64 };

struct gg_seats {
    atomic_int processor[GG_SEATS]; // on which each thread was last seen in this run, or -1
    int64_t    next_move[GG_SEATS]; // the earliest time of it, in nanoseconds
};

// Begins a run, on the thread that will lead the team.
void gg_clear_seats(struct gg_seats * seats, int threads);

// Notes where the calling thread is. If an earlier one is there too, it moves to a processor that it
// may use and that none of the team has. It stays free to be moved again, and the leader is never touched.
void gg_take_seat(struct gg_seats * seats, int ith, int threads);
