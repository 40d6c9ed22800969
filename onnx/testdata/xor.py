"""Writes xor.onnx, the model of the examples."""

import onnx

onnx.save(
    onnx.parser.parse_model("""
        <ir_version: 10, opset_import: ["": 20]>
        xor (float[batch, 2] x) => (float[batch, 1] y)
        <float[2, 2] w = {1, 1, 1, 1}, float[2] b = {0, -1}, float[2, 1] v = {1, -2}>
        {
            sums = Gemm(x, w, b)
            hidden = Relu(sums)
            y = MatMul(hidden, v)
        }
    """),
    "xor.onnx",
)
