"""Writes PyTorch's results for the rows of tests/ops/cases.cpp, and its optimizers' trajectories.

usage: python make_op_cases.py    (needs PyTorch; the tests themselves do not)
"""

import json
from pathlib import Path

import torch
from torch import optim
from torch.distributions import Normal, kl_divergence
from torch.nn import functional as f

cases = {}


def case(name, function, *inputs):
    """An input is a tensor, or a shape to fill with normal draws. A shape that starts with "+" gets positive ones."""
    generator = torch.Generator().manual_seed(len(cases))

    def draw(shape):
        if shape[:1] == ("+",):
            return 0.5 + 1.5 * torch.rand(shape[1:], generator=generator, dtype=torch.float64)
        return torch.randn(shape, generator=generator, dtype=torch.float64)

    # 64ths below 4 are exact in every dtype.
    tensors = [x if torch.is_tensor(x) else (draw(x).clamp(-3.9, 3.9) * 64).round() / 64 for x in inputs]
    cases[name] = {"inputs": [describe(x) for x in tensors], "output": describe(function(*tensors))}


def describe(tensor):
    dtype = {torch.float64: "f64", torch.int64: "i64", torch.bool: "bool"}[tensor.dtype]
    return {"dtype": dtype, "shape": list(tensor.shape), "values": tensor.double().flatten().tolist()}


def channels_last(function):
    return lambda x, *rest: function(x.movedim(-1, 1), *rest).movedim(1, -1)


def train_norm(x, scale, shift):
    return f.batch_norm(x, None, None, scale, shift, training=True)


case("add", torch.add, (2, 1, 3), (4, 1))
case("subtract", torch.sub, (3,), (2, 3))
case("multiply", torch.mul, (2, 3), ())
case("divide", torch.div, (2, 3), ("+", 2, 1))
case("numbers", lambda x: (2 - x) * 3 + 1 / x, ("+", 5))
case("negate", torch.neg, (5,))
case("exp", torch.exp, (2, 9))
case("log", torch.log, ("+", 2, 9))
case("sqrt", torch.sqrt, ("+", 2, 9))
case("square", torch.square, (5,))
case("tanh", torch.tanh, (2, 9))
case("sigmoid", torch.sigmoid, (2, 9))
case("relu", torch.relu, (2, 9))
case("maximum", torch.maximum, (3, 4), (4,))
case("minimum", torch.minimum, (3, 4), (3, 1))
case("clip", lambda x: x.clip(-0.5, 1), (12,))
case("where", lambda a, b: torch.where((a < b) & ~(a <= -1) | (b >= 1), a, b * 2), (3, 4), (4,))

case("sum", torch.sum, (2, 3, 4))
case("sum over axes", lambda x: x.sum((0, -1)), (2, 3, 4))
case("mean over axes", lambda x: x.mean((1, 3), keepdim=True), (2, 3, 2, 3))
case("max over axes", lambda x: x.amax((0, 2)), (2, 3, 4))
case("sum to shape", lambda x: x.sum_to_size(3, 1), (2, 3, 4))

case("reshape", lambda x: x.reshape(4, -1), (2, 3, 4))
case("flatten", lambda x: x.flatten(1), (2, 3, 4))
case("transpose", lambda x: x.permute(2, 0, 1), (2, 3, 4))
case("broadcast", lambda x: x.expand(2, 3, 4), (3, 1))

case("matmul", torch.matmul, (3, 5), (5, 4))
case("matmul of transposes", lambda a, b: a.T @ b.T, (5, 3), (4, 5))
case("matmul of stacks", torch.matmul, (2, 1, 3, 4), (3, 4, 2))
case("matmul of a stack and a matrix", torch.matmul, (2, 3, 4), (4, 2))
case("matmul of a vector and a stack", torch.matmul, (4,), (2, 4, 3))
case("matmul of a matrix and a vector", torch.matmul, (3, 4), (4,))
case("matmul of vectors", torch.matmul, (4,), (4,))
case("linear", f.linear, (2, 3, 5), (4, 5), (4,))

