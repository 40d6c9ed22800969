// One face for MPI's two binary interfaces.
#pragma once

#include <stdbool.h>

#include "calls.h"

enum gg_collective {
    GG_SUM_FLOATS,
    GG_SUM_FLOATS_ON_MACHINE,
    GG_MAX_DOUBLES,
    GG_BROADCAST_BYTES, // from rank 0
};

struct gg_place {
    int rank, size, local_rank;
};

// Statuses of our own. MPI's are positive.
enum { GG_ALREADY_STARTED = -1, GG_NO_THREADS = -2 };

struct gg_mpi {
    // Returns the first name that the opened library lacks, or NULL.
    const char * (*bind)(void * library);
    int (*start)(struct gg_place *);
    // One collective is under way at a time. It works in place.
    int (*begin)(enum gg_collective, void * data, int count);
    int (*poll)(int * done);
    int (*finish)(void);
    void (*describe)(int status, char text[ERROR_TEXT_BYTES]);
};

extern const struct gg_mpi gg_mpich, gg_open_mpi;

// MPI libraries take over signals that Go needs, such as the one that becomes a panic, while they load and start.
void gg_save_signals(void);
void gg_restore_signals(void);

// Sets usable[i] for each of the first count processors that this process may run on.
void gg_mark_processors(float * usable, int count);
