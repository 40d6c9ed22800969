"""Records what onnxruntime gives for random uses of single operators.

    python record.py 2 > operators.jsonl

The number is of cases for each recipe. A line has the operator, the opset, the
attributes, the inputs and the outputs. What onnxruntime refuses is left out.
"""

import json
import sys

import numpy as np
import onnxruntime
from onnx import helper

rng = np.random.default_rng(0)
recipes = []


def recipe(operators, first, last=24):
    """Registers a function of the opset, which returns inputs, attributes and the number of outputs."""

    def register(f):
        recipes.extend((op, first, last, f) for op in operators.split())
        return f

    return register


def num(low, high):
    return int(rng.integers(low, high + 1))


def nums(n, low, high):
    return [num(low, high) for _ in range(n)]


def pick(*choices):
    return choices[num(0, len(choices) - 1)]


def shape(least=0, most=5, empty=True):
    s = nums(num(least, most), 1, 3)
    if empty and s and num(0, 11) == 0:
        s[num(0, len(s) - 1)] = 0
    return s


def rand(s, t="float32", low=-3, high=3):
    """Returns eighths if t is a float, so that the file is short and ties are common."""
    if t.startswith("float"):
        return np.asarray(rng.integers(8 * low, 8 * high + 1, s) / 8, t)
    if t == "bool" or t.startswith("u"):
        low = max(low, 0)
    return np.asarray(rng.integers(low, high + 1, s), t)


def ints(values):
    return np.array(values, "int64")


def any_type():
    return pick("float32", "float32", "float64", "float16", "int64", "int32", "uint8", "bool")


def stretched(s):
    return [pick(n, n, 1) for n in s[num(0, len(s)):]]


def axis(s):
    return num(-len(s), len(s) - 1)


def axes(s, least=1):
    return [int(a) - pick(0, len(s)) for a in rng.permutation(len(s))[: num(least, len(s))]]


def moved(opset, since, inputs, attributes, **lists):
    """Passes lists as attributes before an opset, and as inputs from then on."""
    if opset < since:
        return inputs, attributes | lists, 1
    return inputs + [ints(v) for v in lists.values()], attributes, 1


@recipe("Abs Neg Sign Relu Ceil Floor Round Erf Exp Sigmoid Tanh Softplus Softsign HardSwish Mish Sin Cos Atan Selu", 18)
def unary(_):
    return [rand(shape())], {}, 1


@recipe("Log Sqrt Reciprocal", 7)
def positive(_):
    return [rand(shape(), low=1)], {}, 1


@recipe("Elu Celu LeakyRelu HardSigmoid ThresholdedRelu", 12)
def with_alpha(_):
    return [rand(shape())], {"alpha": pick(0.25, 1.5)}, 1


@recipe("Add Sub Mul Max Min Equal Less GreaterOrEqual PRelu And Xor BitwiseOr", 18)
def binary(_):
    s, t = shape(), any_type()
    return [rand(stretched(s), t), rand(stretched(s), t)], {}, 1


@recipe("Div Mod Pow", 13)
def division(_):
    s, t = shape(), pick("float32", "int64", "int32")
    return [rand(s, t, 1, 9) * np.array(pick(1, -1), t), rand(stretched(s), t, 1) * np.array(pick(1, -1), t)], {}, 1


@recipe("Where", 9)
def where(_):
    s, t = shape(), any_type()
    return [rand(stretched(s), "bool", 0, 1), rand(stretched(s), t), rand(stretched(s), t)], {}, 1


@recipe("Clip", 12)
def clip(_):
    t = any_type()
    return [rand(shape(), t), pick(None, rand([], t)), rand([], t)], {}, 1


@recipe("Cast", 9)
def cast(_):
    return [rand(shape(), any_type(), 0, 99)], {"to": pick(1, 2, 3, 5, 6, 7, 9, 10, 11, 13)}, 1


@recipe("ReduceSum ReduceMean ReduceMax ReduceMin ReduceProd ReduceL1 ReduceL2 ReduceSumSquare", 11)
def reduction(opset):
    s = shape(1, empty=False)
    return moved(opset, 18, [rand(s, pick("float32", "int64"))], {"keepdims": num(0, 1)}, axes=axes(s))