case("convolution", lambda x, w, b: f.conv2d(x, w, b, padding=1), (2, 2, 4, 3), (3, 2, 3, 3), (3,))
case("convolution channels last", channels_last(lambda x, w, b: f.conv2d(x, w, b, 2)), (2, 5, 4, 2), (3, 2, 3, 2), (3,))
case(
    "convolution with everything",
    lambda x, w: f.conv2d(f.pad(x, (0, 1, 2, 1)), w, stride=(2, 1), dilation=(1, 2), groups=2),
    (1, 4, 4, 5),
    (4, 2, 3, 2),
)
case("convolution 1d", lambda x, w: f.conv1d(x, w, stride=2, padding=2), (2, 2, 7), (3, 2, 3))
case("convolution 3d", f.conv3d, (1, 2, 3, 3, 4), (2, 2, 2, 1, 3))

case("max pool", lambda x: f.max_pool2d(x, 2), (2, 2, 5, 4))
case("max pool with everything", lambda x: f.max_pool2d(x, (3, 2), 2, 1, (1, 2), ceil_mode=True), (1, 2, 6, 5))
case("max pool channels last", channels_last(lambda x: f.max_pool1d(x, 3, 1)), (2, 6, 3))
case("average pool", lambda x: f.avg_pool2d(x, 3, 2, 1, ceil_mode=True), (1, 2, 6, 5))
case("average pool without padding", lambda x: f.avg_pool3d(x, 2, 1, 1, count_include_pad=False), (1, 2, 2, 3, 2))

labels = torch.tensor([2, 0, 4, 2])
case("cross-entropy", f.cross_entropy, (4, 5), labels)
case("cross-entropy for each sample", lambda x, y: f.cross_entropy(x, y, reduction="none"), (4, 5), labels)
case("squared error", lambda a, b: f.mse_loss(a, b, reduction="sum"), (3, 2), (3, 2))

