"""Times one workload in PyTorch, in both memory formats. `--export FILE` writes an inference workload as ONNX."""

import argparse
import statistics
from collections.abc import Callable
from itertools import pairwise

import torch
from timing import report, time_us
from torch import nn


def mlp(*sizes: int) -> nn.Module:
    hidden = [nn.Sequential(nn.Linear(a, b, bias=False), nn.BatchNorm1d(b), nn.ReLU()) for a, b in pairwise(sizes)]
    return nn.Sequential(*hidden, nn.Linear(sizes[-1], 10))


def conv_norm(inputs: int, outputs: int, kernel: int = 3, stride: int = 1) -> nn.Module:
    return nn.Sequential(nn.Conv2d(inputs, outputs, kernel, stride, kernel // 2, bias=False), nn.BatchNorm2d(outputs))


def cnn(inputs: int, first: int, second: int, hidden: int) -> nn.Module:
    blocks = [nn.Sequential(conv_norm(a, b), nn.ReLU(), nn.MaxPool2d(2)) for a, b in pairwise((inputs, first, second))]
    return nn.Sequential(*blocks, nn.Flatten(), mlp(second * 49, hidden))


class Block(nn.Module):
    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        stride = outputs // inputs
        self.body = nn.Sequential(conv_norm(inputs, outputs, 3, stride), nn.ReLU(), conv_norm(outputs, outputs))
        self.shortcut = nn.Identity() if stride == 1 else conv_norm(inputs, outputs, 1, stride)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return torch.relu(self.body(x) + self.shortcut(x))


def resnet20() -> nn.Module:
    blocks = [Block(a, b) for a, b in pairwise([16] * 4 + [32] * 3 + [64] * 3)]
    return nn.Sequential(conv_norm(3, 16), nn.ReLU(), *blocks, nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(64, 10))


WORKLOADS: dict[str, tuple[Callable[[], nn.Module], tuple[int, ...]]] = {
    "tiny": (lambda: mlp(16, 32, 32), (32, 16)),
    "mlp": (lambda: mlp(784, 256, 128), (128, 784)),
    "cnn": (lambda: cnn(1, 32, 64, 128), (64, 1, 28, 28)),
    "resnet20": (resnet20, (64, 3, 32, 32)),
    "odd_tiny": (lambda: mlp(13, 17, 17), (19, 13)),
    "odd_mlp": (lambda: mlp(300, 100, 50), (101, 300)),
    "odd_cnn": (lambda: cnn(3, 17, 50, 100), (37, 3, 28, 28)),
    "bn_dense": (lambda: nn.BatchNorm1d(512), (256, 512)),
    "bn_cache": (lambda: nn.BatchNorm2d(32), (32, 32, 14, 14)),
    "bn_large": (lambda: nn.BatchNorm2d(64), (64, 64, 56, 56)),
}


def make_step(name: str, layout: torch.memory_format) -> Callable[[], object]:
    make, shape = WORKLOADS[name]
    net = make().to(memory_format=layout)
    x = torch.randn(shape).to(memory_format=layout)
    if name.startswith("bn_"):
        dy = torch.randn_like(x.requires_grad_())
        return lambda: torch.autograd.grad(net(x), [x, *net.parameters()], dy)
    labels = torch.randint(10, shape[:1])
    if name.startswith("odd_"):
        optimizer: torch.optim.Optimizer = torch.optim.Adam(net.parameters(), fused=True)
    else:
        optimizer = torch.optim.SGD(net.parameters(), lr=1e-3, momentum=0.9, fused=True)

    def step() -> None:
        optimizer.zero_grad()
        nn.functional.cross_entropy(net(x), labels).backward()
        optimizer.step()

    return step


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workload")
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--export")
    args = parser.parse_args()
    torch.set_flush_denormal(True)  # as cotan does, and before any thread starts, so that all inherit it
    torch.set_num_threads(args.threads)
    make, shape = WORKLOADS[args.workload.removeprefix("infer_")]
    if args.export:
        torch.onnx.export(make().eval(), (torch.randn(1, *shape[1:]),), args.export, dynamo=False)
        return
    layouts = {"nchw": torch.contiguous_format} | ({"nhwc": torch.channels_last} if len(shape) == 4 else {})
    times = {key: time_us(make_step(args.workload, layout)) for key, layout in layouts.items()}
    medians = {key: statistics.median(own) for key, own in times.items()}
    report(args.workload, min(times.values(), key=statistics.median), **medians)


if __name__ == "__main__":
    main()
