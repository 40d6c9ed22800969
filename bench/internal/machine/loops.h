#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

const char * machine_vector_unit(void);
void *       machine_block(size_t size);

// Each returns a sum of its work, so that the compiler cannot leave the work out.
float machine_multiply_add(int64_t operations);
float machine_read(const void * data, size_t size);

// Only a processor that has AVX-512 may be allowed it.
void machine_allow_avx512(bool allowed);
