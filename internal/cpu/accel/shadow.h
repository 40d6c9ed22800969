#pragma once

#include <ggml-backend.h>

#include "kernel.h"

enum gg_attach_result { GG_ATTACHED, GG_NOT_PLAIN_CPU, GG_ATTACH_NO_MEMORY };

// Makes ggml's CPU backend compute its graphs with the accelerator's kernels until it is freed.
enum gg_attach_result gg_attach(ggml_backend_t backend, enum gg_level level);
