// ggml's tables for the CUDA devices. They unpack ggml's handles and call Go.
#pragma once

#include "../internal/abi/abi.h"

// Makes the next device. The strings are kept for good.
ggml_backend_dev_t gg_cuda_add_device(const char * name, const char * description, const char * bus_id);

// Adds the devices made so far to ggml's registry.
void gg_cuda_register(void);

// Returns the number of one of our devices, or -1.
int gg_cuda_index(ggml_backend_dev_t device);

ggml_backend_t gg_cuda_new_backend(int device);