@recipe("ReduceLogSumExp ReduceLogSum", 11, 17)
def logarithm(_):
    s = shape(1, empty=False)
    return [rand(s, low=1)], {"axes": axes(s)}, 1


@recipe("ArgMax ArgMin", 12)
def arg(_):
    s = shape(1, empty=False)
    return [rand(s, high=-2)], {"axis": axis(s), "keepdims": num(0, 1), "select_last_index": num(0, 1)}, 1


@recipe("Softmax LogSoftmax Hardmax Flatten LpNormalization", 11, 14)
def along_axis(_):
    s = shape(1, empty=False)
    return [rand(s)], {"axis": axis(s)}, 1


@recipe("CumSum", 11)
def cumsum(_):
    s = shape(1)
    return [rand(s, pick("float32", "int64")), ints(axis(s))], {"exclusive": num(0, 1), "reverse": num(0, 1)}, 1


@recipe("TopK", 11)
def topk(_):
    s = pick(shape(1), [2, 23])
    a = axis(s)
    return [rand(s, pick("float32", "int64")), ints([num(0, min(s[a], 5))])], {"axis": a, "largest": num(0, 1)}, 2


@recipe("Unique", 11)
def unique(_):
    s = shape(1, 3, False)
    return [rand(s, "int64", 0, 2)], {"sorted": num(0, 1)} | pick({}, {"axis": axis(s)}), 4


@recipe("NonZero Transpose Shape Size Squeeze", 9)
def bare(_):
    return [rand(shape(1), any_type(), 0, 1)], {}, 1


@recipe("Transpose", 7)
def transpose(_):
    s = shape(2, 6)
    return [rand(s, any_type())], {"perm": rng.permutation(len(s)).tolist()}, 1


@recipe("Reshape", 7)
def reshape(_):
    s = shape(1)
    return [rand(s), ints(pick([-1], [0, -1], [0, 1, -1], s[::-1]))], {}, 1


@recipe("Unsqueeze", 11)
def unsqueeze(opset):
    s = shape(0, 3)
    return moved(opset, 13, [rand(s)], {}, axes=axes(s + [1, 1])[:2])


@recipe("Expand", 8)
def expand(_):
    s = shape()
    return [rand(stretched(s), any_type()), ints(stretched(s))], {}, 1


@recipe("Tile", 7)
def tile(_):
    s = shape(1, 3)
    return [rand(s, any_type()), ints(nums(len(s), 1, 2))], {}, 1


@recipe("Slice", 10)
def slices(_):
    s = nums(num(1, 3), 1, 5)
    a = axes(s)
    bounds = [ints([pick(num(-6, 6), num(-6, 6), 2**62, 2**63 - 1, -(2**63)) for _ in a]) for _ in range(2)]
    return [rand(s, any_type()), *bounds, ints(a), ints([pick(1, 1, 2, -1, -3) for _ in a])], {}, 1


@recipe("Split", 11)
def split(opset):
    s, sizes = shape(1, 3), nums(3, 0, 2)
    a = axis(s)
    s[a] = sum(sizes)
    return *moved(opset, 13, [rand(s)], {"axis": a}, split=sizes)[:2], 3


@recipe("Concat", 11)
def concat(_):
    s, t = shape(1), any_type()
    a = num(0, len(s) - 1)
    parts = [rand(s[:a] + [num(0, 2)] + s[a + 1 :], t) for _ in range(3)]
    return pick(parts, [rand([0] * len(s), t), rand(nums(len(s), 1, 2), t)]), {"axis": a}, 1


@recipe("Pad", 7)
def pad(opset):
    s, mode = nums(num(1, 3), 3, 4), pick("constant", "reflect", "edge", "wrap" if opset >= 19 else "edge")
    return moved(opset, 11, [rand(s)], {"mode": mode}, pads=nums(2 * len(s), -1 if mode == "constant" else 0, 2))


@recipe("Gather", 11)
def gather(_):
    s = shape(1, 4, False)
    a = axis(s)
    return [rand(s, any_type()), rand(shape(0, 2), pick("int64", "int32"), -s[a], s[a] - 1)], {"axis": a}, 1


