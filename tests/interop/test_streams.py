"""PyTorch's causal models through onnx_to_c --stream, in random blocks, beside PyTorch on the whole sequence."""

import ctypes
import itertools
import logging
import subprocess
import tempfile
import unittest
import warnings
from pathlib import Path

import numpy as np
import torch
import torch.nn.functional as F
from test_interop import run
from torch import nn
from torch.testing import assert_close


class Chomp(nn.Module):
    def __init__(self, size):
        super().__init__()
        self.size = size

    def forward(self, x):
        return x[:, :, : -self.size].contiguous()


class TemporalBlock(nn.Module):
    """Each convolution pads both ends, and the later one is then cut off."""

    def __init__(self, inputs, outputs, dilation):
        super().__init__()
        self.net = nn.Sequential()
        for width in (inputs, outputs):
            conv = nn.Conv1d(width, outputs, 3, padding=2 * dilation, dilation=dilation)
            self.net.extend([nn.utils.parametrizations.weight_norm(conv), Chomp(2 * dilation), nn.ReLU(), nn.Dropout(0.2)])
        self.skip = nn.Conv1d(inputs, outputs, 1) if inputs != outputs else nn.Identity()

    def forward(self, x):
        return (self.net(x) + self.skip(x)).relu()


class WaveNet(nn.Module):
    def __init__(self):
        super().__init__()
        self.first, self.last = nn.Conv1d(2, 4, 1), nn.Conv1d(4, 1, 1)
        self.wide = nn.ModuleList(nn.Conv1d(4, 8, 2, dilation=dilation) for dilation in (1, 4, 90))
        self.mix = nn.ModuleList(nn.Conv1d(4, 4, 1) for _ in self.wide)

    def forward(self, x):
        x, skips = self.first(x), 0
        for wide, mix in zip(self.wide, self.mix, strict=True):
            signal, gate = wide(F.pad(x, (wide.dilation[0], 0))).chunk(2, 1)
            gated = signal.tanh() * gate.sigmoid()
            x, skips = x + mix(gated), skips + gated
        return self.last(skips.relu())


class Recurrent(nn.Module):
    def __init__(self, kind, **options):
        super().__init__()
        self.reader, self.head = kind(2, 6, **options), nn.Linear(6, 1)

    def forward(self, x):
        return self.head(self.reader(x)[0])


class Conditioned(nn.Module):
    def __init__(self):
        super().__init__()
        self.conv = nn.Conv1d(1, 1, 3)

    def forward(self, x, gain):
        return self.conv(F.pad(gain * x, (2, 0)))


def models():
    """Each with the shape of its input, where None is the steps, and with its stride."""
    yield "TCN", nn.Sequential(TemporalBlock(2, 5, 1), TemporalBlock(5, 5, 2), TemporalBlock(5, 3, 4)), (1, 2, None), 1
    yield "WaveNet", WaveNet(), (1, 2, None), 1
    yield "GRU", Recurrent(nn.GRU, num_layers=2, batch_first=True), (1, None, 2), 1
    yield "LSTM", Recurrent(nn.LSTM), (None, 2, 2), 1
    yield "strided", nn.Sequential(nn.ConstantPad1d((2, 0), 0), nn.Conv1d(2, 3, 4, 2), nn.MaxPool1d(2)), (1, 2, None), 4


class Streams(unittest.TestCase):
    def setUp(self):
        torch.manual_seed(0)
        warnings.simplefilter("ignore")
        logging.disable(logging.WARNING)
        self.random = np.random.default_rng(0)
        self.folder = Path(self.enterContext(tempfile.TemporaryDirectory()))
        self.model = self.folder / "model.onnx"

    def export(self, net, x, axis, newer, is_open):
        if not is_open:
            sizes = {}
        elif newer:
            for recurrence in (torch.ops.aten.gru.input, torch.ops.aten.lstm.input):
                recurrence._dispatch_cache.clear()  # or after any earlier export, PyTorch unrolls it for one length
            sizes = {"dynamic_shapes": [{axis: torch.export.Dim.DYNAMIC}]}
        else:
            sizes = {"dynamic_axes": {"x": {axis: "steps"}}}
        torch.onnx.export(net, (x,), self.model, input_names=["x"], dynamo=newer, verbose=False, **sizes)

    def converted(self, *flags):
        source = Path(tempfile.mkdtemp(dir=self.folder)) / "model.c"
        run("onnx_to_c", self.model, source, *flags)
        strict = ["-std=c99", "-Wall", "-Wextra", "-Werror", "-shared", "-fPIC"]
        subprocess.run(["gcc", *strict, source, "-lm", "-o", source.with_suffix(".so")], check=True)
        return ctypes.CDLL(source.with_suffix(".so"))

    def check(self, library, x, whole, axis, stride=1):
        """Streams x twice, in other blocks."""
        memory = ctypes.create_string_buffer(library.model_memory_bytes())
        library.model_init(memory)
        length = x.size(axis) // stride
        for cuts in (3, 30):
            ends = [0, *sorted(self.random.integers(0, length, cuts).tolist()), length]
            for first, last in itertools.pairwise(ends):
                block = x.narrow(axis, first * stride, (last - first) * stride).contiguous()
                expected = whole.narrow(axis, first, last - first)
                found = torch.empty(expected.shape)
                arrays = [ctypes.c_void_p(array.data_ptr()) for array in (block, found)]
                self.assertEqual(library.model_stream(memory, *arrays, block.size(axis)), 0)
                assert_close(found, expected, rtol=1e-4, atol=1e-5)
            library.model_reset(memory)

    def test_streams_agree_with_the_whole_sequence(self):
        for (name, net, shape, stride), newer, is_open in itertools.product(models(), (False, True), (False, True)):
            with self.subTest(name, newer=newer, is_open=is_open):
                axis, x = shape.index(None), torch.randn([size or 400 for size in shape])
                self.export(net.eval(), x.narrow(axis, 0, 28).contiguous(), axis, newer, is_open)
                self.check(self.converted("--stream", axis), x, net(x).detach(), axis, stride)

    def test_a_bound_input_is_no_argument(self):
        net, x = Conditioned().eval(), torch.randn(1, 1, 200)
        torch.onnx.export(net, (x, torch.ones(1)), self.model, input_names=["x", "gain"], verbose=False)
        self.check(self.converted("--stream", -1, "--value", "gain=2.5"), x, net(x, 2.5).detach(), 2)

    def test_a_model_that_looks_ahead_is_refused(self):
        self.export(nn.Conv1d(1, 1, 3, padding=1), torch.randn(1, 1, 8), 2, newer=False, is_open=True)
        with self.assertRaisesRegex(AssertionError, "convolution.*reads later steps"):
            self.converted("--stream", 2)