case("batch norm", train_norm, (5, 3), ("+", 3), (3,))
case("batch norm of images", train_norm, (2, 3, 2, 3), ("+", 3), (3,))
case("batch norm channels last", channels_last(train_norm), (2, 2, 3, 3), ("+", 3), (3,))
case("batch norm inference", lambda x, g, b, m, v: f.batch_norm(x, m, v, g, b), (2, 3, 4), (3,), (3,), (3,), ("+", 3))
case("layer norm", lambda x, g, b: f.layer_norm(x, (3, 4), g, b), (2, 3, 4), (3, 4), (3, 4))
case("group norm", lambda x, g, b: f.group_norm(x, 2, g, b), (2, 4, 2, 3), (4,), (4,))
case("group norm channels last", channels_last(lambda x, g, b: f.group_norm(x, 2, g, b)), (2, 3, 4), (4,), (4,))
case("instance norm", lambda x, g, b: f.instance_norm(x, weight=g, bias=b), (2, 3, 5), (3,), (3,))
weights = torch.tensor([1, 2, 0.5, 1, 3], dtype=torch.float64)
case("abs", torch.abs, (2, 9))
case("expm1", torch.expm1, (2, 9))
case("erf", torch.erf, (2, 9))
case("sin", torch.sin, (2, 9))
case("cos", torch.cos, (2, 9))
case("pow", torch.pow, ("+", 2, 9), (9,))
case("pow with numbers", lambda x: x**3 + 2**x + x**2, (7,))
case("comparisons", lambda a, b: a * ((a > b) != a.eq(a)) + b, (3, 4), (4,))
case("cast", lambda x: x * 2, (5,))
case("softplus", f.softplus, (2, 9))
case("leaky relu", lambda x: f.leaky_relu(x, 0.25), (2, 9))
case("prelu", f.prelu, (4, 3), (3,))
case("elu", lambda x: f.elu(x, 1.5), (2, 9))
case("silu", f.silu, (2, 9))
case("gelu", f.gelu, (2, 9))
case("gelu by tanh", lambda x: f.gelu(x, approximate="tanh"), (2, 9))
case("softmax", lambda x: x.softmax(1), (2, 3, 4))
case("log softmax", lambda x: x.log_softmax(-1), (3, 5))
case("min over axes", lambda x: x.amin((-1, 0), keepdim=True), (2, 3, 4))
case("argmax", lambda x: x.flatten()[x.flatten(1).argmax(1)], (3, 2, 3))
case("argmin", lambda x: x[x.argmin(0)], (4, 3))
case("variance", lambda x: x.var((0, 2), correction=0), (2, 3, 4))
case("unbiased variance", lambda x: x.var(1, keepdim=True), (3, 5))
case("logsumexp", lambda x: x.logsumexp((0, 2)), (2, 3, 4))
case("slice", lambda x: x[:, 1:99:2], (2, 6, 2))
case("slice backwards", lambda x: x[:, [5, 3, 1]], (2, 7))
case("slices that overlap", lambda x: x[1:] * x[:-1] + x[-1] + x.sum(), (4, 3))
case("split", lambda x: x[:, 1:] * x[:, :1], (3, 4))
case("concatenate", lambda a, b: torch.cat((a, b, a), 1), (2, 1, 3), (2, 2, 3))
case("stack", lambda a, b: torch.stack((a, b), -1), (2, 3), (2, 3))
case("pad", lambda x: f.pad(x, (-1, 2, 1, 0), value=0.5), (2, 4))
case("gather", lambda x, i: x[:, i], (2, 4, 2), torch.tensor([[0, -1], [3, 1]]))
case("embedding", lambda x, i: f.embedding(i, x), (5, 3), labels)
case("rank 8", lambda a, b: (a.permute(*range(7, -1, -1)) * b).sum((1, 4)), (2, 1) * 4, (2, 1) * 2)
case("transposed convolution", lambda x, w, b: f.conv_transpose2d(x, w, b, 2, 1, 1), (2, 2, 2, 3), (2, 3, 3, 3), (3,))
case(
    "transposed convolution with everything",
    channels_last(lambda x, w: f.conv_transpose2d(x, w, None, (1, 3), 0, 2, 2, (3, 1))),
    (1, 2, 2, 4),
    (4, 1, 2, 2),
)
case("transposed convolution 1d", lambda x, w: f.conv_transpose1d(x, w, stride=2)[..., 1:], (2, 2, 3), (2, 1, 3))
case("transposed convolution 3d", f.conv_transpose3d, (1, 2, 2, 1, 2), (2, 2, 1, 2, 2))
case("global max pool", lambda x: x.amax((1, 2)), (2, 2, 3, 2))
case("global average pool", lambda x: x.mean((2, 3)), (2, 2, 3, 2))
case("upsample", lambda x: f.interpolate(x, scale_factor=(2, 3)), (1, 2, 2, 2))
case("upsample linearly", channels_last(lambda x: f.interpolate(x, scale_factor=2, mode="bilinear")), (1, 3, 2, 2))
case(
    "cross-entropy with weights and smoothing",
    lambda x, y: f.cross_entropy(x, y, weights, label_smoothing=0.25),
    (4, 5),
    labels,
)
case("cross-entropy with soft labels", lambda x, y: f.cross_entropy(x, y.softmax(1), weights), (4, 5), (4, 5))
case("binary cross-entropy", lambda x, y: f.binary_cross_entropy_with_logits(x, y / 2), (3, 4), ("+", 3, 4))
case(
    "absolute error for each sample", lambda a, b: f.l1_loss(a, b, reduction="none").mean((1, 2)), (3, 2, 2), (3, 2, 2)
)
case("huber loss", lambda a, b: f.huber_loss(a, b, "none", 0.75), (3, 4), (3, 4))
case("gaussian kl", lambda m, v: kl_divergence(Normal(m, (v / 2).exp()), Normal(0, 1)).sum(1).mean(), (3, 4), (3, 4))

