#define _XOPEN_SOURCE 700

#include "guard.h"

#include <errno.h>
#include <ggml.h>
#include <setjmp.h>
#include <stdio.h>

struct landing {
    jmp_buf           point;
    struct gg_abort * out;
};

static _Thread_local struct landing * current;
static ggml_abort_callback_t          previous;

static void on_abort(const char * message) {
    if (current != NULL) {
        current->out->out_of_memory = errno == ENOMEM;
        snprintf(current->out->message, sizeof(current->out->message), "%s", message);
        _longjmp(current->point, 1);
    }
    if (previous != NULL) {
        previous(message);
    } else {
        fprintf(stderr, "%s\n", message);
    }
}

void gg_guard_install(void) {
    previous = ggml_set_abort_callback(on_abort);
}

bool gg_guarded(void (*fn)(void *), void * arg, struct gg_abort * out) {
    struct landing * const outer = current;
    struct landing         here;
    here.out = out;
    if (_setjmp(here.point) != 0) {
        current = outer;
        return false;
    }
    current = &here;
    errno   = 0;
    fn(arg);
    current = outer;
    return true;
}
