// What a compiled module and the stand-in know of each other.
#pragma once

#include <stddef.h>
#include <stdint.h>

struct Dim {
    unsigned x, y, z;
};

// A module has one of these for each kernel, named standin_kernel_<name>.
struct KernelEntry {
    void (*run)();
    size_t parameter_bytes;
    char * shared_from, *shared_to;
};

constexpr size_t   MOST_PARAMETER_BYTES = 4096;
constexpr unsigned WARP                 = 32;

// As the argument of standin_exchange, asks for a bit from every lane.
constexpr unsigned BALLOT = WARP;

#pragma GCC visibility push(default)
extern "C" {

// These never change under a running thread. A module declares them const, so that its reads of them go unchecked.
#ifdef STANDIN_MODULE
#    define LAUNCH_STATE extern const
#else
#    define LAUNCH_STATE extern
#endif
LAUNCH_STATE Dim threadIdx, blockIdx, blockDim, gridDim;
alignas(16) LAUNCH_STATE char standin_parameter[MOST_PARAMETER_BYTES];

void __syncthreads();

// Offers a value to the warp, and returns that of the lane whose number differs in the given bits.
unsigned standin_exchange(unsigned lanes, unsigned value, unsigned differing_bits);

// These check a load or a store before it is made. Most are of one word.
void standin_load(uintptr_t at, size_t bytes);
void standin_store(uintptr_t at, size_t bytes);
void standin_load_word(uintptr_t at);
void standin_store_word(uintptr_t at);

// The same for an atomic or volatile access, which threads may make at once.
void standin_share_word(uintptr_t at);
}
#pragma GCC visibility pop