case("sign and rounding", lambda x: x * (x.sign() + 3 * x.floor() + x.ceil() / 2 + x.round() / 4), (3, 7))
case("log1p", torch.log1p, ("+", 2, 9))
case("atan2", torch.atan2, (3, 4), (4,))
case("cumsum", lambda x: x.cumsum(1), (2, 5, 3))
case("cumsum in reverse", lambda x: x.flip(-1).cumsum(-1).flip(-1), (3, 7))
case("top k", lambda x: x.topk(3).values, (2, 7))
case("smallest k along an axis", lambda x: x.topk(2, 0, largest=False).values, (5, 3))
picks = torch.tensor([[0, 2, 2], [3, 0, 1]])
case("take along an axis", lambda x, i: x.take_along_dim(i, 1), (2, 4), picks)
case("take along an axis and broadcast", lambda x, i: x.take_along_dim(i[:, :, None], 0), (4, 1, 2), picks)
case("scatter add", lambda x, i, values: x.scatter_add(1, i, values), (2, 4), picks, (2, 3))
case("segment sum", lambda x, i: x.new_zeros(5, 2).index_add(0, i.flatten(), x.flatten(0, 1)), (2, 3, 2), picks)
case("arange", lambda x: x * torch.arange(4) + torch.arange(2, 0, -0.5), (3, 4))
case("triangles", lambda x: x.tril(-1) + 2 * x.triu(1) + x.tril() / 2, (2, 3, 4))
case("tile", lambda x: x.tile(2, 1, 3), (2, 3, 2))
case("reflect padding", lambda x: f.pad(x, (2, 1, 1, 2), "reflect"), (2, 3, 4))
case("edge padding", lambda x: f.pad(x, (5, 0, -1, 2), "replicate"), (2, 3, 4))
case("wrap padding", lambda x: f.pad(x, (2, 1, 1, 3), "circular"), (2, 3, 4))
case("vector norm", lambda x: torch.linalg.vector_norm(x, dim=(0, 2)), (2, 3, 4))
case("standard deviation", lambda x: x.std(1), (3, 5))
case("integers", lambda x, i: x * (i.sum(0) - (7 - 5 * i).div(3, rounding_mode="trunc").amax(0)).clamp(min=2), (3,), picks)
case("categorical draws", lambda x, i: x.take_along_dim(i[:, :1], 1), (2, 4), picks)
case("tan", lambda x: x.sin().tan(), (2, 9))
case("asin", lambda x: (x.sin() / 2).asin(), (2, 9))
case("acos", lambda x: (x.sin() / 2).acos(), (2, 9))
case("atan", torch.atan, (2, 9))


def regular(a):
    """Far from singular whatever a is, with its large elements off the diagonal."""
    return a.sin() + 2 * a.shape[-1] * torch.eye(a.shape[-1]).flip(0)


def definite(a):
    return a.sin() + a.sin().mT + 4 * a.shape[-1] * torch.eye(a.shape[-1])


def magnitudes(x, size, hop, width):
    window = torch.hann_window(width, dtype=x.dtype)
    return x.stft(size, hop, width, window, return_complex=True).abs().square().clamp(min=1e-8).sqrt()


def stft_loss(x, y):
    pairs = [[magnitudes(signal.sin() + 2 * (torch.arange(9) % 4 == i), *resolution) for i, signal in enumerate((x, y))]
             for resolution in ((4, 2, 3), (3, 3, 2))]
    return sum((p - t).norm() / t.norm() + (p.log() - t.log()).abs().mean() for p, t in pairs) / len(pairs)


case("solve", lambda a, b: torch.linalg.solve(regular(a), b), (2, 1, 3, 3), (2, 3, 2))
case("solve with one matrix", lambda a, b: torch.linalg.solve(regular(a), b), (4, 4), (3, 4, 2))
case("triangular solve", lambda a, b: torch.linalg.solve_triangular(definite(a).tril(), b, upper=False), (2, 3, 3), (3, 2))
case(
    "transposed solve with a unit diagonal",
    lambda a, b: torch.linalg.solve_triangular(a.sin().triu().mT, b[:, None], upper=False, unitriangular=True)[:, 0],
    (3, 3),
    (3,),
)
case("cholesky", lambda a: torch.linalg.cholesky(definite(a)), (2, 3, 3))
case("inverse", lambda a: regular(a).inverse(), (2, 3, 3))
case("log determinant", lambda a: regular(a).slogdet()[1], (2, 3, 3))
case("determinant", lambda a: regular(a).det(), (2, 3, 3))
case("diagonals", lambda a: a.diagonal(0, -2, -1) + a.diagonal(1, -2, -1) * a.diagonal(-2, -2, -1), (2, 3, 4))
case("trace and eye", lambda a: a.trace() * torch.eye(2).double(), (3, 3))
case("cross", torch.linalg.cross, (2, 1, 3), (1, 4, 3))
case("rfft", lambda x: torch.view_as_real(torch.fft.rfft(x)), (2, 20))
case("rfft of an odd length", lambda x: torch.view_as_real(torch.fft.rfft(x)), (2, 21))
case("irfft", lambda x: torch.fft.irfft(torch.view_as_complex(x), 18), (2, 10, 2))
case("irfft to an odd length", lambda x: torch.fft.irfft(torch.view_as_complex(x), 7), (2, 3, 2))
case("stft", lambda x, w: torch.view_as_real(x.stft(8, 3, 5, w, return_complex=True)), (2, 13), (5,))
case(
    "stft without centring",
    lambda x: torch.view_as_real(x.stft(8, window=x.new_ones(8), center=False, normalized=True, return_complex=True)),
    (13,),
)
case("stft loss", stft_loss, (2, 9), (2, 9))


