"""Times exported C on one thread, in turns with a peer, checks its results, and prints the ratios as Markdown.

Models are timed beside ONNX Runtime, which gets bound inputs and outputs, its cheapest call from Python. Physics is
timed beside CasADi's C, compiled in the same way, and training steps beside cotan's library. All C is called from a loop
in C. A time is the least over the rounds.
"""

import argparse
import ctypes
import hashlib
import math
import re
import shlex
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterable
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import casadi
import casadi_models
import numpy as np
import onnx
import onnxruntime
from numpy.typing import NDArray

PEERS = Path(__file__).resolve().parent
FLAGS = ["-O2 -march=native", "-O2 -march=x86-64-v3"]
PHYSICS = ["cart_pole", "quadrotor", "cart_pole_mlp", "quadrotor_mlp"]
TRAINING = ["policy", "pinn", "gru", "lstm", "wavenet", "mobile", "embedding"]
CHECKED_CALLS = 3
ROUNDS = 15
ROUND_SECONDS = 0.005

Array = NDArray[Any]
# Makes that many calls.
Repeat = Callable[[int], object]


class Contest(NamedTuple):
    # What the C names start with.
    prefix: str
    source: Path
    inputs: list[Array]
    # The peer's outputs after CHECKED_CALLS.
    expected: list[Array]
    # Given the C compiler's command.
    peer: Callable[[str], Repeat]


# Each is prepared when its row is due.
Contests = dict[str, Callable[[], Contest]]


class Result(NamedTuple):
    ours: float
    theirs: float
    compile_seconds: float


def run(*command: str | Path) -> None:
    if subprocess.run(command).returncode != 0:
        raise SystemExit(f"error: {shlex.join(map(str, command))} failed")


def aligned(array: Array) -> Array:
    """A copy that starts a cache line, so that no time depends on the allocator's luck."""
    room = np.empty(array.nbytes + 64, np.uint8)
    copy = np.ndarray(array.shape, array.dtype, room, -room.ctypes.data % 64)
    copy[...] = array
    return copy


def loop_in_c(compiler: str, source: Path, start: str, call: str, arrays: list[Array]) -> Repeat:
    """Links an object with a loop over `call`, which finds its arguments in `arrays`. `start` goes before it."""
    loop, library = source.with_suffix(".loop.c"), source.with_suffix(".so")
    loop.write_text(f"""{start}
int repeat(void** arrays, int count) {{
  int status = 0;
  while (count-- > 0) status |= {call};
  return status;
}}
""")
    run(*shlex.split(compiler), "-fPIC", "-shared", "-Wl,-Bsymbolic", loop, source, "-lm", "-o", library)
    function = ctypes.CDLL(str(library)).repeat
    pointers = (ctypes.c_void_p * len(arrays))(*(array.ctypes.data for array in arrays))

    def repeat(count: int, _alive: object = arrays) -> None:
        if status := function(pointers, count):
            raise SystemExit(f"error: {source.name} returned {status}")

    return repeat


def object_of(compiler: str, source: Path) -> Path:
    return source.with_name(f"{source.stem}-{re.sub(r'[^a-zA-Z0-9]+', '_', compiler)}.o")


def compile_object(compiler: str, source: Path) -> float:
    """Returns the seconds that it took. As in a program, and unlike in a shared library, no symbol can be replaced."""
    start = time.perf_counter()
    run(*shlex.split(compiler), "-fPIC", "-fno-semantic-interposition", "-c", source, "-o", object_of(compiler, source))
    return time.perf_counter() - start


def seconds_a_call(repeat: Repeat, count: int) -> float:
    start = time.perf_counter()
    repeat(count)
    return (time.perf_counter() - start) / count


def least_in_turns(rivals: list[Repeat]) -> list[float]:
    counts = [1] * len(rivals)
    least = [math.inf] * len(rivals)
    for _ in range(ROUNDS):
        for i, rival in enumerate(rivals):
            least[i] = min(least[i], seconds_a_call(rival, counts[i]))
            counts[i] = math.ceil(ROUND_SECONDS / least[i])
    return least


def check(what: str, outputs: list[Array], expected: list[Array]) -> None:
    for number, (ours, theirs) in enumerate(zip(outputs, expected, strict=True)):
        tolerance = 1e-10 if theirs.dtype == np.float64 else 2e-4
        error = np.abs(ours.astype(float) - theirs).max()
        if not error <= tolerance * max(np.abs(theirs).max(), 0.01):  # ONNX Runtime's sigmoid is off by 1e-7 near 0
            raise SystemExit(f"error: output {number} of {what} differs from the peer's by {error:.3g}")


