"""The layers for sequences against PyTorch's, in every combination of their options. scripts/interop runs it."""

import itertools
import json
import subprocess
import tempfile
import unittest
import warnings
from pathlib import Path

import torch
from safetensors.torch import load_file, save_file
from torch import nn
from torch.nn import functional as F
from torch.nn.utils.rnn import pack_padded_sequence, pad_packed_sequence
from torch.testing import assert_close

PROGRAM = Path(__file__).resolve().parents[2] / "build/bin/sequence_layers"
BOTH = (False, True)
LENGTHS = torch.tensor([5, 2, 4])


def combinations(**choices):
    return [dict(zip(choices, values)) for values in itertools.product(*choices.values())]


def is_padding(lengths, steps):
    return torch.arange(steps) >= lengths[:, None]


def is_later(queries, keys, window=None):
    distance = torch.arange(queries)[:, None] - torch.arange(keys)
    return (distance < 0) | (distance >= (window or queries))


def recurrent(o):
    more = {"nonlinearity": "relu"} if o.get("relu") else {"proj_size": o["projection"]} if o.get("projection") else {}
    module = getattr(nn, o["kind"])(
        3, o["width"], o["layers"], bias=o["bias"], bidirectional=o["bidirectional"], batch_first=True, **more
    )
    widths = [o.get("projection") or o["width"], o["width"]][: 2 if o["kind"] == "LSTM" else 1]
    state = [torch.randn(o["layers"] * (1 + o["bidirectional"]), 3, width) for width in widths if o["initial"]]

    def call(x, *rest):
        initial = rest[o["lengths"] :]
        given = pack_padded_sequence(x, LENGTHS, batch_first=True, enforce_sorted=False) if o["lengths"] else x
        y, final = module(given, initial if len(initial) == 2 else initial[0] if initial else None)
        if o["last"]:
            h = final[0] if o["kind"] == "LSTM" else final
            return [torch.cat([*h[-1 - o["bidirectional"] :]], 1)]
        if o["lengths"]:
            y = pad_packed_sequence(y, batch_first=True, total_length=6)[0]
        return [y, *(final if o["kind"] == "LSTM" else [final])]

    return module, [torch.randn(3, 6, 3), *[LENGTHS] * o["lengths"], *state], call


def attention(o):
    queries, keys = o["steps"]
    module = nn.ParameterDict({"key": torch.randn(2, 3, keys, 4), "value": torch.randn(2, 3, keys, 5)})
    masks = {None: [], "boolean": [torch.rand(2, 1, queries, keys) < 0.6], "additive": [torch.randn(3, queries, keys)]}
    if o["mask"] == "boolean":
        masks["boolean"][0][0, 0, 1] = False  # a query that sees nothing

    def call(query, mask=None):
        if o["causal"] and mask is not None:
            mask = mask.masked_fill(is_later(queries, keys), False if o["mask"] == "boolean" else -torch.inf)
        causal = o["causal"] and mask is None
        return [F.scaled_dot_product_attention(query, module.key, module.value, mask, 0, causal, scale=o["scale"])]

    return module, [torch.randn(2, 3, queries, 4), *masks[o["mask"]]], call


def multihead(o):
    widths = (5, 5 if o["sources"] == 2 else 7) if o["separate"] else (6, 6)
    module = nn.MultiheadAttention(6, o["heads"], bias=o["bias"], kdim=widths[0], vdim=widths[1], batch_first=True)
    sources = [torch.randn(3, 5, width) for width in (6, *widths)][: o["sources"]]
    seen = (torch.rand(5, 5) < 0.6).index_fill(1, torch.tensor(0), True)
    masks = {None: [], "boolean": [seen], "additive": [torch.randn(3, o["heads"], 5, 5)]}

    def call(*inputs):
        query, *memory = inputs[: o["sources"]]
        padding = is_padding(LENGTHS, 5) if o["lengths"] else None
        if o["lengths"] and not memory:
            query = query.masked_fill(padding[..., None], 0)
        mask = torch.zeros(3, o["heads"], 5, 5, dtype=query.dtype)
        if o["mask"]:
            mask = mask.masked_fill(~inputs[-1], -torch.inf) if o["mask"] == "boolean" else inputs[-1]
        if o["causal"]:
            mask = mask.masked_fill(is_later(5, 5, o["window"]), -torch.inf)
        key, value = (memory[0], memory[-1]) if memory else (query, query)
        return [module(query, key, value, padding, need_weights=False, attn_mask=mask.flatten(0, 1))[0]]

    return module, [*sources, *[LENGTHS] * o["lengths"], *masks[o["mask"]]], call