@recipe("GatherElements", 11)
def gather_elements(_):
    s = shape(1, 4, False)
    a = axis(s)
    return [rand(s, any_type()), rand([num(1, n) for n in s], "int64", -s[a], s[a] - 1)], {"axis": a}, 1


@recipe("ScatterElements", 18)
def scatter_elements(opset):
    (x, i), attributes, _ = gather_elements(opset)
    return [x, i, rand(i.shape, x.dtype.name)], attributes | {"reduction": pick("add", "mul", "max", "min")}, 1


def coordinates(lead, s):
    return np.stack([rand(lead, "int64", -n, n - 1) for n in s], -1)


@recipe("GatherND", 12)
def gather_nd(_):
    s, b = shape(2, 4, False), num(0, 1)
    return [rand(s, any_type()), coordinates(s[:b] + shape(1, 2), s[b : num(b + 1, len(s))])], {"batch_dims": b}, 1


@recipe("ScatterND", 18)
def scatter_nd(_):
    s, lead = shape(1, 4, False), shape(1, 2)
    k = num(1, len(s))
    return [rand(s), coordinates(lead, s[:k]), rand(lead + s[k:])], {"reduction": pick("add", "max")}, 1


@recipe("Trilu", 14)
def trilu(_):
    return [rand(shape(2)), ints(num(-3, 3))], {"upper": num(0, 1)}, 1


@recipe("OneHot", 11)
def one_hot(_):
    s = shape(1, 3, False)
    return [rand(s, "int64", -4, 4), ints(3), rand([2])], {"axis": axis(s + [1])}, 1


@recipe("Range", 11)
def arange(_):
    t = pick("float32", "int64")
    return [rand([], t, -9, 9), rand([], t, -9, 9), np.array(pick(1, 3, -2), t)], {}, 1


@recipe("DepthToSpace", 11)
def depth_to_space(_):
    return [rand([num(1, 2), 8, *nums(2, 1, 2)])], {"blocksize": 2, "mode": pick("DCR", "CRD")}, 1


@recipe("MatMul", 9)
def matmul(_):
    batch, (m, k, n), t = shape(0, 3, False), nums(3, 1, 5), pick("float32", "float64", "int64")
    return [rand(pick([k], stretched(batch) + [m, k]), t), rand(pick([k], stretched(batch) + [k, n]), t)], {}, 1


@recipe("Gemm", 7)
def gemm(_):
    (m, k, n), a, b = nums(3, 1, 5), num(0, 1), num(0, 1)
    inputs = [rand([k, m] if a else [m, k]), rand([n, k] if b else [k, n]), rand(stretched([m, n]))]
    return inputs, {"transA": a, "transB": b, "alpha": pick(1.0, 0.5), "beta": pick(1.0, -2.0)}, 1


@recipe("Einsum", 12)
def einsum(_):
    equation = pick("bij,bjk->bik", "ii->i", "ij,kj,kl->li", "...ij,j...->...i", "ij,k", "bhid,bhjd->bihj", "ijk->j", "kJ")
    sizes = dict(zip("bhijkldJ.", nums(9, 1, 3)))
    return [rand([sizes[c] for c in term.replace("...", ".")]) for term in equation.split("->")[0].split(",")], {"equation": equation}, 1


def window(rank, dilates=True):
    kernel = nums(rank, 1, 3)
    attributes = {"kernel_shape": kernel, "strides": nums(rank, 1, 2)}
    if num(0, 2) == 0:
        return attributes | {"auto_pad": pick("VALID", "SAME_UPPER", "SAME_LOWER"), "strides": [num(1, k) for k in kernel]}
    return attributes | {"pads": [num(0, k - 1) for k in kernel * 2]} | ({"dilations": nums(rank, 1, 2)} if dilates and rank < 3 else {})


def image(rank, channels, t="float32", low=-3, high=3):
    return rand([num(1, 2) if rank == 1 else 1, channels, *nums(rank, 5 if rank < 3 else 3, 6 if rank < 3 else 3)], t, low, high)