def measure(contest: Contest, compiler: str) -> Result:
    prefix, source, inputs, expected, peer = contest
    compile_seconds = compile_object(compiler, source)
    outputs = [aligned(np.zeros_like(array)) for array in expected]
    start = f"""#include "{source.stem}.h"
static {prefix}_memory memory __attribute__((aligned(64)));
__attribute__((constructor)) static void start(void) {{ {prefix}_init(&memory); }}"""
    call = f"{prefix}_run(&memory{''.join(f', arrays[{i}]' for i in range(len(inputs + outputs)))})"
    ours = loop_in_c(compiler, object_of(compiler, source), start, call, inputs + outputs)
    ours(CHECKED_CALLS)
    check(f"{source.name} under {compiler}", outputs, expected)
    our_seconds, their_seconds = least_in_turns([ours, peer(compiler)])
    return Result(our_seconds, their_seconds, compile_seconds)


def beside_onnxruntime(args: argparse.Namespace, path: Path) -> Contest:
    """Both get a copy of the file whose shapes are fixed."""
    model = onnx.load(path)
    weights = {tensor.name for tensor in model.graph.initializer}
    given = dict(np.load(path.with_suffix(".npz"))) if path.with_suffix(".npz").exists() else {}
    shapes = {name: sizes.split(",") for name, _, sizes in (text.rpartition("=") for text in args.shape)}
    random = np.random.default_rng(0)
    feed = {}
    for port in (port for port in model.graph.input if port.name not in weights):
        axes = port.type.tensor_type.shape.dim
        shape = [int(size) for size in shapes.get(port.name, [max(axis.dim_value, 1) for axis in axes])]
        dtype = onnx.helper.tensor_dtype_to_np_dtype(port.type.tensor_type.elem_type)
        drawn = random.normal(size=shape) if dtype.kind == "f" else random.integers(2, size=shape)
        feed[port.name] = aligned(np.asarray(given.get(port.name, drawn), dtype))
        for axis, size in zip(axes, feed[port.name].shape, strict=True):
            axis.dim_value = size
    fixed, source = args.keep / f"{path.stem}.fixed.onnx", args.keep / f"{path.stem}.c"
    onnx.save(model, fixed)
    run(args.bin / "onnx_to_c", fixed, source, "--name", "model")

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    options.log_severity_level = 3
    session = onnxruntime.InferenceSession(fixed, options, providers=["CPUExecutionProvider"])
    expected = session.run(None, feed)
    binding = session.io_binding()
    for name, array in feed.items():
        binding.bind_cpu_input(name, array)
    outputs = [aligned(array) for array in expected]
    for port, array in zip(session.get_outputs(), outputs, strict=True):
        binding.bind_output(port.name, "cpu", 0, array.dtype, array.shape, array.ctypes.data)

    def repeat(count: int, _alive: object = outputs) -> None:
        for _ in range(count):
            session.run_with_iobinding(binding)

    return Contest("model", source, list(feed.values()), expected, lambda _: repeat)


def beside_casadi(args: argparse.Namespace, name: str) -> Contest:
    source = args.keep / f"{name}.c"
    run(args.bin / "export_models", name, source)
    step = casadi_models.linearized_step(name)
    generator = casadi.CodeGenerator("step")
    generator.add(step)
    text = generator.dump()
    # Compiling it can take minutes, so an object is reused for as long as the text stays the same.
    their_source = args.keep / f"casadi_{name}_{hashlib.sha256(text.encode()).hexdigest()[:8]}.c"
    their_source.write_text(text)
    inputs = [aligned(np.random.default_rng(i).uniform(-1, 1, step.nnz_in(i))) for i in range(2)]
    expected = [output.full() for output in step(*inputs)]

    def peer(compiler: str) -> Repeat:
        if not object_of(compiler, their_source).exists():
            compile_object(compiler, their_source)
        start = "int step(const double** inputs, double** outputs, long long* integers, double* work, int memory);"
        call = "step((const double**)arrays, (double**)arrays + 2, 0, arrays[5], 0)"
        arrays = [*inputs, *map(aligned, expected), np.zeros(step.sz_w())]
        return loop_in_c(compiler, object_of(compiler, their_source), start, call, arrays)

    return Contest(name, source, inputs, expected, peer)


