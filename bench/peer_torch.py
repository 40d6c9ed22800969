"""PyTorch's side of the benchmark: a worker as worker.go describes, on the inputs of inputs.go.

Where PyTorch has several ways to do a case, a function here returns them all,
and the worker keeps the fastest.
"""

import argparse
import gzip
import json
import os
import shutil
import sys
import tempfile
import time
import warnings
from pathlib import Path

import numpy as np
import scipy.io
import scipy.sparse
import torch
import torch.nn.functional as F
from torch import nn

warnings.filterwarnings("ignore", "This process .* is multi-threaded|Sparse CSR tensor support is in beta|The default value for `spmatrix`")


def uniform(stream, n):
    h = np.arange(n, dtype=np.uint32) * np.uint32(0x9E3779B1) + np.uint32(stream)
    h = (h ^ (h >> 16)) * np.uint32(0x85EBCA6B)
    h = (h ^ (h >> 13)) * np.uint32(0xC2B2AE35)
    return (h ^ (h >> 16)) / 2.0**32


def noise(stream, *shape, scale=1.0):
    values = (2 * uniform(stream, int(np.prod(shape))) - 1) * scale
    return torch.from_numpy(values.astype(np.float32)).reshape(shape).clone()


def norm(*tensors):
    return sum(float(t.detach().double().norm()) for t in tensors)


def to_csr(matrix, index_type):
    m = matrix.tocsr().astype(np.float32)
    indices = (torch.from_numpy(a).to(index_type) for a in (m.indptr, m.indices))
    return torch.sparse_csr_tensor(*indices, torch.from_numpy(m.data), m.shape)


# Each case returns a list of functions. A function does one run and returns the tensors to check.


def product(a, b):
    out = a @ b
    return [lambda: [torch.mm(a, b, out=out)]]


def tanh(_):
    x = noise(1, 1024, 1024, scale=4)
    out = torch.empty_like(x)
    return [lambda: [torch.tanh(x, out=out)]]


def soft_max(_):
    x = noise(1, 1024, 1024, scale=4)
    out = torch.empty_like(x)
    return [lambda: [torch.softmax(x, 1, out=out)]]


def step(_):
    x, labels = noise(1, 256, 784), torch.arange(256) % 10
    shapes = [(512, 784), (512,), (10, 512), (10,)]
    w1, b1, w2, b2 = params = [noise(2 + i, *s, scale=0.05).requires_grad_() for i, s in enumerate(shapes)]
    optimizer = torch.optim.AdamW(params, lr=1e-6, weight_decay=0.01, fused=True)

    def run():
        optimizer.zero_grad()
        loss = F.cross_entropy(F.linear(F.linear(x, w1, b1).relu_(), w2, b2), labels)
        loss.backward()
        optimizer.step()
        return [loss]

    return [run]


def random_graph(n, power):
    def ends(stream):
        u = uniform(stream, 10 * n)
        return (n * (u * u * u if power else u)).astype(np.int64) * 7919 % n

    return scipy.sparse.coo_matrix((noise(3, 10 * n).numpy(), (ends(1), ends(2))), (n, n))


def with_reduce(a, x):
    return torch.sparse.mm(a, x, "sum")


SPARSE_PRODUCTS = [(torch.sparse.mm, torch.int32), (torch.sparse.mm, torch.int64), (with_reduce, torch.int64)]


def spmm(n, power=False):
    graph, x = random_graph(n, power), noise(4, n, 64)
    out = torch.zeros_like(x)

    def way(multiply, index_type):
        a = to_csr(graph, index_type)
        return lambda: [multiply(a, x)]

    in_place = (lambda a, x: torch.addmm(out, a, x, beta=0, out=out), torch.int32)
    return [way(*w) for w in [*SPARSE_PRODUCTS, in_place]]


def spmm_with_gradients(n, power=False):
    graph, x, g = random_graph(n, power), noise(4, n, 64).requires_grad_(), noise(5, n, 64)

    def way(multiply, index_type):
        a = to_csr(graph, index_type).requires_grad_()

        def run():
            y = multiply(a, x)
            da, dx = torch.autograd.grad((y * g).sum(), [a, x])
            return [y, da.values(), dx]

        return run

    return [way(*w) for w in SPARSE_PRODUCTS]


