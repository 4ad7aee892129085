"""cotan against the real PyTorch, safetensors, NumPy, ONNX and ONNX Runtime. scripts/interop runs it."""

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
from safetensors.numpy import load_file as load_arrays
from safetensors.torch import load_file, save_file
from torch import nn
from torch.testing import assert_close

BIN = Path(__file__).resolve().parents[2] / "build/bin"


def run(program, *arguments, **env):
    command = [BIN / program, *map(str, arguments)]
    done = subprocess.run(command, env=os.environ | env, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


class Block(nn.Module):
    def __init__(self, inputs, outputs):
        super().__init__()
        stride = outputs // inputs
        self.conv1, self.bn1 = nn.Conv2d(inputs, outputs, 3, stride, 1, bias=False), nn.BatchNorm2d(outputs)
        self.conv2, self.bn2 = nn.Conv2d(outputs, outputs, 3, 1, 1, bias=False), nn.BatchNorm2d(outputs)
        self.downsample = nn.Sequential()
        if stride > 1:
            self.downsample.extend([nn.Conv2d(inputs, outputs, 1, stride, bias=False), nn.BatchNorm2d(outputs)])

    def forward(self, x):
        return (self.bn2(self.conv2(self.bn1(self.conv1(x)).relu())) + self.downsample(x)).relu()


class ResNet18(nn.Sequential):
    def __init__(self):
        super().__init__()
        self.conv1, self.bn1 = nn.Conv2d(3, 64, 7, 2, 3, bias=False), nn.BatchNorm2d(64)
        self.relu, self.maxpool = nn.ReLU(), nn.MaxPool2d(3, 2, 1)
        for i, (inputs, outputs) in enumerate([(64, 64), (64, 128), (128, 256), (256, 512)]):
            self.add_module(f"layer{i + 1}", nn.Sequential(Block(inputs, outputs), Block(outputs, outputs)))
        self.pool, self.flatten, self.fc = nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(512, 1000)


class Mixed(nn.Module):
    """Convolutions, norms, attention, and shapes that are computed from the input's."""

    def __init__(self):
        super().__init__()
        self.images = nn.Sequential(
            Block(2, 4), nn.GroupNorm(2, 4), nn.PReLU(4), nn.ConvTranspose2d(4, 6, 2, 2), nn.AvgPool2d(2), nn.Dropout()
        )
        self.norm, self.mix, self.head = nn.LayerNorm(6), nn.Linear(6, 18), nn.Linear(6, 3)

    def forward(self, x):
        tokens = self.images(x).view(x.size(0), 6, -1).transpose(1, 2)
        query, key, value = self.mix(self.norm(tokens)).chunk(3, -1)
        mixed = (query @ key.transpose(1, 2) / 6**0.5).softmax(-1) @ value
        return self.head(nn.functional.gelu(mixed[:, 1:] + tokens[:, :1]).mean(1)).log_softmax(1)


class Causal(nn.Module):
    """A stored mean, a mask, a temperature, and a stock encoder layer."""

    def __init__(self):
        super().__init__()
        self.register_buffer("mean", torch.randn(8))
        self.register_buffer("mask", nn.Transformer.generate_square_subsequent_mask(4))
        self.temperature = nn.Parameter(torch.tensor(1.5))
        self.encoder, self.head = nn.TransformerEncoderLayer(8, 2, 16, 0.0, batch_first=True), nn.Linear(8, 1)

    def forward(self, x):
        return self.head(self.encoder(x - self.mean, src_mask=self.mask)) * self.temperature


class Interop(unittest.TestCase):
    def setUp(self):
        torch.manual_seed(0)
        warnings.simplefilter("ignore")
        self.folder = Path(self.enterContext(tempfile.TemporaryDirectory()))

    def test_resnet18_gives_pytorchs_logits(self):
        net = ResNet18()
        weights = Path(os.environ.get("COTAN_RESNET18", "missing"))
        if weights.is_file():
            net.load_state_dict(load_file(weights))
        else:
            print("no pretrained weights: using a seeded ResNet-18")
            net(torch.randn(4, 3, 64, 64))
            save_file(net.state_dict(), weights := self.folder / "seeded")
        images = torch.randn(3, 3, 224, 224)
        np.save(self.folder / "images.npy", np.asfortranarray(images.numpy()))
        run("resnet18", weights, "--images", self.folder / "images.npy", "--logits", self.folder / "logits.npy")
        found, expected = torch.from_numpy(np.load(self.folder / "logits.npy")), net.eval()(images)
        print(f"largest difference of the logits: {(found - expected).abs().max():.1e}")
        assert_close(found, expected, atol=1e-4, rtol=0)

        pictures = np.zeros((64, 8, 8), np.uint8)
        pictures[np.arange(64), np.arange(64) % 4 * 2] = 255
        for part in ("train", "t10k"):
            (self.folder / f"{part}-images-idx3-ubyte").write_bytes(
                b"\0\0\10\3\0\0\0\100\0\0\0\10\0\0\0\10" + pictures.tobytes()
            )
            (self.folder / f"{part}-labels-idx1-ubyte").write_bytes(b"\0\0\10\1\0\0\0\100" + bytes(range(4)) * 16)
        self.assertEqual(run("resnet18", weights, "--data", self.folder, "--epochs", 30), "test accuracy 1.0000\n")

    def test_pytorch_loads_our_weights(self):
        run("cotan_tests", "--test-case=a trained model and its predictions*", COTAN_EXPORTS=str(self.folder))
        net = nn.Sequential(
            nn.Conv2d(2, 4, 3),
            nn.BatchNorm2d(4),
            nn.PReLU(),
            nn.ConvTranspose2d(4, 2, 3),
            nn.GroupNorm(1, 2),
            nn.Flatten(),
            nn.Linear(50, 3),
            nn.LayerNorm(3),
        )
        net.load_state_dict(load_file(self.folder / "weights"))
        values = load_file(self.folder / "values")
        self.assertEqual(net[1].num_batches_tracked, 3)
        assert_close(net.eval()(values["x"]), values["y"])

    def test_numpy_reads_our_archives_and_we_read_its(self):
        arrays = {"x": np.asfortranarray(np.random.rand(3, 4)), "größe": np.arange(5, dtype=">i2"), "on": np.array(True)}
        np.savez(self.folder / "plain.npz", **arrays)
        np.savez_compressed(self.folder / "compressed.npz", **arrays)
        run("cotan_tests", "--test-case=NumPy's archives*", COTAN_EXPORTS=str(self.folder))
        for name in ("plain", "compressed"):
            with np.load(self.folder / f"{name}.copy.npz") as copy:
                np.testing.assert_equal(dict(copy), arrays)

    def test_onnx_runtime_gives_our_numbers(self):
        run("cotan_tests", "--source-file=*/export_test.cpp", COTAN_EXPORTS=str(self.folder))
        models = sorted(self.folder.glob("*.onnx"))
        self.assertGreater(len(models), 100)
        typed = sorted(self.folder.glob("*.typed"))  # in dtypes for which ONNX Runtime may have no kernel
        self.assertGreater(len(typed), 300)
        for path in typed:
            with self.subTest(path.stem):
                onnx.checker.check_model(path, full_check=True)
        for path in models:
            with self.subTest(path.stem):
                onnx.checker.check_model(path, full_check=True)
                values = load_arrays(path.with_suffix(".safetensors"))
                session = onnxruntime.InferenceSession(path)
                outputs = [values.pop(output.name) for output in session.get_outputs()]
                for found, expected in zip(session.run(None, values), outputs, strict=True):
                    tolerance = {"float16": 2e-3, "float32": 1e-5, "float64": 1e-9}.get(expected.dtype.name, 0)
                    np.testing.assert_allclose(found, expected, tolerance, tolerance, strict=True)

    def test_both_exporters_files_run_and_differentiate(self):
        net = Mixed()
        net(torch.randn(4, 2, 6, 6))
        x, dy = torch.randn(5, 2, 6, 6, requires_grad=True), torch.randn(5, 3)
        net.eval()(x).backward(dy)
        save_file({"x": x, "y.grad": dy}, self.folder / "in")
        for dynamo in (False, True):
            with self.subTest(dynamo=dynamo):
                path = self.folder / f"{dynamo}.onnx"
                batch = {"dynamic_shapes": ({0: "batch"},)} if dynamo else {"dynamic_axes": {"x": {0: "batch"}}}
                torch.onnx.export(
                    net, (x[:2],), path, input_names=["x"], output_names=["y"], dynamo=dynamo, verbose=False, **batch
                )
                self.assertEqual(Path(f"{path}.data").exists(), dynamo)  # external weights
                run("run_onnx", path, "--inputs", self.folder / "in", "--outputs", self.folder / "out", "--grad")
                found = load_file(self.folder / "out")
                assert_close(found["y"], net(x))
                assert_close(found["x.grad"], x.grad)
                for name in ("head.weight", "norm.bias", "images.3.weight"):
                    assert_close(found[f"{name}.grad"], net.get_parameter(name).grad)

    def gradients_of_export(self, net, x, **options):
        """The gradients that run_onnx gives for the weights of the exported module."""
        path = self.folder / "net.onnx"
        torch.onnx.export(net.eval(), (x,), path, input_names=["x"], output_names=["y"], verbose=False, **options)
        y = net(x)
        net.zero_grad()
        y.backward(dy := torch.randn_like(y))
        save_file({"x": x, "y.grad": dy}, self.folder / "in")
        run("run_onnx", path, "--inputs", self.folder / "in", "--outputs", self.folder / "out", "--grad")
        found = load_file(self.folder / "out")
        return {name[:-5]: value for name, value in found.items() if name.endswith(".grad") and name != "x.grad"}

    def test_only_parameters_train(self):
        net = Causal()
        for parameter in net.parameters():
            parameter.data += torch.randn_like(parameter) / 10
        for options in ({"dynamo": True}, {"dynamo": True, "optimize": False}, {"dynamo": False}):
            with self.subTest(**options):
                found = self.gradients_of_export(net, torch.randn(3, 4, 8), **options)
                if not options["dynamo"]:
                    del found["mean"]  # which this exporter does not tell from a bias
                expected = [parameter.grad for parameter in net.parameters()]
                self.assertEqual(len(found), len(expected), list(found))
                ours, theirs = (torch.cat([g.flatten() for g in all]).sort()[0] for all in (found.values(), expected))
                assert_close(ours, theirs, atol=1e-4, rtol=1e-4)  # sorted, since exporters rename and transpose

    def test_where_the_peers_lose_digits(self):
        """In f32, on a constant channel and on a long reduction far from zero."""
        constant = torch.full((7, 1), 1000000.125)
        long = torch.rand(4_000_000, 2) * 2 + 9999
        for name, x in {"constant channel": constant, "long reduction": long}.items():
            norm = nn.BatchNorm1d(x.shape[1])
            path = self.folder / "norm.onnx"
            torch.onnx.export(
                norm,
                (x,),
                path,
                input_names=["x"],
                output_names=["y"],
                dynamo=False,
                do_constant_folding=False,
                training=torch.onnx.TrainingMode.TRAINING,
            )
            save_file({"x": x}, self.folder / "in")
            run("run_onnx", path, "--inputs", self.folder / "in", "--outputs", self.folder / "out")
            results = {
                "cotan": load_file(self.folder / "out")["y"],
                "PyTorch": norm(x).detach(),
                "ONNX Runtime": torch.from_numpy(onnxruntime.InferenceSession(path).run(None, {"x": x.numpy()})[0]),
            }
            exact = (x.double() - x.double().mean(0)) / (x.double().var(0, correction=0) + 1e-5).sqrt()
            errors = {who: (y - exact).abs().max().item() for who, y in results.items()}
            print(f"largest error on a {name}:", ", ".join(f"{who} {error:.2g}" for who, error in errors.items()))
            self.assertLess(errors["cotan"], 1e-6)


if __name__ == "__main__":
    unittest.main()
