"""Times imported models on one thread, and prints the ratios as Markdown.

A Predictor is timed beside ONNX Runtime with bound arrays, and an SGD step beside PyTorch. They take turns, and a time is
the least over the rounds.
"""

import argparse
import math
import statistics
import subprocess
import tempfile
import time
import warnings
from collections.abc import Callable
from pathlib import Path

import numpy as np
import onnxruntime
import torch
import torch_models
from safetensors.torch import save_file

ROUNDS = 3


def microseconds_of(work: Callable[[], object]) -> float:
    """As in bench/imported.cpp."""
    least, end = math.inf, time.perf_counter() + 0.15
    while (start := time.perf_counter()) < end:
        calls = 0
        while time.perf_counter() - start < 330e-6:
            work()
            calls += 1
        least = min(least, (time.perf_counter() - start) / max(calls, 1))
    return 1e6 * least


def measure(model: torch.nn.Module, x: torch.Tensor, program: Path, folder: Path) -> list[float]:
    """The times of ONNX Runtime, PyTorch, the Predictor and cotan's step."""
    path, sample = folder / "model.onnx", folder / "sample.safetensors"
    torch.onnx.export(model, (x,), path, input_names=["x"], output_names=["y"], dynamo=False)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    options.log_severity_level = 3
    session = onnxruntime.InferenceSession(path, options, providers=["CPUExecutionProvider"])
    y = session.run(None, {"x": x.numpy()})[0]
    save_file({"x": x, "y": torch.from_numpy(y)}, sample)
    binding = session.io_binding()
    binding.bind_cpu_input("x", x.numpy())
    binding.bind_output("y", "cpu", 0, y.dtype, y.shape, y.ctypes.data)
    optimizer = torch.optim.SGD(model.parameters(), 1e-6)

    def step() -> None:
        optimizer.zero_grad()
        model(x).square().mean().backward()
        optimizer.step()

    def one_round() -> list[float]:
        theirs = [microseconds_of(lambda: session.run_with_iobinding(binding)), microseconds_of(step)]
        return theirs + [float(word) for word in subprocess.check_output([program, path, sample]).split()]

    return list(np.min([one_round() for _ in range(ROUNDS)], axis=0))


def main() -> None:
    torch.set_num_threads(1)
    torch.set_flush_denormal(True)
    torch.manual_seed(0)
    warnings.simplefilter("ignore")
    models = dict(sorted(torch_models.models().items()))
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help=f"some of {', '.join(models)}")
    parser.add_argument("--program", type=Path, default=Path(__file__).resolve().parents[2] / "build/bin/imported_bench")
    args = parser.parse_args()
    if unknown := set(args.names) - set(models):
        parser.error(f"there is no model {', '.join(sorted(unknown))}")

    print("| model | `Predictor`, µs | ratio to ONNX Runtime | SGD step, µs | ratio to PyTorch |\n|---|--:|--:|--:|--:|")
    ratios = []
    for name in args.names or models:
        x, layers = models[name]
        with tempfile.TemporaryDirectory() as folder:
            runtime, eager, predictor, step = measure(torch.nn.Sequential(*layers).eval(), x, args.program, Path(folder))
        ratios.append((runtime / predictor, eager / step))
        print(f"| `{name}` | {predictor:,.1f} | {ratios[-1][0]:.2f} | {step:,.1f} | {ratios[-1][1]:.2f} |", flush=True)
    for label, summary in (("geometric mean", statistics.geometric_mean), ("worst", min)):
        inference, training = (summary(column) for column in zip(*ratios, strict=True))
        print(f"| {label} | | {inference:.2f} | | {training:.2f} |")


if __name__ == "__main__":
    main()