def gcn(args):
    def scaled(m, power):
        return scipy.sparse.diags(np.maximum(np.asarray(m.sum(1)).ravel(), 1) ** power)

    links, words = (scipy.io.mmread(args.cora / name).tocsr() for name in ("adjacency.mtx", "features.mtx"))
    links = links + scipy.sparse.identity(links.shape[0])
    links, words = scaled(links, -0.5) @ links @ scaled(links, -0.5), scaled(words, -1.0) @ words
    labels, train = (torch.from_numpy(np.loadtxt(args.cora / name, dtype=np.int64)) for name in ("labels.txt", "train.txt"))
    targets = labels[train]

    def way(multiply, index_type):
        a, x = to_csr(links, index_type), to_csr(words, index_type)

        def run():
            shapes = [(x.shape[1], 16), (16, int(labels.max()) + 1)]
            w1, w2 = (nn.init.xavier_uniform_(torch.empty(s)).requires_grad_() for s in shapes)
            optimizer = torch.optim.Adam([{"params": [w1], "weight_decay": 5e-4}, {"params": [w2]}], lr=0.01, fused=True)
            for _ in range(200):
                optimizer.zero_grad()
                dropped = torch.sparse_csr_tensor(x.crow_indices(), x.col_indices(), F.dropout(x.values()), x.shape)
                hidden = F.dropout(multiply(a, multiply(dropped, w1)).relu_())
                loss = F.cross_entropy(multiply(a, hidden @ w2)[train], targets)
                loss.backward()
                optimizer.step()
            return [loss]

        return run

    return [way(*w) for w in SPARSE_PRODUCTS]


def mlp():
    return nn.Sequential(nn.Flatten(), nn.Linear(784, 512), nn.ReLU(True), nn.Linear(512, 10))


def cnn():
    def block(channels_in, channels_out):
        return [nn.Conv2d(channels_in, channels_out, 3, padding=1), nn.ReLU(True), nn.MaxPool2d(2)]

    return nn.Sequential(*block(1, 32), *block(32, 64), nn.Flatten(), nn.Linear(3136, 128), nn.ReLU(True), nn.Linear(128, 10))


def initialise_as_nn_does(layer):
    if isinstance(layer, (nn.Conv2d, nn.Linear)):
        (nn.init.kaiming_uniform_ if isinstance(layer, nn.Conv2d) else nn.init.xavier_uniform_)(layer.weight)
        nn.init.zeros_(layer.bias)


def epoch(args, new_model, count, layouts, rank=None):
    """With a rank, this is one of two processes that share each batch."""

    def read(name, header):
        return torch.from_numpy(np.frombuffer(gzip.open(args.images / name).read(), np.uint8, offset=header).copy())

    images = read("train-images-idx3-ubyte.gz", 16).reshape(-1, 1, 28, 28)[:count] / 255
    labels = read("train-labels-idx1-ubyte.gz", 8)[:count].long()

    def way(layout):
        def run():
            model = new_model().apply(initialise_as_nn_does).to(memory_format=layout)
            batches = torch.randperm(count, generator=torch.Generator().manual_seed(1)).split(128)
            if rank is not None:
                model = nn.parallel.DistributedDataParallel(model, gradient_as_bucket_view=True)
                batches = [batch.chunk(2)[rank] for batch in batches]
            optimizer = torch.optim.Adam(model.parameters(), lr=1e-3, fused=True)
            total = torch.zeros(())
            for batch in batches:
                optimizer.zero_grad()
                loss = F.cross_entropy(model(images[batch]), labels[batch])
                loss.backward()
                optimizer.step()
                total += loss.detach() * len(batch)
            return [total / sum(map(len, batches))]

        return run

    return [way(layout) for layout in layouts]


def epoch_on_two_ranks(args):
    """DistributedDataParallel on Gloo. The second rank is a child, which runs each way that the first does."""
    torch.set_num_threads(1)
    os.environ.setdefault("GLOO_SOCKET_IFNAME", "lo")
    folder = tempfile.mkdtemp()
    told, tell = os.pipe()
    rank = int(os.fork() == 0)
    sys.stdout = os.fdopen(os.dup(1), "w")  # Gloo's greeting must not pass for a reply
    os.dup2(os.open(os.devnull, os.O_WRONLY), 1)
    torch.distributed.init_process_group("gloo", init_method=f"file://{folder}/store", rank=rank, world_size=2)
    ways = epoch(args, cnn, 6_400, [torch.contiguous_format, torch.channels_last], rank)
    if rank == 1:
        os.close(tell)
        while number := os.read(told, 1):
            ways[number[0]]()
        shutil.rmtree(folder)
        os._exit(0)

    def on_both(number):
        os.write(tell, bytes([number]))
        return ways[number]()

    return [lambda number=number: on_both(number) for number in range(len(ways))]


class LastState(nn.Module):
    def __init__(self, layer):
        super().__init__()
        self.layer = layer

    def forward(self, x):
        return self.layer(x)[0][:, -1]


# Each of these returns a model of case_layers.go without its last layer, the width of its output, and the shape of a batch.


def recurrent(kind, depth, units, steps, features, batch):
    return [LastState(kind(features, units, depth, batch_first=True))], units, (batch, steps, features)


def conv1d(filters, steps, features):
    layers = [nn.Conv1d(features, filters, 5), nn.ReLU(True), nn.Conv1d(filters, filters, 3), nn.ReLU(True), nn.Flatten()]
    return layers, filters * (steps - 6), (32, features, steps)


