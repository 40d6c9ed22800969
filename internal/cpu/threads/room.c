#include "room.h"

#include <errno.h>
#include <pthread.h>
#include <sched.h>
#include <stdatomic.h>
#include <stdlib.h>

struct gate {
    pthread_mutex_t closed;
    atomic_int      arrived;
};

// Allocates as a worker would, since malloc reserves a large arena for each new thread.
static void * pass(void * shared) {
    void * volatile memory = malloc(1);
    free(memory);
    struct gate * gate = shared;
    atomic_fetch_add(&gate->arrived, 1);
    pthread_mutex_lock(&gate->closed);
    pthread_mutex_unlock(&gate->closed);
    return NULL;
}

int gg_try_threads(int n) {
    pthread_t * threads = malloc(n * sizeof *threads);
    if (threads == NULL) {
        return ENOMEM;
    }
    struct gate gate    = { PTHREAD_MUTEX_INITIALIZER };
    int         started = 0, error = 0;

    pthread_mutex_lock(&gate.closed);
    while (started < n && (error = pthread_create(&threads[started], NULL, pass, &gate)) == 0) {
        for (started++; atomic_load(&gate.arrived) < started;) {
            sched_yield();
        }
    }
    pthread_mutex_unlock(&gate.closed);
    while (started > 0) {
        pthread_join(threads[--started], NULL);
    }
    free(threads);
    return error;
}