def beside_library(args: argparse.Namespace, name: str) -> Contest:
    """The library is in a process of its own, which ends when its input is closed."""
    source = args.keep / f"train_{name}.c"
    command = [args.bin / "training_step", name, PEERS / "sizes.json", source]
    process = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)

    def answer() -> str:
        if not process.stdout or not (line := process.stdout.readline()):
            raise SystemExit(f"error: training_step {name} failed")
        return line

    def repeat(count: int) -> str:
        print(count, file=process.stdin, flush=True)
        return answer()

    inputs = [aligned(np.fromfile(f"{source}.input{i}", np.uint8)) for i in range(int(answer()))]
    loss = np.array(float(repeat(CHECKED_CALLS)), np.float32)
    return Contest(name, source, inputs, [loss], lambda _: repeat)


def torch_models(folder: Path) -> dict[str, Path]:
    script, stamp = PEERS / "torch_models.py", folder / "complete"
    if not stamp.exists() or stamp.stat().st_mtime < script.stat().st_mtime:
        folder.mkdir(exist_ok=True)
        run(sys.executable, "-W", "ignore", script, folder)
        stamp.touch()
    return {path.stem: path for path in sorted(folder.glob("*.onnx"))}


def print_row(label: str, peer: str, cells: Iterable[str]) -> None:
    print("|", " | ".join([label, peer, *cells]), "|", flush=True)


def print_table(peer: str, contests: Contests, compilers: list[str], inverse: bool = False) -> None:
    def ratio(result: Result) -> float:
        return result.ours / result.theirs if inverse else result.theirs / result.ours

    if not contests:
        return
    print(f"The C's time over that of {peer}:\n" if inverse else f"The time of {peer} over the C's:\n")
    print_row("model", f"{peer}, µs", (f"`{compiler}`" for compiler in compilers))
    print("|---|" + "--:|" * (1 + len(compilers)))
    rows = []
    for name, prepare in contests.items():
        contest = prepare()
        row = [measure(contest, compiler) for compiler in compilers]
        rows.append(row)
        theirs = 1e6 * min(result.theirs for result in row)
        print_row(f"`{name}`", f"{theirs:,.{3 if theirs < 1 else 1}f}", (f"{ratio(result):.2f}" for result in row))
    columns = list(zip(*rows, strict=True))
    for label, summary in (("geometric mean", statistics.geometric_mean), ("worst", max if inverse else min)):
        print_row(label, "", (f"{summary([ratio(cell) for cell in column]):.2f}" for column in columns))
    slowest = (max(zip((cell.compile_seconds for cell in column), contests, strict=True)) for column in columns)
    print_row("longest compile, s", "", (f"{seconds:.1f} (`{name}`)" for seconds, name in slowest))
    print()


def compare(args: argparse.Namespace) -> None:
    compilers = [f"{compiler} {flags}" for compiler in args.compilers.split(",") for flags in args.flags or FLAGS]
    files = {}
    physics: Contests = {}
    training: Contests = {}
    for name in args.names or ["models", "physics", "training"]:
        if name.endswith(".onnx"):
            files[Path(name).stem] = Path(name)
        elif name in ("physics", *PHYSICS):
            physics |= {one: partial(beside_casadi, args, one) for one in PHYSICS if name in ("physics", one)}
        elif name in ("training", *TRAINING):
            training |= {one: partial(beside_library, args, one) for one in TRAINING if name in ("training", one)}
        else:
            known = torch_models(args.keep / "onnx")
            if name not in ("models", *known):
                raise SystemExit(f"error: there is no model {name}, only {', '.join([*known, *PHYSICS, *TRAINING])}")
            files |= {one: path for one, path in known.items() if name in ("models", one)}
    print_table("ONNX Runtime", {name: partial(beside_onnxruntime, args, files[name]) for name in files}, compilers)
    print_table("CasADi", physics, compilers)
    print_table("the library", training, compilers, inverse=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "names",
        nargs="*",
        help="the tables `models`, `physics` and `training`; rows of them; or ONNX files, whose inputs are random "
        "unless an .npz file of the same stem has them",
    )
    parser.add_argument("--bin", type=Path, default=PEERS.parents[1] / "build/bin", help="where cotan's programs are")
    parser.add_argument("--compilers", default="gcc,clang-16", help="with commas between them")
    parser.add_argument("--flags", action="append", help=f"once for each column; otherwise {' and '.join(FLAGS)}")
    parser.add_argument("--shape", action="append", default=[], help="as in images=8,3,32,32; else open axes are 1")
    parser.add_argument("--keep", type=Path, help="a folder for the ONNX and C files; what peers made there is reused")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        args.keep = (args.keep or Path(scratch)).resolve()
        args.keep.mkdir(parents=True, exist_ok=True)
        compare(args)


if __name__ == "__main__":
    main()
