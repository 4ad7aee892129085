"""What the Python peers share: the method of cotan_bench, and its output."""

import json
import statistics
import time
from collections.abc import Callable
from pathlib import Path
from types import SimpleNamespace


def sizes_of(workload: str) -> SimpleNamespace:
    return SimpleNamespace(**json.loads(Path(__file__).with_name("sizes.json").read_text())[workload])


def time_us(step: Callable[[], object]) -> list[float]:
    for _ in range(5):
        step()
    times: list[float] = []
    end = time.perf_counter() + 1.5
    while time.perf_counter() < end or len(times) < 7:
        start = time.perf_counter()
        step()
        times.append((time.perf_counter() - start) * 1e6)
    return sorted(times)


def report(workload: str, times: list[float], **more: float) -> None:
    row = {"workload": workload, "step_us": statistics.median(times), "p99_us": times[len(times) * 99 // 100]}
    print(json.dumps(row | more), flush=True)
