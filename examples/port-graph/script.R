# One head of causal self-attention over three tokens, on a backend.
library(ggmlR)

backend <- ggml_backend_cpu_init()
ctx <- ggml_init(1024 * 1024, no_alloc = TRUE)

x <- ggml_new_tensor_2d(ctx, GGML_TYPE_F32, 2, 3)
scores <- ggml_scale(ctx, ggml_mul_mat(ctx, x, x), 1 / sqrt(2))
weights <- ggml_soft_max(ctx, ggml_diag_mask_inf(ctx, scores, 0))
out <- ggml_mul_mat(ctx, ggml_cont(ctx, ggml_transpose(ctx, x)), weights)

graph <- ggml_build_forward_expand(ctx, out)
buffer <- ggml_backend_alloc_ctx_tensors(ctx, backend)
ggml_backend_tensor_set_data(x, c(1, 0, 0, 1, 1, 1))
ggml_backend_graph_compute(backend, graph)
print(ggml_backend_tensor_get_data(out))

ggml_backend_buffer_free(buffer)
ggml_free(ctx)
ggml_backend_free(backend)
