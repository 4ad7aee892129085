"""The work that a step of each workload must do: operations in products and convolutions, or else bytes moved."""

import json
import math
from itertools import pairwise
from pathlib import Path
from types import SimpleNamespace as Sizes
from typing import NamedTuple

SIZES = json.loads((Path(__file__).parent / "peers/sizes.json").read_text())


class Work(NamedTuple):
    flop: float = 0  # in f32; one in f64 counts as two
    moved: float = 0  # bytes read and written
    footprint: int = 1 << 20  # bytes that those touch, which decides the cache that they come from


# A layer is its count of multiply-adds for one sample.


def dense(*widths: int) -> list[int]:
    return [a * b for a, b in pairwise(widths)]


def cnn(colours: int, first: int, second: int, hidden: int) -> list[int]:
    return [28 * 28 * 9 * colours * first, 14 * 14 * 9 * first * second, *dense(7 * 7 * second, hidden, 10)]


def resnet20() -> list[int]:
    layers = [32 * 32 * 9 * 3 * 16]
    for before, width in pairwise([16] + [16] * 3 + [32] * 3 + [64] * 3):
        pixels = (512 // width) ** 2
        layers += [pixels * 9 * before * width, pixels * 9 * width * width, pixels * before * width * (before != width)]
    return [*layers, 64 * 10]


def training(batch: int, layers: list[int]) -> Work:
    """Each layer has two gradients, but the first has none for its input."""
    return Work(2 * batch * (3 * sum(layers) - layers[0]))


def batch_norm(*shape: int) -> Work:
    """Forward it reads x twice and writes y. Backward it reads x and dy twice and writes dx."""
    return Work(moved=8 * 4 * math.prod(shape), footprint=4 * 4 * math.prod(shape))


def composed(name: str, s: Sizes) -> Work:
    w = s.width
    match name:
        case "policy":
            return training(s.batch, [2 * s.inputs * w, 2 * w * w, w * (s.outputs + 1)])
        case "pinn":  # the second derivative passes through each layer four times
            return training(4 * s.batch, dense(2, *[w] * s.depth, 1))
        case "gru":
            return training(s.batch * s.length, [3 * s.inputs * w, 3 * w * w, w])
        case "lstm":
            return training(s.batch * s.length, [4 * s.inputs * w, 4 * w * w, w * s.outputs])
        case "transformer":
            return training(s.batch * s.length, [0, s.depth * (12 * w + 2 * s.length) * w, w * s.outputs])
        case "wavenet":
            return training(s.batch * s.length, [w, s.depth * 7 * w * w, w])
        case "mobile":
            return training(s.batch * s.length**2, [27 * w, s.depth * (8 * w + 36) * w])
        case _:  # each row of the embedding is read, and then read and written
            return Work(moved=3 * 4 * s.batch * s.length * w, footprint=4 * s.batch * s.length * w)


MLP, SOLVER = dense(784, 256, 128, 10), dense(12, 64, 64, 12)
OWN = {
    "tiny": training(32, dense(16, 32, 32, 10)),
    "mlp": training(128, MLP),
    "cnn": training(64, cnn(1, 32, 64, 128)),
    "resnet20": training(64, resnet20()),
    "odd_tiny": training(19, dense(13, 17, 17, 10)),
    "odd_mlp": training(101, dense(300, 100, 50, 10)),
    "odd_cnn": training(37, cnn(3, 17, 50, 100)),
    "bn_dense": batch_norm(256, 512),
    "bn_cache": batch_norm(32, 32, 14, 14),
    "bn_large": batch_norm(64, 64, 56, 56),
    "jacobian": Work(4 * (1 + 12) * sum(SOLVER)),
    "hessian": Work(4 * (1 + 12) ** 2 * sum(SOLVER)),
    "sac": Work(2 * 128 * 16 * sum(dense(4, 64, 64, 1))),  # 16 passes through one of its networks
    "infer_tiny": Work(2 * sum(dense(16, 32, 32, 10))),
    "infer_mlp": Work(moved=4 * sum(MLP), footprint=4 * sum(MLP)),
    "infer_cnn": Work(2 * sum(cnn(1, 32, 64, 128))),
}


def work_of(workload: str) -> Work:
    name = workload.removesuffix("_layer")
    return OWN[name] if name in OWN else composed(name, Sizes(**SIZES[name]))