def convolution(t="float32", low=-3, high=3):
    rank, groups, channels, filters = num(1, 3), *nums(3, 1, 2)
    attributes = window(rank) | {"group": groups}
    weights = rand([groups * filters, channels, *attributes["kernel_shape"]], t, low, high)
    return image(rank, groups * channels, t, low, high), weights, attributes


@recipe("Conv", 7)
def conv(_):
    x, w, attributes = convolution()
    return [x, w, pick(None, rand(len(w)))], attributes, 1


@recipe("ConvTranspose", 11)
def conv_transpose(_):
    rank, groups = num(1, 2), num(1, 2)
    attributes = window(rank) | {"group": groups}
    attributes["output_padding"] = [num(0, s - 1) for s in attributes["strides"]]
    size = nums(rank, 2, 3)
    if num(0, 3) == 0:
        attributes["output_shape"] = [n * s - num(0, 1) for n, s in zip(size, attributes["strides"])]
    return [rand([1, 2, *size]), rand([2, 2, *attributes["kernel_shape"]]), rand(2 * groups)], attributes, 1


@recipe("MaxPool", 12)
def max_pool(_):
    rank = num(1, 3)
    return [image(rank, 2)], window(rank) | {"ceil_mode": num(0, 1), "storage_order": num(0, 1)}, num(1, 2)


@recipe("AveragePool", 10)
def average_pool(opset):
    # onnxruntime miscounts padding: with ceil_mode before opset 19, and on several axes from then on.
    rank, ceil = num(1, 3), num(0, 1)
    counts = num(0, int(rank == 1 if opset >= 19 else not ceil))
    return [image(rank, 2)], window(rank, opset >= 19) | {"ceil_mode": ceil, "count_include_pad": counts}, 1


@recipe("LpPool", 18)
def lp_pool(_):
    return [image(2, 1)], window(2) | {"p": num(1, 3)}, 1


@recipe("GlobalAveragePool GlobalMaxPool GlobalLpPool", 7)
def global_pool(_):
    return [image(num(1, 3), 2)], {}, 1


@recipe("Resize Resize Resize", 11)
def resize(opset):
    attributes = {
        "mode": pick("nearest", "linear", "cubic"),
        "nearest_mode": pick("round_prefer_floor", "round_prefer_ceil", "floor", "ceil"),
        "coordinate_transformation_mode": pick("half_pixel", "pytorch_half_pixel", "align_corners", "asymmetric"),
        "cubic_coeff_a": pick(-0.5, -0.75),
    }
    if opset >= 18 and attributes["mode"] != "nearest":
        attributes["antialias"] = num(0, 1)
    if opset >= 19 and num(0, 3) == 0:
        attributes["coordinate_transformation_mode"] = "half_pixel_symmetric"
    if attributes["mode"] == "cubic":
        attributes["exclude_outside"] = num(0, 1)
    x, none = rand([1, 1, *nums(2, 3, 6)]), rand([0])
    scales = np.array([1, 1, pick(0.5, 0.75, 2), pick(0.4, 1.5)], "float32")
    return pick([x, none, scales], [x, none, none, ints([1, 1, 7, num(1, 9)])]), attributes, 1


@recipe("Upsample Resize", 9, 10)
def upsample(_):
    return [image(2, 1), np.array([1, 1, pick(0.75, 1.5), 2], "float32")], {"mode": pick("nearest", "linear")}, 1


@recipe("LayerNormalization", 17)
def layer_norm(_):
    s = shape(0, 3, False) + [4]
    a = axis(s)
    return [rand(s), rand(s[a:]), pick(None, rand(s[a:]))], {"axis": a, "epsilon": 0.125}, pick(1, 3)


@recipe("RMSNormalization", 23)
def rms_norm(opset):
    inputs, attributes, _ = layer_norm(opset)
    return inputs[:2], attributes, 1


@recipe("InstanceNormalization", 7)
def instance_norm(_):
    return [image(num(1, 3), 2), rand(2), rand(2)], {}, 1


@recipe("BatchNormalization", 7)
def batch_norm(_):
    return [image(num(0, 3), 2), rand(2), rand(2), rand(2), rand(2, low=1)], {}, 1


