// Device and pinned memory, which share one arena of the process's address space.
#pragma once

#include "standin.h"

constexpr size_t ARENA_BYTES = size_t(16) << 30;
constexpr size_t PAGE_BYTES  = 4096;

// Every allocation starts a page, and an unused page follows it.
struct Page {
    uint16_t used;    // bytes, from its start
    uint8_t  devices; // a bit for each device that can address it
};

extern const address arena;
extern Page * const  pages;

// Returns zeroed address space that takes memory only where it is touched.
void * reserve(size_t bytes);

// Zeroes reserved memory, and gives its pages back to the system.
void discard(void * at, size_t bytes);

// Reports whether the bytes lie in one allocation that the device can address.
bool addressable(int device, address at, size_t bytes);
