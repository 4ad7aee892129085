"""Times linear algebra, spectra and three jobs that use them beside PyTorch and JAX, and prints the ratios as Markdown.

Each result is checked against PyTorch's. A time is the median of its calls, and the least of those over the rounds.
"""

import argparse
import ctypes
import math
import statistics
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import jax.scipy.linalg
import torch
from safetensors.torch import save_file
from torch import Tensor, nn
from torch.nn import functional as F

ROUNDS = 2
M_TRIM_THRESHOLD, M_MMAP_MAX = -1, -4
RESOLUTIONS = [(1024, 120, 600), (2048, 240, 1200), (512, 50, 240)]


class Workload(NamedTuple):
    name: str
    inputs: list[Tensor]
    in_torch: Callable[..., Tensor | None]
    in_jax: Callable[..., Any] | None = None


def stft_loss(x: Tensor, y: Tensor, windows: dict[int, Tensor]) -> Tensor:
    total = torch.zeros(())
    for size, hop, width in RESOLUTIONS:
        spectra = [signal.stft(size, hop, width, windows[width], return_complex=True) for signal in (x, y)]
        p, t = ((z.real.square() + z.imag.square()).clamp(min=1e-8).sqrt() for z in spectra)
        total = total + torch.linalg.vector_norm(p - t) / torch.linalg.vector_norm(t) + (p / t).log().abs().mean()
    return total / len(RESOLUTIONS)


