#pragma once

#include <ggml-backend.h>

struct bare_graph {
    ggml_backend_t       backend;
    struct ggml_cgraph * graph;
    struct ggml_tensor * inputs[7];
    struct ggml_tensor * output;
};

struct bare_graph bare_add(void);

// The inputs are the images, the labels, the four parameters and AdamW's settings.
struct bare_graph bare_step(int threads, int inputs, int hidden, int classes, int batch);
