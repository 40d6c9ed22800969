// A module is compiled with -fsanitize=thread only to get these calls before its loads and stores.
// It is linked with this file in place of that sanitizer's library.
#include "kernel.h"

#define HOOKS(bytes)                                                   \
    void __tsan_read##bytes(uintptr_t at) { standin_load(at, bytes); } \
    void __tsan_write##bytes(uintptr_t at) { standin_store(at, bytes); }

extern "C" {

HOOKS(1)
HOOKS(2)
HOOKS(8)
HOOKS(16)

void __tsan_read4(uintptr_t at) { standin_load_word(at); }

void __tsan_write4(uintptr_t at) { standin_store_word(at); }

void __tsan_read_range(uintptr_t at, size_t bytes) { standin_load(at, bytes); }

void __tsan_write_range(uintptr_t at, size_t bytes) { standin_store(at, bytes); }

void __tsan_volatile_write4(uintptr_t at) { standin_share_word(at); }

void __tsan_init() {}
}