def transformer(o):
    decodes = o["kind"] == "decoder"
    layer = nn.TransformerDecoderLayer if decodes else nn.TransformerEncoderLayer
    activation = "gelu" if o["gelu"] else "relu"
    module = layer(6, 2, 7, 0, activation, batch_first=True, norm_first=o["norm_first"], bias=o["bias"])
    if o["stack"]:
        module = (nn.TransformerDecoder if decodes else nn.TransformerEncoder)(module, 2, nn.LayerNorm(6))
    memory_lengths = torch.tensor([1, 7, 3])
    memory = [torch.randn(3, 7, 6), *[memory_lengths] * o["lengths"]] if decodes else []

    def call(x, *rest):
        mask = is_later(5, 5) if o["causal"] else None
        padding = is_padding(LENGTHS, 5) if o["lengths"] else None
        if decodes:
            y = module(
                x, rest[o["lengths"]], mask, None, padding, is_padding(memory_lengths, 7) if o["lengths"] else None
            )
        else:
            y = module(x, mask, padding)
        return [y.masked_fill(padding[..., None], 0) if o["lengths"] else y]

    return module, [torch.randn(3, 5, 6), *[LENGTHS] * o["lengths"], *memory], call


def angles(steps, width, base):
    return torch.arange(steps)[:, None] / base ** (torch.arange(0, width, 2, dtype=torch.float64) / width)


def positions(o):
    """PyTorch has no such layers, so these are the usual formulas."""
    if o["kind"] == "learned":
        module = nn.Embedding(9, 4)
        return module, [torch.randn(3, 5, 4)], lambda x: [x + module(torch.arange(5))]
    module = nn.Sequential(nn.Linear(4, o["width"]))
    turns = angles(5, o["width"], o["base"])
    table = torch.stack([turns.sin(), turns.cos()], 2).flatten(1)[:, : o["width"]]
    return module, [torch.randn(3, 5, 4)], lambda x: [module(x) + table.to(x.dtype)]


def rotary(o):
    """Each pair of features is a complex number."""
    module = nn.MultiheadAttention(12, o["heads"])

    def turned(x):
        pairs = x.unflatten(-1, (-1, 2)) if o["interleaved"] else x.unflatten(-1, (2, -1)).transpose(-1, -2)
        z = torch.view_as_complex(pairs.contiguous())
        return torch.view_as_real(z * (1j * angles(5, x.size(-1), o["base"])).exp().to(z.dtype)).flatten(-2)

    def call(x):
        parts = F.linear(x, module.in_proj_weight, module.in_proj_bias).chunk(3, -1)
        query, key, value = (part.unflatten(-1, (o["heads"], -1)).transpose(1, 2) for part in parts)
        y = F.scaled_dot_product_attention(turned(query), turned(key), value, is_causal=o["causal"])
        return [module.out_proj(y.transpose(1, 2).flatten(2))]

    return module, [torch.randn(3, 5, 12)], call


def rms(o):
    module = nn.RMSNorm((5, 6)[-o["axes"] :], o["epsilon"])
    return module, [torch.randn(3, 5, 6)], lambda x: [module(x)]


def conv(o):
    module = nn.Conv1d(2, 4, 3, o["stride"], dilation=o["dilation"])
    return module, [torch.randn(3, 2, 9)], lambda x: [module(F.pad(x, (2 * o["dilation"], 0)))]


def loss(o):
    module = nn.ModuleDict({"head": nn.Linear(4, 5)})
    labels = torch.randint(5, (3, 5)).masked_fill(is_padding(LENGTHS, 5), o["ignore"])

    def call(x, labels):
        weights = torch.tensor(o["weights"], dtype=x.dtype) if o["weights"] else None
        options = {"ignore_index": o["ignore"], "reduction": o["reduction"], "label_smoothing": o["smoothing"]}
        return [F.cross_entropy(module["head"](x).transpose(1, 2), labels, weights, **options)]

    return module, [torch.randn(3, 5, 4), labels], call


