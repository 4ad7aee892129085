"""Ordinary PyTorch models through both of its exporters, and single ONNX operators beside ONNX Runtime."""

import copy
import ctypes
import itertools
import logging
import os
import subprocess
import tempfile
import unittest
import warnings
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import torch
import torch.nn.functional as F
from onnx import helper, numpy_helper
from safetensors.numpy import load_file as load_arrays
from safetensors.numpy import save_file as save_arrays
from safetensors.torch import load_file, save_file
from test_interop import Block, run
from torch import nn
from torch.testing import assert_close


class Model(nn.Module):
    """A function of the input and of some modules."""

    def __init__(self, function, *parts):
        super().__init__()
        self.function, self.parts = function, nn.ModuleList(parts)

    def forward(self, x):
        return self.function(x, *self.parts)


class Own(nn.Module):
    """A function of the input, of a Linear called `head` and of other members."""

    def __init__(self, function, **members):
        super().__init__()
        self.function, self.head = function, nn.Linear(3, 3)
        for name, member in members.items():
            setattr(self, name, member)

    def forward(self, x):
        return self.function(self, x)


def causal_attention(x, mix, out):
    query, key, value = mix(x).view(x.size(0), x.size(1), 3, 2, 4).permute(2, 0, 3, 1, 4)
    return out(F.scaled_dot_product_attention(query, key, value, is_causal=True).transpose(1, 2).flatten(2))


def masked_attention(x, mix):
    query, key, value = mix(x).chunk(3, -1)
    hidden = torch.ones(x.size(1), x.size(1), dtype=torch.bool).triu(1)
    weights = torch.einsum("bqd,bkd->bqk", query, key).masked_fill(hidden, -torch.inf).softmax(-1)
    return F.normalize(weights @ value, dim=-1)


def decoded(x, decoder):
    return decoder(x[:, :3], x, tgt_mask=nn.Transformer.generate_square_subsequent_mask(3))


def u_net(x, down, middle, up):
    skip = F.mish(down(x))
    deep = F.selu(middle(F.max_pool2d(skip, 2)))
    smooth = F.interpolate(deep, size=skip.shape[2:], mode="bilinear", align_corners=True)
    return up(torch.cat([skip, smooth, F.interpolate(deep, scale_factor=2)], 1) / 4)  # or SGD would diverge


def mobile_block(x, expand, squeeze, project):
    wide = expand(x)
    return x + project(wide * squeeze(wide))


def resampled(x, conv):
    y = conv(x)
    parts = [
        F.interpolate(y, scale_factor=scale, mode=mode, **options)
        for scale in (0.7, 1.5)
        for mode, options in [("nearest", {}), ("bilinear", {}), ("bilinear", {"align_corners": True}), ("bicubic", {})]
    ]
    return torch.cat([part.flatten(1) for part in parts], 1)


def routed(x, gate):
    weights, chosen = gate(x).softmax(-1).topk(2)
    spread = torch.zeros_like(x).scatter(2, chosen, weights)
    spread[:, 1:3] = x.gather(2, chosen).prod(-1, keepdim=True)[:, :2]
    return spread.cumsum(1) + x.logsumexp(-1, keepdim=True) + F.one_hot(x.argmax(-1), 8) + x.repeat(1, 2, 1)[:, 3:8]


