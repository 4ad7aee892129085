"""Times one of the networks of sizes.json in PyTorch. usage: torch_composed.py WORKLOAD THREADS"""

import sys
from collections.abc import Callable
from itertools import pairwise
from types import SimpleNamespace as Sizes

import torch
from timing import report, sizes_of, time_us
from torch import nn
from torch.nn import functional as F

Job = tuple[nn.Module, Callable[[], torch.Tensor]]


def tanh_net(*sizes: int) -> nn.Module:
    return nn.Sequential(*[m for a, b in pairwise(sizes) for m in (nn.Linear(a, b), nn.Tanh())][:-1])


def policy(s: Sizes) -> Job:
    """PPO's clipped loss for a Gaussian policy, plus the critic's squared error."""
    actor, critic = tanh_net(s.inputs, s.width, s.width, s.outputs), tanh_net(s.inputs, s.width, s.width, 1)
    net = nn.ModuleList([actor, critic])
    log_std = nn.Parameter(torch.zeros(s.outputs))
    net.register_parameter("log_std", log_std)
    x, action, (old, advantage, value) = (
        torch.randn(s.batch, s.inputs),
        torch.randn(s.batch, s.outputs),
        torch.randn(3, s.batch),
    )

    def loss() -> torch.Tensor:
        z = (action - actor(x)) * torch.exp(-log_std)
        ratio = torch.exp((-0.5 * z * z - log_std).sum(1) - old)
        gain = torch.minimum(ratio * advantage, ratio.clamp(0.8, 1.2) * advantage)
        return F.mse_loss(critic(x)[:, 0], value) - gain.mean()

    return net, loss


def pinn(s: Sizes) -> Job:
    """The squared residual of Burgers' equation."""
    net, points = tanh_net(2, *[s.width] * s.depth, 1), torch.randn(s.batch, 2, requires_grad=True)

    def loss() -> torch.Tensor:
        u = net(points)[:, 0]
        ut, ux = torch.autograd.grad(u.sum(), points, create_graph=True)[0].unbind(1)
        uxx = torch.autograd.grad(ux.sum(), points, create_graph=True)[0][:, 1]
        return torch.square(ut + u * ux - 0.01 * uxx).mean()

    return net, loss


def gru(s: Sizes) -> Job:
    cell, head = nn.GRU(s.inputs, s.width, batch_first=True), nn.Linear(s.width, 1)
    x, y = torch.randn(s.batch, s.length, s.inputs), torch.randn(s.batch, s.length, 1)
    return nn.ModuleList([cell, head]), lambda: F.mse_loss(head(cell(x)[0]), y)


def lstm(s: Sizes) -> Job:
    cell, head = nn.LSTM(s.inputs, s.width, batch_first=True), nn.Linear(s.width, s.outputs)
    x, y = torch.randn(s.batch, s.length, s.inputs), torch.randint(s.outputs, (s.batch * s.length,))
    return nn.ModuleList([cell, head]), lambda: F.cross_entropy(head(cell(x)[0]).flatten(0, 1), y)


class Block(nn.Module):
    def __init__(self, width: int, heads: int) -> None:
        super().__init__()
        self.heads, self.out = heads, nn.Linear(width, width)
        self.qkv = nn.Sequential(nn.LayerNorm(width), nn.Linear(width, 3 * width))
        self.mlp = nn.Sequential(
            nn.LayerNorm(width), nn.Linear(width, 4 * width), nn.GELU(), nn.Linear(4 * width, width)
        )

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        q, k, v = self.qkv(x).unflatten(2, (3, self.heads, -1)).permute(2, 0, 3, 1, 4)
        x = x + self.out(F.scaled_dot_product_attention(q, k, v, is_causal=True).transpose(1, 2).flatten(2))
        return torch.add(x, self.mlp(x))


def transformer(s: Sizes) -> Job:
    blocks = [Block(s.width, s.heads) for _ in range(s.depth)]
    net = nn.Sequential(nn.Embedding(s.outputs, s.width), *blocks, nn.LayerNorm(s.width), nn.Linear(s.width, s.outputs))
    x, y = torch.randint(s.outputs, (2, s.batch, s.length))
    return net, lambda: F.cross_entropy(net(x).flatten(0, 1), y.flatten())


def wavenet(s: Sizes) -> Job:
    """Gated causal convolutions whose dilation doubles."""
    first, last = nn.Conv1d(1, s.width, 1), nn.Conv1d(s.width, 1, 1)
    gates = [nn.Conv1d(s.width, 2 * s.width, 3, dilation=2**i) for i in range(s.depth)]
    mixes = [nn.Conv1d(s.width, s.width, 1) for _ in gates]
    x, y = torch.randn(2, s.batch, 1, s.length)

    def loss() -> torch.Tensor:
        h = first(x)
        for gate, mix in zip(gates, mixes, strict=True):
            a, b = gate(F.pad(h, (2 * gate.dilation[0], 0))).chunk(2, 1)
            h = h + mix(torch.tanh(a) * torch.sigmoid(b))
        return F.mse_loss(last(h), y)

    return nn.ModuleList([first, last, *gates, *mixes]), loss


def mobile(s: Sizes) -> Job:
    """Inverted residual blocks: widen four times, depthwise 3x3, narrow."""

    def conv(a: int, b: int, kernel: int = 1, groups: int = 1) -> nn.Module:
        return nn.Sequential(nn.Conv2d(a, b, kernel, padding=kernel // 2, groups=groups, bias=False), nn.BatchNorm2d(b))

    w = s.width
    blocks = [
        nn.Sequential(conv(w, 4 * w), nn.SiLU(), conv(4 * w, 4 * w, 3, 4 * w), nn.SiLU(), conv(4 * w, w))
        for _ in range(s.depth)
    ]
    stem, head = conv(3, w, 3), nn.Linear(w, s.outputs)
    x = torch.randn(s.batch, 3, s.length, s.length).to(memory_format=torch.channels_last)
    y = torch.randint(s.outputs, (s.batch,))

    def loss() -> torch.Tensor:
        h = stem(x)
        for block in blocks:
            h = h + block(h)
        return F.cross_entropy(head(h.mean((2, 3))), y)

    return nn.ModuleList([stem, head, *blocks]).to(memory_format=torch.channels_last), loss


def embedding(s: Sizes) -> Job:
    """A bag of words under plain SGD, which needs to touch only the rows that were read."""
    table, head = nn.Embedding(s.inputs, s.width, sparse=True), nn.Linear(s.width, s.outputs)
    x, y = torch.randint(s.inputs, (s.batch, s.length)), torch.randint(s.outputs, (s.batch,))
    return nn.ModuleList([table, head]), lambda: F.cross_entropy(head(table(x).mean(1)), y)


def main(name: str, threads: str) -> None:
    torch.set_flush_denormal(True)  # as cotan does, and before any thread starts, so that all inherit it
    torch.set_num_threads(int(threads))
    net, loss = globals()[name](sizes_of(name))
    weights = list(net.parameters())
    optimizer = torch.optim.SGD(weights, 1e-3) if name == "embedding" else torch.optim.Adam(weights, fused=True)

    def step() -> None:
        optimizer.zero_grad()
        loss().backward(inputs=weights)
        optimizer.step()

    report(name, time_us(step))


if __name__ == "__main__":
    main(*sys.argv[1:])