class WaveNet(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.first, self.last = nn.Conv1d(1, 16, 1), nn.Conv1d(16, 1, 1)
        self.gates = nn.ModuleList(nn.Conv1d(16, 32, 3, dilation=2**i) for i in range(8))
        self.mixes = nn.ModuleList(nn.Conv1d(16, 16, 1) for _ in range(8))

    def forward(self, x: Tensor) -> Any:
        h = self.first(x[:, None])
        for i, (gate, mix) in enumerate(zip(self.gates, self.mixes, strict=True)):
            a, b = gate(F.pad(h, (2 << i, 0))).chunk(2, 1)
            h = h + mix(a.tanh() * b.sigmoid())
        return self.last(h)[:, 0]


class Recurrent(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.cells, self.last = nn.LSTM(1, 32, batch_first=True), nn.Linear(32, 1)

    def forward(self, x: Tensor) -> Any:
        return self.last(self.cells(x[..., None])[0])[..., 0]


def gaussian_process(xp: Any, cholesky: Any, substitute: Any, logarithms: Any, x: Any, y: Any) -> Any:
    scaled = x / xp.exp(logarithms[0])
    kernel = xp.exp(logarithms[1] - 0.5 * (scaled[:, None] - scaled) ** 2)
    factor = cholesky(kernel + xp.exp(logarithms[2]) * xp.eye(len(y), dtype=y.dtype))
    return 0.5 * (substitute(factor, y[:, None]) ** 2).sum() + xp.log(xp.diagonal(factor)).sum()


def with_gradient(loss: Callable[..., Tensor]) -> Callable[..., Tensor]:
    def gradient(first: Tensor, *others: Tensor) -> Tensor:
        first = first.detach().requires_grad_()
        return torch.autograd.grad(loss(first, *others), first)[0]

    return gradient


torch_triangular = partial(torch.linalg.solve_triangular, upper=False)
jax_triangular = partial(jax.scipy.linalg.solve_triangular, lower=True)


def jobs() -> Iterator[Workload]:
    """An Adam step on the error-to-signal ratio plus the STFT loss, that loss's gradient alone, and a likelihood's."""
    loss = partial(stft_loss, windows={width: torch.hann_window(width) for _, _, width in RESOLUTIONS})
    sounds = [torch.randn(8, 8192), torch.randn(8, 8192)]

    def step(net: nn.Module, adam: torch.optim.Optimizer, x: Tensor, y: Tensor) -> None:
        adam.zero_grad()
        prediction = net(x)
        ((prediction - y).square().sum() / y.square().sum() + loss(prediction, y)).backward()
        adam.step()

    for name, net in (("amplifier_wavenet", WaveNet()), ("amplifier_lstm", Recurrent())):
        yield Workload(name, sounds, partial(step, net, torch.optim.Adam(net.parameters(), fused=True)))
    yield Workload("stft_loss", sounds, with_gradient(loss))
    yield Workload(
        "gaussian_process",
        [torch.tensor([0.0, 0.0, -3.0]).double(), 10 * torch.rand(200).double(), torch.randn(200).double()],
        with_gradient(partial(gaussian_process, torch, torch.linalg.cholesky, torch_triangular)),
        jax.value_and_grad(partial(gaussian_process, jnp, jnp.linalg.cholesky, jax_triangular)),
    )


def functions() -> Iterator[Workload]:
    for batch, n, dtype in (((), 3, torch.float64), ((10000,), 3, torch.float32), ((1000,), 12, torch.float32),
                            ((), 200, torch.float64), ((), 1000, torch.float64)):
        noise = torch.randn(*batch, n, n, dtype=dtype)
        a = torch.linalg.qr(noise)[0].contiguous() + noise / (4 * math.sqrt(n))
        definite, b = a @ a.mT + torch.eye(n), torch.randn(*batch, n, 1, dtype=dtype)
        yield Workload("solve", [a, b], torch.linalg.solve, jnp.linalg.solve)
        yield Workload("solve_triangular", [definite, a], torch_triangular, jax_triangular)
        yield Workload("cholesky", [definite], torch.linalg.cholesky, jnp.linalg.cholesky)
        yield Workload("inverse", [a], torch.linalg.inv, jnp.linalg.inv)
        yield Workload("log_determinant", [a], lambda m: m.slogdet()[1], lambda m: jnp.linalg.slogdet(m)[1])
        yield Workload("trace", [a], lambda m: m.diagonal(0, -2, -1).sum(-1), jnp.linalg.trace)
    for shape in ((3,), (100000, 3)):
        yield Workload("cross", [torch.randn(shape), torch.randn(shape)], torch.linalg.cross, jnp.cross)
        for name in ("tan", "asin", "acos", "atan"):
            yield Workload(name, [2 * torch.rand(shape) - 1], getattr(torch, name), getattr(jnp, name))
    for shape in ((16,), (10000, 16), (1024,), (256, 1024), (256, 400), (256, 1009), (48000,), (1 << 20,)):
        x = torch.randn(shape)
        yield Workload("rfft", [x], lambda s: torch.view_as_real(torch.fft.rfft(s)), jnp.fft.rfft)
        if shape[-1] % 2 == 0:
            spectrum = torch.view_as_real(torch.fft.rfft(x))
            yield Workload("irfft", [spectrum], lambda s: torch.fft.irfft(torch.view_as_complex(s)))
    for shape, size in (((1024,), 64), ((16, 48000), 1024)):
        yield Workload(
            "stft",
            [torch.randn(shape), torch.hann_window(size)],
            lambda s, w: torch.view_as_real(s.stft(len(w), window=w, return_complex=True)),
        )


def median_us(work: Callable[[], object]) -> float:
    work()
    times: list[float] = []
    end = time.perf_counter() + 0.3
    while (start := time.perf_counter()) < end or len(times) < 7:
        work()
        times.append(time.perf_counter() - start)
    return 1e6 * statistics.median(times)


def times_of(workload: Workload, command: list[str | Path], path: Path) -> dict[str, float]:
    """PyTorch's is the better of one thread's and of all."""
    name, inputs, in_torch, in_jax = workload
    stored = {f"x{i}": x for i, x in enumerate(inputs)} | ({} if (y := in_torch(*inputs)) is None else {"y": y})
    save_file({key: x.contiguous().clone() for key, x in stored.items()}, path)
    arrays = [jnp.asarray(x.numpy()) for x in inputs]
    jitted = jax.jit(in_jax) if in_jax else None
    threads = torch.get_num_threads()
    times: dict[str, list[float]] = {"PyTorch": [], "cotan": []}
    for _ in range(ROUNDS):
        for count in sorted({1, threads}):
            torch.set_num_threads(count)
            times["PyTorch"].append(median_us(lambda: in_torch(*inputs)))
        if jitted is not None:
            times.setdefault("JAX", []).append(median_us(lambda: jax.block_until_ready(jitted(*arrays))))
        time.sleep(0.25)  # until the peers' idle threads have stopped spinning
        times["cotan"].append(float(subprocess.check_output([*command, name, path])))
    return {who: min(own) for who, own in times.items()}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help="the workloads, such as solve or gaussian_process: all otherwise")
    parser.add_argument("--program", type=Path, default=Path(__file__).resolve().parents[2] / "build/bin/scientific_bench")
    args = parser.parse_args()
    for option, value in ((M_MMAP_MAX, 0), (M_TRIM_THRESHOLD, 2**31 - 1)):  # the peers are faster when malloc keeps its pages
        ctypes.CDLL(None).mallopt(option, value)
    jax.config.update("jax_enable_x64", True)
    torch.set_flush_denormal(True)
    torch.manual_seed(0)
    workloads = [*jobs(), *functions()]
    if unknown := set(args.names) - {workload.name for workload in workloads}:
        parser.error(f"there is no workload {', '.join(sorted(unknown))}")

    print("| workload | input | cotan, µs | fastest peer | its time, µs | ratio |\n|---|---|--:|---|--:|--:|")
    with tempfile.TemporaryDirectory() as folder:
        for workload in workloads:
            if args.names and workload.name not in args.names:
                continue
            times = times_of(workload, [args.program], Path(folder) / "data.safetensors")
            ours = times.pop("cotan")
            theirs, peer = min((value, who) for who, value in times.items())
            largest = max(workload.inputs, key=Tensor.numel)
            size = f"f{8 * largest.element_size()}{list(largest.shape)}".replace(" ", "")
            print(f"| `{workload.name}` | {size} | {ours:,.2f} | {peer} | {theirs:,.1f} | {theirs / ours:.2f} |", flush=True)


if __name__ == "__main__":
    main()