def models():
    sequences, images = (3, 5, 8), (2, 4, 10, 6)
    first = {"batch_first": True}
    for kind in (nn.RNN, nn.GRU, nn.LSTM):
        stacked = kind(8, 6, 2, bidirectional=True, **first)
        yield f"two-way {kind.__name__}", Model(lambda x, r, head: head(r(x)[0]), stacked, nn.Linear(12, 2)), sequences
    yield "last state", Model(lambda x, r: r(x)[1][1][-1], nn.LSTM(8, 6, 2)), sequences
    yield "no bias", Model(lambda x, r: r(x)[0], nn.GRU(8, 6, bias=False)), sequences
    yield "given state", Model(lambda x, r: r(x, x[:1, :, :6].contiguous())[0], nn.GRU(8, 6)), sequences
    encoder = nn.TransformerEncoderLayer(8, 2, 16, 0.0, "gelu", norm_first=True, **first)
    yield "encoder", Model(lambda x, layer: layer(x), encoder), sequences
    yield "decoder", Model(decoded, nn.TransformerDecoderLayer(8, 2, 16, 0.0, **first)), sequences
    yield "causal attention", Model(causal_attention, nn.Linear(8, 24), nn.Linear(8, 8)), sequences
    yield "masked attention", Model(masked_attention, nn.Linear(8, 24)), sequences
    yield "routing", Model(routed, nn.Linear(8, 8)), sequences
    padded = [nn.Conv2d(*sizes, 3, padding=1, padding_mode=mode) for *sizes, mode in [(4, 3, "reflect"), (3, 5, "replicate"), (13, 2, "circular")]]
    yield "U-Net", Model(u_net, *padded), images
    expand = nn.Sequential(nn.Conv2d(4, 8, 1), nn.Hardswish(), nn.Conv2d(8, 8, 3, padding=1, groups=8), nn.Hardswish())
    squeeze = nn.Sequential(nn.AdaptiveAvgPool2d(1), nn.Conv2d(8, 2, 1), nn.ReLU(), nn.Conv2d(2, 8, 1), nn.Hardsigmoid())
    yield "MobileNetV3", Model(mobile_block, expand, squeeze, nn.Conv2d(8, 4, 1)), images
    yield "pixel shuffle", nn.Sequential(nn.PixelUnshuffle(2), nn.Conv2d(16, 18, 1), nn.CELU(2), nn.PixelShuffle(3)), images
    yield "resampling", Model(resampled, nn.Conv2d(4, 2, 1)), images


EXPORTERS = {"older": {"dynamo": False}, "newer": {"dynamo": True}, "unoptimized": {"dynamo": True, "optimize": False}}


def obscured_models():
    """Each with an input, and the exporters whose files cannot train as it does."""
    both, x = ("older", "newer"), torch.randn(2, 4, 3)
    tied = nn.Sequential(nn.Embedding(5, 3), nn.Tanh(), nn.Linear(3, 5, bias=False))
    tied[2].weight = tied[0].weight
    yield "tied weights", tied, torch.tensor([[1, 2, 4]]), both
    yield "untrained norms", nn.Sequential(nn.LayerNorm(3), nn.Linear(3, 3), nn.LayerNorm(3)), x, ("newer",)
    yield "untrained batch norm", nn.Sequential(nn.Linear(3, 3), nn.Tanh(), nn.BatchNorm1d(4)), x, both
    linear, norm = nn.Linear(3, 3), nn.LayerNorm(3)
    yield "clones", nn.Sequential(linear, nn.Tanh(), copy.deepcopy(linear)), x, both
    yield "layers called twice", nn.Sequential(linear, norm, nn.Tanh(), linear, norm), x, ()
    residual = nn.Sequential(Block(2, 4), nn.Flatten(), nn.Linear(16, 2))
    yield "untrained residual block", residual, torch.randn(2, 2, 4, 4), both
    started = Model(lambda x, cell: cell(x, cell.start.expand(1, 4, 2).contiguous())[0], nn.GRU(3, 2))
    started.parts[0].start = nn.Parameter(torch.zeros(1, 1, 2))
    yield "learned initial state", started, x, both
    yield "weight norm", nn.utils.parametrizations.weight_norm(nn.Linear(3, 2)), x, ("newer",)
    grouped = nn.GroupNorm(2, 4)
    for parameter in grouped.parameters():
        parameter.data += torch.randn(4)
    yield "group norm", grouped, x, ()
    zeroed = nn.Conv1d(4, 2, 1)
    nn.init.zeros_(zeroed.bias)
    yield "bias of zeros", zeroed, x, ("newer",)
    centred = Model(lambda x, head: head(x), nn.Linear(3, 2))
    centred.register_buffer("mean", torch.randn(3))
    centred.temperature = nn.Parameter(torch.tensor(1.5))
    centred.register_forward_pre_hook(lambda own, inputs: inputs[0] - own.mean)
    centred.register_forward_hook(lambda own, _, y: y * own.temperature)
    yield "stored mean", centred, x, ("older",)
    yield "function of a weight", Model(lambda x, layer: layer(x) * layer.bias.exp(), nn.Linear(3, 3)), x, ("newer",)
    yield "gain of 1", Own(lambda own, x: own.gain * own.head(x), gain=nn.Parameter(torch.tensor(1.0))), x, both
    yield "shift of 0", Own(lambda own, x: own.head(x + own.shift), shift=nn.Parameter(torch.tensor(0.0))), x, both
    yield "unused layer", Own(lambda own, x: F.dropout(own.head(x), training=False), spare=nn.Linear(3, 3)), x, ()
    yield "class weights", Own(lambda own, x: own.head(x) * own.class_weights, class_weights=nn.Buffer(torch.randn(3))), x, ("older",)
    fourier = Own(lambda own, x: own.head(F.linear(x, own.waves).sin()), waves=nn.Buffer(torch.randn(3, 3)))
    yield "stored matrix", fourier, x, ("older",)
    yield "stored matrix in a part", nn.Sequential(fourier), x, ("older",)
    masked = Own(lambda own, x: F.linear(x, own.head.weight * own.mask, own.head.bias), mask=nn.Buffer(torch.ones(3, 3).tril()))
    yield "masked weight", masked, x[0], both
    yield "masked weight over steps", masked, x, both
    yield "halved weight", Own(lambda own, x: F.linear(x, own.head.weight * 0.5)), x, both
    yield "no bias", nn.Linear(3, 2, bias=False), x, ()
    yield "no biases", nn.Sequential(nn.Linear(3, 3, bias=False), nn.ReLU(), nn.Conv1d(4, 2, 1, bias=False)), x, ()
    tied_norms = nn.Sequential(nn.LayerNorm(3), nn.Linear(3, 3), nn.LayerNorm(3))
    tied_norms[2].weight = tied_norms[0].weight
    yield "tied norms", tied_norms, x, ("newer",)


