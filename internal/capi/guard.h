// The second net under the checks made in Go: a failed ggml assertion on the
// calling thread comes back as a message instead of ending the process.
#pragma once

#include <stdbool.h>

struct gg_abort {
    char message[247];
    bool out_of_memory; // an allocation had failed
};

// Installs the abort callback. Aborts outside gg_guarded still end the process.
void gg_guard_install(void);

// Calls fn(arg). If ggml aborts on this thread meanwhile, fills out and returns false.
bool gg_guarded(void (*fn)(void *), void * arg, struct gg_abort * out);