def trajectory(make, accumulate=1, clip_value=None, clip_norm=None):
    """The weights after each of 12 steps, on the problem of tests/train/optimizer_test.cpp."""
    a = torch.tensor([0.5, -1.5, 2], dtype=torch.float64, requires_grad=True)
    b = torch.tensor([1, -0.25], dtype=torch.float64, requires_grad=True)
    optimizer = make(a, b)
    path = []
    for step in range(12):
        ((a * (1 + step / 4)).sin().sum() * b.square().sum() / accumulate).backward()
        if (step + 1) % accumulate == 0:
            if clip_value:
                torch.nn.utils.clip_grad_value_([a, b], clip_value)
            if clip_norm:
                torch.nn.utils.clip_grad_norm_([a, b], clip_norm)
            optimizer.step()
            optimizer.zero_grad()
        path.append(a.tolist() + b.tolist())
    return path


class Lion(optim.Optimizer):
    """Chen et al. 2023, algorithm 2."""

    def __init__(self, groups, lr, weight_decay):
        super().__init__(groups, {"lr": lr, "weight_decay": weight_decay})

    @torch.no_grad()
    def step(self):
        for group in self.param_groups:
            for w in group["params"]:
                m = self.state[w].setdefault("m", torch.zeros_like(w))
                w -= group["lr"] * (w.grad.lerp(m, 0.9).sign() + group["weight_decay"] * w)
                m.lerp_(w.grad, 0.01)


trajectories = {
    "sgd": trajectory(lambda *w: optim.SGD(w, 0.05)),
    "nesterov": trajectory(lambda *w: optim.SGD(w, 0.01, 0.9, weight_decay=0.1, nesterov=True)),
    "rmsprop": trajectory(lambda *w: optim.RMSprop(w)),
    "rmsprop with momentum": trajectory(lambda *w: optim.RMSprop(w, alpha=0.9, momentum=0.5, weight_decay=0.1)),
    "adam": trajectory(lambda *w: optim.Adam(w, 0.05, weight_decay=0.1)),
    "adamw": trajectory(lambda *w: optim.AdamW(w, 0.05)),
    "groups": trajectory(lambda a, b: optim.AdamW([{"params": a}, {"params": b, "lr": 0.1, "weight_decay": 0}], 0.05)),
    "clipped": trajectory(lambda *w: optim.SGD(w, 0.05, 0.5), clip_value=1.5, clip_norm=2),
    "accumulated": trajectory(lambda *w: optim.Adam(w, 0.05), accumulate=3, clip_norm=1),
    "lion": trajectory(lambda a, b: Lion([{"params": a}, {"params": b, "lr": 0.1, "weight_decay": 0}], 0.05, 0.5)),
    "adam as a rule": trajectory(lambda *w: optim.Adam(w, 0.05), accumulate=3, clip_value=1.5, clip_norm=1),
}

for file, table in {"op_cases.json": cases, "trajectories.json": trajectories}.items():
    rows = ",\n".join(f"{json.dumps(name)}: {json.dumps(row, separators=(',', ':'))}" for name, row in table.items())
    Path(__file__).with_name(file).write_text("{\n" + rows + "\n}\n")