class OnnxModels(unittest.TestCase):
    def setUp(self):
        torch.manual_seed(0)
        warnings.simplefilter("ignore")
        logging.disable(logging.WARNING)
        self.random = np.random.default_rng(0)
        folder = Path(self.enterContext(tempfile.TemporaryDirectory()))
        self.model, self.given, self.found = folder / "model.onnx", folder / "in", folder / "out"

    def test_pytorchs_models_run_differentiate_and_fine_tune(self):
        for (name, original, shape), exporter in itertools.product(models(), EXPORTERS):
            if (name, exporter) == ("two-way RNN", "newer"):
                continue  # which folds copies of its weights
            with self.subTest(name, exporter=exporter):
                net, x = copy.deepcopy(original).eval(), torch.randn(shape, requires_grad=True)
                for parameter in net.parameters():  # or the exporters would merge equal ones
                    parameter.data += torch.randn_like(parameter) / 10
                names = {"input_names": ["x"], "output_names": ["y"]}
                torch.onnx.export(copy.deepcopy(net), (x,), self.model, verbose=False, **names, **EXPORTERS[exporter])
                y = net(x)
                y.backward(dy := torch.randn(y.shape))
                save_file({"x": x, "y.grad": dy, "target": (target := torch.randn(y.shape))}, self.given)
                run("run_onnx", self.model, "--inputs", self.given, "--outputs", self.found, "--grad")
                found = load_file(self.found)
                assert_close(found.pop("y"), y)
                if exporter == "newer":
                    assert_close(self.in_c(x, torch.empty_like(y, memory_format=torch.contiguous_format)), y)
                assert_close(found.pop("x.grad"), x.grad, atol=1e-4, rtol=1e-4)
                expected = [parameter.grad for parameter in net.parameters()]
                ours, theirs = (torch.cat([g.flatten() for g in all]).sort()[0] for all in (found.values(), expected))
                assert_close(ours, theirs, atol=1e-4, rtol=1e-4, msg=lambda text, found=found: f"{text} {list(found)}")
                self.check_fine_tuning(net, x, target)

    def check_fine_tuning(self, net, x, target, *choices):
        """The file takes the same three steps as the module."""
        optimizer = torch.optim.SGD(net.parameters(), 0.1)
        for _ in range(3):
            optimizer.zero_grad()
            F.mse_loss(net(x), target).backward()
            optimizer.step()
        run("fine_tune", self.model, self.given, self.found, *choices)
        assert_close(load_file(self.found)["y"], net(x), atol=1e-4, rtol=1e-4)

    def test_what_an_exporter_obscures_runs_and_refuses_to_train(self):
        for (name, original, x, refusing), exporter in itertools.product(obscured_models(), EXPORTERS):
            with self.subTest(name, exporter=exporter):
                net = copy.deepcopy(original).eval()
                names = {"input_names": ["x"], "output_names": ["y"]}
                torch.onnx.export(copy.deepcopy(net), (x,), self.model, verbose=False, **names, **EXPORTERS[exporter])
                save_file({"x": x, "target": (target := torch.randn(net(x).shape))}, self.given)
                self.assertEqual(run("run_onnx", self.model, "--inputs", self.given, "--outputs", self.found), "")
                assert_close(load_file(self.found)["y"], net(x))
                if exporter not in refusing:
                    self.check_fine_tuning(net, x, target)
                    continue
                with self.assertRaisesRegex(AssertionError, "might not train as the original.*optimize=False"):
                    run("fine_tune", self.model, self.given, self.found)
                if name == "stored mean":
                    self.check_fine_tuning(net, x, target, "-mean", "+temperature")

    def test_detach_stops_the_gradient_where_the_file_keeps_it(self):
        net, x = Own(lambda own, x: own.head(own.head(x).detach())).eval(), torch.randn(4, 3)
        save_file({"x": x, "target": (target := torch.randn(4, 3))}, self.given)
        torch.onnx.export(net, (x,), self.model, verbose=False, **EXPORTERS["newer"])
        with self.assertRaisesRegex(AssertionError, "'detach' was dropped.*optimize=False"):
            run("fine_tune", self.model, self.given, self.found)
        torch.onnx.export(net, (x,), self.model, verbose=False, **EXPORTERS["unoptimized"])
        self.check_fine_tuning(net, x, target)

    def in_c(self, x, y):
        """Fills y through onnx_to_c and gcc."""
        source = Path(tempfile.mkdtemp(dir=self.model.parent)) / "model.c"
        run("onnx_to_c", self.model, source)
        flags = ["-std=c99", "-O1", "-Wall", "-Wextra", "-Werror", "-shared", "-fPIC"]
        subprocess.run(["gcc", *flags, source, "-lm", "-o", source.with_suffix(".so")], check=True)
        library = ctypes.CDLL(source.with_suffix(".so"))
        memory = ctypes.create_string_buffer(library.model_memory_bytes())
        library.model_init(memory)
        self.assertEqual(library.model_run(memory, ctypes.c_void_p(x.data_ptr()), ctypes.c_void_p(y.data_ptr())), 0)
        return y

    def compare(self, path, inputs):
        """Gives ONNX Runtime's outputs."""
        save_arrays(inputs, self.given)
        run("run_onnx", path, "--inputs", self.given, "--outputs", self.found)
        session, found = onnxruntime.InferenceSession(path), load_arrays(self.found)
        outputs = session.run(None, inputs)
        for output, expected in zip(session.get_outputs(), outputs, strict=True):
            np.testing.assert_allclose(found[output.name], expected, 1e-4, 1e-5, strict=True)
        return outputs

    def floats(self, *shape):
        return self.random.standard_normal(shape, np.float32)

    def check_node(self, op, operands, outputs=1, opset=19, **attributes):
        """The first operand is the input, and the others are stored."""
        names = [f"x{i}" if value is not None else "" for i, value in enumerate(operands)]
        results = [f"y{i}" for i in range(outputs)]
        graph = helper.make_graph(
            [helper.make_node(op, names, results, **attributes)],
            op,
            [helper.make_tensor_value_info("x0", onnx.TensorProto.FLOAT, operands[0].shape)],
            [helper.make_empty_tensor_value_info(name) for name in results],
            [numpy_helper.from_array(value, name) for name, value in zip(names[1:], operands[1:], strict=True) if name],
        )
        onnx.save(helper.make_model(graph, opset_imports=[helper.make_opsetid("", opset)], ir_version=9), self.model)
        with self.subTest(op, opset=opset, **attributes):
            self.compare(self.model, {"x0": operands[0]})

    def test_recurrences(self):
        lengths = np.array([5, 2, 0, 1], np.int32)
        for (op, gates, states), direction in itertools.product(
            [("RNN", 1, 1), ("GRU", 3, 1), ("LSTM", 4, 2)], ["forward", "reverse", "bidirectional"]
        ):
            ways, rows = 2 if direction == "bidirectional" else 1, gates * 3
            operands = [self.floats(5, 4, 2), self.floats(ways, rows, 2), self.floats(ways, rows, 3)]
            operands += [self.floats(ways, 2 * rows), lengths, *(self.floats(ways, 4, 3) for _ in range(states))]
            operands += [self.floats(ways, 9)] * (op == "LSTM")
            named = {"RNN": ["LeakyRelu"], "GRU": ["HardSigmoid", "Softsign"], "LSTM": ["HardSigmoid", "Relu", "Tanh"]}
            special = {"RNN": {}, "GRU": {"linear_before_reset": 1}, "LSTM": {"input_forget": 1}}[op]
            tuned = {"activations": named[op] * ways, "activation_alpha": [0.3] * ways, "activation_beta": [0.4] * ways}
            for options in ({}, special | {"clip": 1.5}, tuned):
                self.check_node(op, operands, 1 + states, hidden_size=3, direction=direction, **options)

    def test_resize(self):
        x = self.floats(1, 2, 5, 6)
        coordinates = ["half_pixel", "half_pixel_symmetric", "pytorch_half_pixel", "align_corners", "asymmetric"]
        roundings = [{"nearest_mode": way} for way in ("round_prefer_floor", "round_prefer_ceil", "floor", "ceil")]
        for way, options, sizes in itertools.product(
            coordinates, [*roundings, {"mode": "linear"}, {"mode": "cubic"}], [(10, 4), (1, 9)]
        ):
            self.check_node("Resize", [x, None, None, np.array([1, 2, *sizes])], coordinate_transformation_mode=way, **options)
        for (op, opset), mode in itertools.product([("Upsample", 9), ("Resize", 10)], ["nearest", "linear"]):
            self.check_node(op, [x, np.array([1, 1, 1.5, 3], np.float32)], opset=opset, mode=mode)

    def test_scatters_with_repeated_indices(self):
        for reduction in ("none", "add", "mul", "max", "min"):
            indices = self.random.integers(-3, 3, (2, 19))
            self.check_node("ScatterElements", [self.floats(3, 3), indices, self.floats(2, 19)], axis=1, reduction=reduction)
            indices = self.random.integers(-2, 2, (7, 2))
            self.check_node("ScatterND", [self.floats(2, 3, 2), indices, self.floats(7, 2)], reduction=reduction)

    def test_einsum(self):
        for equation, *shapes in [
            ("bij,bjk,kl->lbi", (2, 3, 4), (2, 4, 5), (5, 6)),
            ("...ii,...j->j...", (2, 3, 4, 4), (1, 3, 5)),
            ("ba,dc", (2, 3), (4, 5)),
            ("ij,ij->", (2, 3), (2, 3)),
            ("i j i -> j", (3, 2, 3)),
            (",i->i", (), (3,)),
        ]:
            self.check_node("Einsum", [self.floats(*shape) for shape in shapes], equation=equation)

    @unittest.skipUnless("COTAN_SAMPLES" in os.environ, "no folder of published models")
    def test_a_published_noise_suppressor_streams(self):
        state = np.zeros((1, 2, 128, 2), np.float32)
        for _ in range(5):
            inputs = {"input_2": np.abs(self.floats(1, 1, 257)), "input_3": state}
            _, state = self.compare(Path(os.environ["COTAN_SAMPLES"]) / "dtln_stage_1.onnx", inputs)


if __name__ == "__main__":
    unittest.main()
