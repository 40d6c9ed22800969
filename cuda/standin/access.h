// The checks on every load and store of queued work: bounds, alignment and races.
#pragma once

#include "standin.h"

enum class Access { Read, Write };

// A half-open range of addresses.
struct Range {
    address from, to;

    bool holds(address at) const { return at - from < to - from; }
};

// The device whose work is running.
extern int running_device;

// Starts a kernel, a cuBLAS routine or a copy. Until a block begins, it counts as one thread.
void begin_work(const std::string & name);

// Starts a block of a kernel. Its threads may use local memory unchecked, and shared memory, which is poisoned.
void begin_block(unsigned threads, Range local, Range shared);
void switch_to_thread(unsigned index);
void pass_barrier();

// Between these the work is that of a graph's nodes. precedes(i) says whether the node in hand waits for node i.
void begin_replay();
void begin_node(size_t index, std::function<bool(size_t)> precedes);
void end_replay();

// Checks an access to device or pinned memory by work that is not a kernel.
void touch_range(address at, size_t bytes, Access access);

// Complains of the running work, and with a status also ends it.
void              blame(const char * what);
[[noreturn]] void fault(Status status, const char * what);

void forget_accesses(address at, size_t bytes);
