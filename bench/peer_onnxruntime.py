"""onnxruntime's side of the cases of case_onnx.go, with full optimisation: a worker as worker.go describes."""

import argparse
import json
import sys
import time
from pathlib import Path

import numpy as np
import onnx
import onnxruntime

TOKENS = 32


def main():
    parser = argparse.ArgumentParser()
    parser.add_argument("--threads", type=int)
    for folder in ("--cora", "--images", "--onnx"):
        parser.add_argument(folder, type=Path)
    parser.add_argument("case")
    args = parser.parse_args()
    model = args.case.split("/")[1]
    folder = args.onnx / model

    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_ALL
    options.intra_op_num_threads = args.threads
    session = onnxruntime.InferenceSession(folder / "model.onnx", options, providers=["CPUExecutionProvider"])
    names = [port.name for port in session.get_inputs()]
    first = [onnx.numpy_helper.to_array(onnx.load_tensor(folder / f"input_{i}.pb")) for i in range(len(names))]

    def run():
        inputs = first
        for _ in range(TOKENS if model == "llama" else 1):
            outputs = session.run(None, dict(zip(names, inputs)))
            inputs = first[:1] + outputs[1:]
        return outputs[0]

    def timed(runs):
        start = time.perf_counter()
        for _ in range(runs):
            result = run()
        seconds = (time.perf_counter() - start) / runs
        return {"seconds": seconds, "check": float(np.linalg.norm(result.astype(np.float64))), "note": f"onnxruntime {onnxruntime.__version__}"}

    print(json.dumps(timed(1)), flush=True)
    for line in sys.stdin:
        print(json.dumps(timed(int(line))), flush=True)


if __name__ == "__main__":
    main()