def conv2d(filters, side):
    def block(channels):
        return [nn.Conv2d(channels, filters, 3, padding=1), nn.BatchNorm2d(filters), nn.ReLU(True)]

    return [*block(3), *block(filters), nn.AdaptiveAvgPool2d(1), nn.Flatten()], filters, (32, 3, side, side)


LAYER_MODELS = {
    "lstm-40": lambda: recurrent(nn.LSTM, 1, 40, 300, 8, 32),
    "lstm-128": lambda: recurrent(nn.LSTM, 1, 128, 100, 64, 8),
    "lstm-256": lambda: recurrent(nn.LSTM, 1, 256, 50, 128, 64),
    "stacked-32": lambda: recurrent(nn.LSTM, 2, 32, 200, 4, 64),
    "stacked-96": lambda: recurrent(nn.LSTM, 2, 96, 80, 16, 32),
    "gru-48": lambda: recurrent(nn.GRU, 1, 48, 60, 16, 32),
    "gru-256": lambda: recurrent(nn.GRU, 1, 256, 50, 128, 64),
    "conv1d-32": lambda: conv1d(32, 200, 8),
    "conv1d-128": lambda: conv1d(128, 100, 64),
    "conv2d-16": lambda: conv2d(16, 32),
    "conv2d-64": lambda: conv2d(64, 16),
}


def layers(describe, training):
    torch.set_flush_denormal(True)  # fading gradients would slow it down

    def way(layout):
        body, width, shape = describe()
        model = nn.Sequential(*body, nn.Linear(width, 16)).to(memory_format=layout).train(training)
        xs = [x.to(memory_format=layout) for x in noise(1, 8, *shape)]
        ys = noise(2, 8, shape[0], 16, scale=8)
        optimizer = torch.optim.Adam(model.parameters(), lr=1e-6, fused=True)

        def steps():
            total = torch.zeros(())
            for x, y in zip(xs, ys):
                optimizer.zero_grad()
                loss = F.mse_loss(model(x), y)
                loss.backward()
                optimizer.step()
                total += loss.detach()
            return [total / len(xs)]

        @torch.inference_mode()
        def predictions():
            return [torch.stack([model(x) for x in xs]) - ys]

        return steps if training else predictions

    images = len(describe()[2]) == 4
    return [way(layout) for layout in [torch.contiguous_format] + images * [torch.channels_last]]


CASES = {
    **{f"layers/{name}/step": lambda _, m=m: layers(m, True) for name, m in LAYER_MODELS.items()},
    **{f"layers/{name}/predict": lambda _, m=m: layers(m, False) for name, m in LAYER_MODELS.items()},
    "f32/mul_mat": lambda _: product(noise(2, 1024, 1024), noise(1, 1024, 1024).T),
    "f32/out_prod": lambda _: product(noise(2, 256, 512).T, noise(1, 256, 784)),
    "tanh": tanh,
    "soft_max": soft_max,
    "step/static": step,
    "step/dynamic": step,
    "spmm/uniform": lambda _: spmm(100_000),
    "spmm/power": lambda _: spmm(100_000, power=True),
    "spmm/uniform-grad": lambda _: spmm_with_gradients(100_000),
    "spmm/power-grad": lambda _: spmm_with_gradients(100_000, power=True),
    "large/spmm": lambda _: spmm(1_000_000),
    "gcn": gcn,
    "ranks/cnn": epoch_on_two_ranks,
    "epoch/mlp": lambda args: epoch(args, mlp, 60_000, [torch.contiguous_format]),
    "epoch/cnn": lambda args: epoch(args, cnn, 6_400, [torch.contiguous_format, torch.channels_last]),
}


def seconds_for(run, runs):
    start = time.perf_counter()
    for _ in range(runs):
        run()
    return (time.perf_counter() - start) / runs


def best_time(run):
    """Returns the least time of several runs, or of one if it is long."""
    times = [seconds_for(run, 1)]
    while sum(times) < 0.3 and len(times) < 5:
        times.append(seconds_for(run, 1))
    return min(times)


def main():
    parser = argparse.ArgumentParser()
    parser.add_argument("--threads", type=int)
    for folder in ("--cora", "--images", "--onnx"):
        parser.add_argument(folder, type=Path)
    parser.add_argument("case", choices=CASES)
    args = parser.parse_args()
    torch.set_num_threads(args.threads)

    ways = CASES[args.case](args)
    run = min(ways, key=best_time) if len(ways) > 1 else ways[0]
    torch.manual_seed(1)  # only now, as the number of trial runs varies
    start = time.perf_counter()
    results = run()
    first = {"seconds": time.perf_counter() - start, "check": norm(*results), "note": f"PyTorch {torch.__version__}"}
    print(json.dumps(first), flush=True)
    for line in sys.stdin:
        print(json.dumps({"seconds": seconds_for(run, int(line))}), flush=True)


if __name__ == "__main__":
    main()
