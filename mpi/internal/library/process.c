// The process's signals and processors.
#define _GNU_SOURCE

#include <sched.h>
#include <signal.h>
#include <stddef.h>
#include <unistd.h>

#include "library.h"

static const int kept[] = { SIGSEGV, SIGBUS, SIGFPE, SIGILL, SIGABRT, SIGHUP, SIGINT, SIGTERM, SIGPIPE };

#define KEPT (sizeof kept / sizeof *kept)

static struct sigaction saved[KEPT];

void gg_save_signals(void) {
    for (size_t i = 0; i < KEPT; i++) {
        sigaction(kept[i], NULL, &saved[i]);
    }
}

void gg_restore_signals(void) {
    for (size_t i = 0; i < KEPT; i++) {
        sigaction(kept[i], &saved[i], NULL);
    }
}

void gg_mark_processors(float * usable, int count) {
#ifdef __linux__
    cpu_set_t allowed;
    if (sched_getaffinity(0, sizeof allowed, &allowed) == 0) {
        for (int i = 0; i < count; i++) {
            usable[i] = CPU_ISSET(i, &allowed) != 0;
        }
        return;
    }
#endif
    const long online = sysconf(_SC_NPROCESSORS_ONLN);
    for (int i = 0; i < count; i++) {
        usable[i] = i < online;
    }
}