@recipe("GroupNormalization", 21)
def group_norm(_):
    return [image(1, 6), rand(6), rand(6)], {"num_groups": num(2, 3)}, 1


@recipe("LRN", 7)
def lrn(_):
    return [rand([1, 6, 2, 2])], {"size": pick(3, 5), "alpha": 0.5}, 1


def recurrent(gates, states):
    (steps, batch, n, hidden), direction = nums(4, 1, 3), pick("forward", "reverse", "bidirectional")
    d = 1 + (direction == "bidirectional")
    inputs = [rand([steps, batch, n])] + [rand([d, gates * hidden, k], low=-1, high=1) for k in (n, hidden)]
    inputs += [pick(None, rand([d, 2 * gates * hidden], low=-1, high=1)), pick(None, rand([batch], "int32", 1, steps))]
    inputs += [pick(None, rand([d, batch, hidden])) for _ in range(states)]
    return inputs, {"hidden_size": hidden, "direction": direction} | pick({}, {}, {"clip": 1.5}), 1 + states


@recipe("RNN", 7)
def rnn(_):
    return recurrent(1, 1)


@recipe("GRU GRU", 7)
def gru(_):
    inputs, attributes, outputs = recurrent(3, 1)
    return inputs, attributes | {"linear_before_reset": num(0, 1)}, outputs


@recipe("LSTM LSTM", 7)
def lstm(_):
    inputs, attributes, outputs = recurrent(4, 2)
    d, _, hidden = inputs[2].shape
    custom = {"activations": ["HardSigmoid", "Tanh", "Softsign"] * d, "activation_alpha": [0.25] * d, "activation_beta": [0.5] * d}
    return inputs + [pick(None, rand([d, 3 * hidden]))], attributes | pick({}, {}, custom, {"input_forget": 1}), outputs


@recipe("Attention Attention", 23, 23)
def attention(_):
    (batch, heads, shared), (steps, past), size = nums(3, 1, 2), nums(2, 1, 3), 2
    q, k, v, *caches = (rand([batch, h, n, size]) for h, n in [(heads * shared, steps)] + [(heads, steps)] * 2 + [(heads, past)] * 2)
    return [q, k, v, pick(None, rand([steps, past + steps])), *caches], {"is_causal": num(0, 1)}, 3