def prepare(build, options, dtype, path):
    """Writes the case for cotan, and returns what PyTorch gives."""
    module, inputs, call = build(options)
    for weight in module.to(dtype).parameters():
        weight.data += torch.randn_like(weight) / 10
    inputs = [x.to(dtype).requires_grad_() if x.is_floating_point() else x for x in inputs]
    outputs = call(*inputs)
    seeds = [torch.randn_like(y) for y in outputs]
    given = {f"weights.{name}": value for name, value in module.state_dict().items()}
    given |= {f"input.{i}": x for i, x in enumerate(inputs)} | {f"seed.{i}": seed for i, seed in enumerate(seeds)}
    given = {name: value.detach().clone(memory_format=torch.contiguous_format) for name, value in given.items()}
    save_file(given, path, {"options": json.dumps(options)})

    expected = {f"output.{i}": y for i, y in enumerate(outputs)}
    optimizer = torch.optim.Adam(module.parameters(), 1e-2, eps=1e-3)
    for step in range(3):
        optimizer.zero_grad()
        torch.autograd.backward(call(*inputs), seeds)
        if step == 0:
            sources = [*enumerate(inputs), *module.named_parameters()]
            expected |= {f"gradient.{name}": x.grad.clone() for name, x in sources if x.requires_grad}
        optimizer.step()
    return expected | {f"trained.{name}": value for name, value in module.state_dict().items()}


class Sequences(unittest.TestCase):
    def agree(self, build, cases):
        """Every case in f64, and every fifth in f32 too."""
        torch.manual_seed(0)
        warnings.simplefilter("ignore")
        folder = Path(self.enterContext(tempfile.TemporaryDirectory()))
        runs = [(options, torch.float64) for options in cases] + [(options, torch.float32) for options in cases[::5]]
        expected = {folder / str(i): (run, prepare(build, *run, folder / str(i))) for i, run in enumerate(runs)}
        subprocess.run([PROGRAM, *expected], check=True)
        for path, ((options, dtype), values) in expected.items():
            with self.subTest(**options, dtype=dtype):
                found = load_file(f"{path}.out")
                tolerance = 1e-9 if dtype == torch.float64 else 2e-4
                self.assertEqual(sorted(found), sorted(values))
                assert_close(found, values, atol=tolerance, rtol=tolerance)
        print(f"{build.__name__}: {len(runs)} cases")

    def test_recurrent_layers(self):
        kinds = [{"kind": "RNN"}, {"kind": "RNN", "relu": True}, {"kind": "GRU"}, {"kind": "LSTM"}]
        kinds += [{"kind": "LSTM", "projection": 2}]
        switches = dict.fromkeys(("bidirectional", "bias", "lengths", "initial", "last", "recompute"), BOTH)
        rest = combinations(width=[5], layers=[1, 3], **switches)
        self.agree(recurrent, [kind | options for kind in kinds for options in rest])

    def test_attention(self):
        steps = [(5, 5), (3, 7), (7, 3), (70, 150)]
        masks = [None, "boolean", "additive"]
        self.agree(attention, combinations(kind=["attention"], steps=steps, causal=BOTH, scale=[None, 0.3], mask=masks))

    def test_multihead_attention(self):
        inputs = {"sources": [1, 2, 3], "lengths": BOTH, "mask": [None, "boolean", "additive"]}
        cases = combinations(
            kind=["multihead"], heads=[1, 3], causal=BOTH, window=[None, 4], bias=BOTH, separate=BOTH, **inputs
        )
        sound = [o for o in cases if (o["causal"] or not o["window"]) and (o["sources"] > 1 or not o["separate"])]
        self.agree(multihead, sound)

    def test_transformer_layers(self):
        choices = dict.fromkeys(("causal", "norm_first", "bias", "gelu", "stack", "lengths"), BOTH)
        self.agree(transformer, combinations(kind=["encoder", "decoder"], **choices))

    def test_positions(self):
        self.agree(positions, [{"kind": "learned"}, *combinations(kind=["sinusoidal"], width=[5, 6], base=[30, 10000])])
        fixed = {"kind": ["multihead"], "bias": [True], "separate": [False]}
        self.agree(rotary, combinations(heads=[1, 3], causal=BOTH, base=[30, 10000], interleaved=BOTH, **fixed))

    def test_rms_norm(self):
        self.agree(rms, combinations(kind=["rms"], axes=[1, 2], epsilon=[None, 0.1]))

    def test_causal_convolution(self):
        self.agree(conv, combinations(kind=["conv"], stride=[1, 2], dilation=[1, 3]))

    def test_ignored_labels(self):
        choices = {"weights": [[], [1, 2, 0, 0.5, 3]], "smoothing": [0, 0.1], "reduction": ["mean", "sum", "none"]}
        self.agree(loss, combinations(kind=["loss"], ignore=[-100, 0], **choices))


if __name__ == "__main__":
    unittest.main()
