# Fit a sine wave with mini-batches, clipping and a cosine schedule.
library(ggmlR)
set.seed(1)

xs <- matrix(seq(-3, 3, length.out = 128), nrow = 1)
ys <- sin(xs)
loader <- ag_dataloader(xs, ys, batch_size = 32L)

model <- ag_sequential(ag_linear(1L, 16L, "tanh"), ag_linear(16L, 1L))
params <- model$parameters()
optimizer <- optimizer_adam(params, lr = 0.03)
schedule <- lr_scheduler_cosine(optimizer, T_max = 150L, lr_min = 0.001)

for (epoch in 1:150) {
  for (batch in loader$epoch()) {
    with_grad_tape({
      loss <- ag_mse_loss(model$forward(batch$x), batch$y$data)
    })
    grads <- backward(loss)
    clip_grad_norm(params, grads, 1)
    optimizer$step(grads)
    optimizer$zero_grad()
  }
  schedule$step()
}

ag_eval(model)
print(model$forward(ag_tensor(matrix(c(-2, 0.5, 1.5), nrow = 1)))$data)