@recipe("RotaryEmbedding", 23)
def rotary(_):
    turned = pick(4, 6)
    inputs = [rand([2, 2, 2, 6]), rand([5, turned // 2]), rand([5, turned // 2]), rand([2, 2], "int64", 0, 4)]
    return inputs, {"interleaved": num(0, 1), "rotary_embedding_dim": turned, "num_heads": 2}, 1


def scale(s=()):
    return rand(s, low=1) / np.float32(16)


@recipe("QuantizeLinear", 13)
def quantize(_):
    s = shape(1, 4)
    a = axis(s)
    each = pick([], [s[a]])
    return [rand(s, low=-20, high=20), np.asarray(scale(each)), rand(each, pick("int8", "uint8"), -99, 99)], {"axis": a}, 1


@recipe("DequantizeLinear", 13)
def dequantize(opset):
    (x, scales, zero), attributes, _ = quantize(opset)
    return [rand(x.shape, zero.dtype.name, -128, 127), scales, zero], attributes, 1


@recipe("DynamicQuantizeLinear", 11)
def dynamic_quantize(_):
    return [rand(shape(empty=False), low=pick(-3, 0), high=pick(0, 5))], {}, 3


@recipe("MatMulInteger", 10)
def matmul_integer(_):
    (m, k, n), t = nums(3, 1, 6), pick("int8", "uint8")
    return [rand([2, m, k], "uint8", 0, 127), rand([k, n], t, -128, 127), rand([], "uint8", 0, 255), rand(pick([], [n]), t)], {}, 1


@recipe("ConvInteger", 10)
def conv_integer(_):
    x, w, attributes = convolution("uint8", 0, 255)
    return [x, w, rand([], "uint8", 0, 255), rand([], "uint8", 0, 255)], attributes, 1


@recipe("QLinearConv", 10)
def qlinear_conv(_):
    x, w, attributes = convolution("uint8", 0, 20)
    zero, half = np.array(9, "uint8"), np.array(0.5, "float32")
    return [x, half, zero, w, scale([len(w)]), zero, half, np.array(128, "uint8"), rand(len(w), "int32", -99, 99)], attributes, 1


@recipe("NonMaxSuppression", 11)
def nms(_):
    scores = np.asarray(rng.permutation(32).reshape(2, 2, 8) / 32, "float32")
    limits = [ints([num(0, 6)]), np.array([pick(0, 0.1, 0.4)], "float32"), pick(None, np.array([0.25], "float32"))]
    return [rand([2, 8, 4], low=0), scores, *limits], {"center_point_box": num(0, 1)}, 1


@recipe("RoiAlign", 16)
def roi_align(_):
    regions = np.concatenate([rand([2, 2], low=-2, high=2), rand([2, 2], low=3, high=9)], 1)
    attributes = {"mode": pick("avg", "max"), "output_height": 2, "output_width": 3, "sampling_ratio": num(0, 2), "spatial_scale": pick(0.5, 1.0)}
    return [image(2, 1), regions, ints([0, 0])], attributes | {"coordinate_transformation_mode": pick("half_pixel", "output_half_pixel")}, 1


@recipe("MaxRoiPool", 7, 21)
def max_roi_pool(_):
    region = np.concatenate([rand([1, 1], low=0, high=0), rand([1, 2], low=0, high=2), rand([1, 2], low=3, high=7)], 1)
    return [image(2, 2), region], {"pooled_shape": [2, 3]}, 1


@recipe("GridSample GridSample", 20)
def grid_sample(_):
    attributes = {"mode": pick("linear", "nearest", "cubic"), "padding_mode": pick("zeros", "border", "reflection"), "align_corners": num(0, 1)}
    return [image(2, 1), rand([1, 3, 3, 2], low=-2, high=2)], attributes, 1


@recipe("Col2Im", 18)
def col2im(_):
    return [rand([1, 8, 6]), ints([4, 4]), ints([2, 2])], {"strides": [1, 2]}, 1


@recipe("DFT DFT", 17, 19)
def dft(_):
    return [rand([1, num(3, 9), num(1, 2)], "float64"), ints(pick(4, 6, 67))], {"inverse": num(0, 1)}, 1


@recipe("Det", 11)
def det(_):
    return [rand([2] + [num(1, 4)] * 2)], {}, 1


@recipe("Acos Asin Atanh Asinh Cosh Sinh Tan Gelu Swish Shrink IsNaN IsInf EyeLike Identity Dropout", 20)
def small(_):
    return [rand([2, 3]) / np.float32(4)], {}, 1


@recipe("Sum Mean Greater LessOrEqual Or BitwiseAnd BitwiseXor CastLike", 18)
def more_binary(opset):
    return binary(opset)


@recipe("Not BitwiseNot", 18)
def complement(_):
    return [rand(shape(), pick("bool", "int32", "uint8"))], {}, 1


@recipe("BitShift", 11)
def bit_shift(_):
    return [rand([2, 3], "uint8", 0, 255), rand([3], "uint8", 0, 7)], {"direction": pick("LEFT", "RIGHT")}, 1


@recipe("ConstantOfShape", 9)
def constant_of_shape(_):
    return [ints(shape())], {}, 1


@recipe("SpaceToDepth", 7)
def space_to_depth(_):
    return [rand([1, 2, 4, 2])], {"blocksize": 2}, 1


@recipe("MeanVarianceNormalization", 9)
def mean_variance(_):
    return [rand([2, 2, 2, 3])], {}, 1


@recipe("Compress", 11)
def compress(_):
    s = shape(1, 3, False)
    a = axis(s)
    return [rand(s), rand([num(1, s[a])], "bool", 0, 1)], pick({}, {"axis": a}), 1


@recipe("CenterCropPad", 18)
def center_crop_pad(_):
    return [rand([2, 3, 4]), ints(nums(2, 1, 6))], {"axes": [2, 1]}, 1


@recipe("ReverseSequence", 10)
def reverse_sequence(_):
    batch = num(0, 1)
    return [rand([3, 3, 2]), rand([3], "int64", 1, 3)], {"batch_axis": batch, "time_axis": 1 - batch}, 1


@recipe("MaxUnpool", 11)
def max_unpool(_):
    return [rand([1, 2, 2]), ints(rng.permutation(8)[:4].reshape(1, 2, 2)), pick(None, ints([1, 2, 5]))], {"kernel_shape": [2], "strides": [2]}, 1


@recipe("AffineGrid", 20)
def affine_grid(_):
    rank = num(2, 3)
    return [rand([1, rank, rank + 1]), ints([1, 1, *nums(rank, 2, 3)])], {"align_corners": num(0, 1)}, 1


@recipe("QLinearMatMul", 10)
def qlinear_matmul(_):
    a, b = ([rand(s, "uint8", 0, 40), np.array(0.5, "float32"), rand([], "uint8", 10, 30)] for s in ([2, 2, 4], [4, 3]))
    return [*a, *b, np.array(0.7, "float32"), np.array(100, "uint8")], {}, 1


@recipe("STFT", 17)
def stft(_):
    return [rand([1, 12, 1]), ints(num(2, 4)), rand([num(4, 7)])], {"onesided": num(0, 1)}, 1


@recipe("HannWindow HammingWindow BlackmanWindow", 17)
def cosine_window(_):
    return [ints(num(3, 9))], {"periodic": num(0, 1)}, 1


@recipe("MelWeightMatrix", 17)
def mel(_):
    return [ints(num(2, 4)), ints(16), ints(8000), np.array(num(0, 300), "float32"), np.array(4000, "float32")], {}, 1


@recipe("NegativeLogLikelihoodLoss SoftmaxCrossEntropyLoss", 13)
def loss(_):
    inputs = [rand([3, 4, 2]), rand([3, 2], "int64", 0, 3), pick(None, rand([4], low=1))]
    return inputs, {"reduction": pick("none", "sum", "mean"), "ignore_index": 1}, 1


@recipe("TfIdfVectorizer", 9)
def tfidf(_):
    pool = {"pool_int64s": [0, 2, 0, 1, 2, 2], "ngram_counts": [0, 2], "ngram_indexes": [3, 1, 0, 2], "weights": [0.5, 2.0, 3.0, 4.0]}
    lengths = {"min_gram_length": num(1, 2), "max_gram_length": 2, "max_skip_count": num(0, 2)}
    return [rand([2, 7], "int64", 0, 2)], pool | lengths | {"mode": pick("TF", "IDF", "TFIDF")}, 1


def run(op, opset, inputs, attributes, outputs):
    names = ["" if x is None else f"x{i}" for i, x in enumerate(inputs)]
    feed = {name: np.asarray(x) for name, x in zip(names, inputs) if name}
    node = helper.make_node(op, names, [f"y{i}" for i in range(outputs)], **attributes)
    declared = [helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(x.dtype), None) for name, x in feed.items()]
    graph = helper.make_graph([node], op, declared, [helper.make_empty_tensor_value_info(name) for name in node.output])
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", opset)], ir_version=10)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    return onnxruntime.InferenceSession(model.SerializeToString(), options).run(None, feed)


def described(x):
    if x is None:
        return None
    x = np.asarray(x)
    return {"type": helper.np_dtype_to_tensor_dtype(x.dtype), "shape": x.shape, "data": " ".join(str(v).removesuffix(".0") for v in (x * 1).flat)}


def main(count):
    onnxruntime.set_default_logger_severity(4)
    for op, first, last, make in recipes:
        found = 0
        for _ in range(20 * count):
            opset = num(first, last)
            inputs, attributes, outputs = make(opset)
            while inputs[-1] is None:
                inputs.pop()
            try:
                results = run(op, opset, inputs, attributes, outputs)
            except Exception:  # onnxruntime has no common type for its errors
                continue
            case = {"op": op, "opset": opset, "attributes": attributes, "inputs": inputs, "outputs": results}
            print(json.dumps(case, separators=",:", default=described))
            if (found := found + 1) == count:
                break
        if not found:
            sys.exit(f"onnxruntime refuses every {op}")


main(int(sys.argv[1]))
