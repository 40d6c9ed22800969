"""Times the GPU benchmark cases in PyTorch, and prints them beside the output of `go test -bench`.

Usage: peer.py GO_BENCHMARK_OUTPUT
"""

import re
import statistics
import sys
import time
import warnings
from collections import defaultdict
from pathlib import Path

import torch
import torch.nn.functional as F
from torch import nn

warnings.filterwarnings("ignore", "Sparse")
torch.backends.cuda.matmul.allow_tf32 = False


def microseconds(call):
    """Returns the median over five batches of calls that are queued one after another, each about 0.1 s long."""

    def batch(n):
        start = time.perf_counter()
        for _ in range(n):
            call()
        torch.cuda.synchronize()
        return (time.perf_counter() - start) / n

    batch(20)
    n = max(5, int(0.1 / batch(20)))
    return 1e6 * statistics.median(batch(n) for _ in range(5))


def noise(*shape):
    return torch.rand(shape, device="cuda") * 4 - 2


def blas():
    for n in (64, 1024, 4096):
        x, y, out = noise(n, n), noise(n, n), noise(n, n)
        yield f"BLAS/sgemm_{n}", "mm", lambda: torch.mm(x, y, out=out)
    a, x, y = noise(8192, 8192), noise(8192), noise(8192)
    yield "BLAS/sgemv_8192", "mv", lambda: torch.mv(a, x, out=y)
    yield "BLAS/sger_8192", "addr_", lambda: a.addr_(x, y, alpha=1e-3)


def spmm():
    nodes, entries, features = 200_000, 4_000_000, 128
    for name, power in (("uniform", 1), ("skewed", 3)):
        ends = (nodes * torch.rand(2, entries, dtype=torch.float64, device="cuda") ** power).long() * 7919 % nodes
        a = torch.sparse_coo_tensor(ends, noise(entries), (nodes, nodes)).coalesce().to_sparse_csr()
        narrow = torch.sparse_csr_tensor(a.crow_indices().int(), a.col_indices().int(), a.values(), a.shape)
        x, g = noise(nodes, features), noise(nodes, features)
        yield f"SpMM/{name}", "int64 indices", lambda: torch.sparse.mm(a, x)
        yield f"SpMM/{name}", "int32 indices", lambda: torch.sparse.mm(narrow, x)
        wrt = [a.requires_grad_(), x.requires_grad_()]
        yield f"SpMM/{name}_gradients", "autograd", lambda: torch.autograd.grad(torch.sparse.mm(a, x), wrt, g)


def training_step(**options):
    x, labels = noise(256, 784), torch.arange(256, device="cuda") % 10
    model = nn.Sequential(nn.Linear(784, 512), nn.ReLU(), nn.Linear(512, 10)).cuda()
    optimizer = torch.optim.AdamW(model.parameters(), weight_decay=0.01, **options)

    def step():
        optimizer.zero_grad()
        F.cross_entropy(model(x), labels).backward()
        optimizer.step()

    return step


def captured(step):
    with torch.cuda.stream(torch.cuda.Stream()):
        for _ in range(3):
            step()
    torch.cuda.synchronize()
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        step()
    return graph


def steps():
    yield "Step", "eager", training_step()
    yield "Step", "eager, fused AdamW", training_step(fused=True)
    step = training_step(fused=True, capturable=True)
    yield "Step", "CUDA graph, fused AdamW", captured(step).replay


def main():
    ours = defaultdict(list)
    for name, nanoseconds in re.findall(r"^Benchmark(\S+?)(?:-\d+)?\s+\d+\s+([\d.]+) ns/op", Path(sys.argv[1]).read_text(), re.M):
        ours[name].append(float(nanoseconds) / 1000)

    print(f"{torch.cuda.get_device_name()}, PyTorch {torch.__version__}, CUDA {torch.version.cuda}")
    print(f"{'case':24}{'ours, us':>10}  {'PyTorch':26}{'us':>8}{'ratio':>8}")
    for cases in (blas, spmm, steps):
        for case, how, call in cases():
            theirs = microseconds(call)
            for name, times in ours.items():
                if case in (name, name.split("/")[0]):
                    median = statistics.median(times)
                    print(f"{name:24}{median:10.1f}  {how:26}{theirs:8.1f}{theirs / median:8.2f}", flush=True)


if __name__ == "__main__":
    main()
