// Running the threads of a kernel.
#pragma once

#include "kernel.h"
#include "standin.h"

constexpr unsigned MOST_THREADS = 1024;

// Runs a grid, block by block. It throws the Status of a fault.
void run_grid(const KernelEntry & kernel, Dim blocks, unsigned threads, const std::vector<char> & parameter);
