# Tell the points inside the unit circle from those outside; save the model and use it again.
library(ggmlR)
set.seed(1)

x <- matrix(runif(2 * 1280, -1.25, 1.25), ncol = 2)
inside <- rowSums(x^2) < 1
y <- cbind(!inside, inside) * 1

model <- ggml_model_sequential() |>
  ggml_layer_dense(32, activation = "relu", input_shape = 2) |>
  ggml_layer_dense(32, activation = "relu") |>
  ggml_layer_dense(2, activation = "softmax")
model <- ggml_compile(model, optimizer = "adam", loss = "categorical_crossentropy", backend = "cpu")
model <- ggml_fit(model, x, y, epochs = 40, batch_size = 32, validation_split = 0.2)
print(ggml_evaluate(model, x, y)$accuracy)

path <- tempfile()
ggml_save_model(model, path)
restored <- ggml_load_model(path, backend = "cpu")
print(ggml_predict_classes(restored, rbind(c(0.2, -0.3), c(1.1, 1.1)), batch_size = 2L))
