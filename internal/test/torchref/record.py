"""Records PyTorch's values and gradients for the layers and losses of ag and nn.

Run `python record.py > recorded.json`. Inputs, weights and the gradient of the result are the
waves of torchref.go. Sequences are (batch, steps, features), and images (batch, channels, height, width).
"""
import json
import math

import torch
import torch.nn.functional as F

torch.set_default_dtype(torch.float64)
SEQUENCES, IMAGES = (3, 5, 4), (2, 2, 4, 5)
KEPT = torch.tensor([[1, 1, 1, 1, 1], [1, 1, 1, 0, 0], [1, 0, 1, 0, 0]]).bool()
cases = {}


def wave(seed, shape):
    i = torch.arange(1, math.prod(shape) + 1, dtype=torch.float64)
    return torch.sin(i * i * 0.37 + i * seed).reshape(shape)


def record(name, f, *shapes):
    operands = [wave(1 + k, shape).requires_grad_() for k, shape in enumerate(shapes)]
    y = f(*operands)
    grads = torch.autograd.grad(y, operands, wave(0, y.shape))
    cases[name] = [[float(f"{v:.6g}") for v in t.flatten().tolist()] for t in (y, *grads)]


def along_steps(f):
    return lambda x, *w: f(x.transpose(1, 2), *w).transpose(1, 2)


def attention_weights(q, k, v, o, bias):
    """A matrix of ag is stored column by column, so it is the transpose of PyTorch's."""
    return {"in_proj_weight": torch.cat([q.T, k.T, v.T]), "in_proj_bias": torch.zeros(12), "out_proj.weight": o.T, "out_proj.bias": bias}


def future(causal):
    return torch.ones(5, 5).triu(1).bool() if causal else None


def attention(padding=None, causal=False):
    layer = torch.nn.MultiheadAttention(4, 2, batch_first=True)
    masks = {"key_padding_mask": padding, "attn_mask": future(causal)}
    return lambda x, *w: torch.func.functional_call(layer, attention_weights(*w), (x, x, x), masks)[0]


def transformer(padding=None, causal=False, **settings):
    layer = torch.nn.TransformerEncoderLayer(4, 2, 6, dropout=0, batch_first=True, **settings)

    def run(x, *w):
        weights = {"self_attn." + name: t for name, t in attention_weights(*w[:5]).items()}
        for name, weight, bias in (("norm1", w[5], w[6]), ("linear1", w[7].T, w[8]), ("linear2", w[9].T, w[10]), ("norm2", w[11], w[12])):
            weights |= {name + ".weight": weight, name + ".bias": bias}
        return torch.func.functional_call(layer, weights, (x, future(causal), padding))

    return run


ATTENTION = [(4, 4)] * 4 + [(4,)]
BLOCK = ATTENTION + [(4,), (4,), (4, 6), (6,), (6, 4), (4,), (4,), (4,)]
record("layer norm", lambda x, g, b: F.layer_norm(x, (4,), g, b, 0.01), SEQUENCES, (4,), (4,))
record("layer norm of channels", lambda x, g, b: F.layer_norm(x.movedim(1, 3), (2,), g, b, 0.1).movedim(3, 1), IMAGES, (2,), (2,))
record("positions", lambda x, w: x + w, SEQUENCES, (5, 4))
record("causal attention", attention(causal=True), SEQUENCES, *ATTENTION)
record("padded attention", attention(~KEPT), SEQUENCES, *ATTENTION)
record("padded transformer", transformer(~KEPT), SEQUENCES, *BLOCK)
record("causal pre-norm transformer", transformer(causal=True, norm_first=True, activation="gelu", layer_norm_eps=0.01), SEQUENCES, *BLOCK)

record("conv 2d", lambda x, k, b: F.conv2d(x, k, b, stride=(1, 2), padding=1).tanh(), IMAGES, (3, 2, 2, 3), (3,))
record("dilated conv 2d", lambda x, k, b: F.conv2d(x, k, b, padding="same", dilation=3), IMAGES, (3, 2, 2, 3), (3,))
record("depthwise 2d", lambda x, k, b: F.conv2d(x, k, b, stride=2, padding=1, groups=2), IMAGES, (2, 1, 3, 3), (2,))
record("transposed 2d", lambda x, k, b: F.conv_transpose2d(x, k, b, stride=(1, 2)), IMAGES, (2, 1, 2, 3), (1,))
record("padded transposed 2d", lambda x, k: F.conv_transpose2d(x, k, stride=2, padding=1, output_padding=1), IMAGES, (2, 1, 3, 3))
record("same transposed 2d", lambda x, k, b: F.conv_transpose2d(x, k, b, stride=2, padding=(1, 0))[..., :10], IMAGES, (2, 1, 4, 3), (1,))
record("conv 1d", along_steps(lambda x, k, b: F.conv1d(x, k, b, dilation=2).softmax(1)), SEQUENCES, (3, 4, 2), (3,))
record("depthwise 1d", along_steps(lambda x, k, b: F.conv1d(x, k, b, padding="same", groups=4)), SEQUENCES, (4, 1, 2), (4,))
record("transposed 1d", along_steps(lambda x, k, b: F.conv_transpose1d(x, k, b, stride=3, output_padding=1)), SEQUENCES, (4, 2, 2), (2,))

record("max pool 1d", along_steps(lambda x: F.max_pool1d(x, 3, 1)), SEQUENCES)
record("average pool 1d", along_steps(lambda x: F.avg_pool1d(x, 2)), SEQUENCES)
record("padded max pool 2d", lambda x: F.max_pool2d(x, (2, 3), 2, 1), IMAGES)
record("average pool 2d", lambda x: F.avg_pool2d(x, (2, 3), (2, 1)), IMAGES)
record("global average", lambda x: x.mean(1), SEQUENCES)
record("global max", lambda x: x.amax(1), SEQUENCES)
record("padded global average", lambda x: torch.stack([s[kept].mean(0) for s, kept in zip(x, KEPT)]), SEQUENCES)
record("padded global max", lambda x: torch.stack([s[kept].amax(0) for s, kept in zip(x, KEPT)]), SEQUENCES)
record("upsample 1d", along_steps(lambda x: F.interpolate(x, scale_factor=2)), SEQUENCES)
record("upsample 2d", lambda x: F.interpolate(x, scale_factor=2), IMAGES)
record("bilinear upsample", lambda x: F.interpolate(x, scale_factor=2, mode="bilinear"), IMAGES)
record("reshape to images", lambda x: x.reshape(3, 2, 5, 2), SEQUENCES)
record("reshape with channels last", lambda x: x.movedim(1, 3).reshape(2, 2, 5, 4).movedim(3, 1), IMAGES)

record("mae", F.l1_loss, (3, 4), (3, 4))
record("bce", lambda x, t: F.binary_cross_entropy_with_logits(30 * x, t * t), (3, 4), (3, 4))
record("ignored labels", lambda x: F.cross_entropy(x, torch.tensor([2, -100, 0, 3, -100])), (5, 4))

print("{\n" + ",\n".join(f"{json.dumps(name)}: {json.dumps(v, separators=(',', ':'))}" for name, v in cases.items()) + "\n}")
