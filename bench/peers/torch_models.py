"""The models of exported.py and imported.py. It writes them into a folder, each as an ONNX file with an input."""

import sys
from collections.abc import Callable
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn, randn
from torch.nn import Conv1d, Conv2d, ConvTranspose2d, LayerNorm, Linear, ReLU, Sequential


class Formula(nn.Module):
    """Computes `function(x, *layers)`."""

    def __init__(self, function: Callable[..., Tensor], *layers: nn.Module) -> None:
        super().__init__()
        self.function = function
        self.layers = nn.ModuleList(layers)

    def forward(self, x: Tensor) -> Tensor:
        return self.function(x, *self.layers)


def residual(*layers: nn.Module) -> nn.Module:
    return Formula(lambda x, branch: x + branch(x), Sequential(*layers))


def all_steps(recurrent: nn.Module) -> nn.Module:
    return Formula(lambda x, layer: layer(x)[0], recurrent)


def conv_block(inputs: int, outputs: int) -> nn.Module:
    return Sequential(Conv2d(inputs, outputs, 3, padding=1), nn.BatchNorm2d(outputs), ReLU())


def unet(inputs: int, width: int, depth: int) -> nn.Module:
    if depth == 0:
        return conv_block(inputs, width)
    below = Sequential(nn.MaxPool2d(2), unet(width, 2 * width, depth - 1), ConvTranspose2d(2 * width, width, 2, 2))
    skip = Formula(lambda x, inner: torch.cat([x, inner(x)], 1), below)
    return Sequential(conv_block(inputs, width), skip, conv_block(2 * width, width))


def causal_block(width: int, dilation: int) -> nn.Module:
    past = nn.ConstantPad1d((2 * dilation, 0), 0.0)
    return residual(past, Conv1d(width, width, 3, dilation=dilation), ReLU(), Conv1d(width, width, 1))


def mixer_block(tokens: int, width: int) -> nn.Module:
    def mlp(size: int) -> nn.Module:
        return Sequential(Linear(size, 2 * size), nn.GELU(), Linear(2 * size, size))

    across_tokens = Formula(lambda x, layer: layer(x.transpose(1, 2)).transpose(1, 2), mlp(tokens))
    return Sequential(residual(LayerNorm(width), across_tokens), residual(LayerNorm(width), mlp(width)))


def sine_layer(inputs: int, outputs: int, frequency: float) -> nn.Module:
    return Formula(lambda x, layer: torch.sin(frequency * layer(x)), Linear(inputs, outputs))


def squeeze_excite(width: int) -> nn.Module:
    gate = Sequential(
        nn.AdaptiveAvgPool2d(1), Conv2d(width, width // 4, 1), ReLU(), Conv2d(width // 4, width, 1), nn.Hardsigmoid()
    )
    return Formula(lambda x, layer: x * layer(x), gate)


def decoder_block(width: int, heads: int) -> nn.Module:
    def attend(x: Tensor) -> Tensor:
        queries, keys, values = (part.unflatten(2, (heads, -1)).transpose(1, 2) for part in x.chunk(3, 2))
        mixed = nn.functional.scaled_dot_product_attention(queries, keys, values, is_causal=True)
        return mixed.transpose(1, 2).flatten(2)

    gated = Formula(lambda x, a, b: nn.functional.silu(a(x)) * b(x), Linear(width, 3 * width), Linear(width, 3 * width))
    return Sequential(
        residual(LayerNorm(width), Linear(width, 3 * width), Formula(attend), Linear(width, width)),
        residual(LayerNorm(width), gated, Linear(3 * width, width)),
    )


def models() -> dict[str, tuple[Tensor, list[nn.Module]]]:
    """Each one's input and layers."""
    return {
        "one_sample": (randn(1, 60), [Linear(60, 192), nn.SiLU(), Linear(192, 96), nn.SiLU(), Linear(96, 8)]),
        "mish": (randn(131, 11), [Linear(11, 70), nn.Mish(), Linear(70, 5)]),
        "cosine": (randn(3001, 2), [Linear(2, 80), Formula(torch.cos), Linear(80, 3)]),
        "large_product": (randn(200, 1200), [Linear(1200, 900), ReLU(), Linear(900, 1100)]),
        "separable": (
            randn(1, 3, 64, 48),
            [Conv2d(3, 40, 3, 2, 1), nn.ReLU6(), Conv2d(40, 40, 5, 1, 2, groups=40), nn.ReLU6(), Conv2d(40, 56, 1)],
        ),
        "strided": (
            randn(7, 3, 96, 72),
            [Conv2d(3, 24, 7, 3), ReLU(), Conv2d(24, 48, 5, 2), ReLU(), nn.Flatten(), Linear(48 * 13 * 9, 32)],
        ),
        "transposed": (
            randn(3, 20, 17, 17),
            [ConvTranspose2d(20, 12, 3, 2, 1, output_padding=1), ReLU(), ConvTranspose2d(12, 1, 2, 2)],
        ),
        "resized": (
            randn(1, 6, 80, 60),
            [Conv2d(6, 20, 3, 2, 1), nn.Upsample(scale_factor=2, mode="bilinear"), Conv2d(20, 6, 1)],
        ),
        "lstm_steps": (randn(3, 90, 12), [all_steps(nn.LSTM(12, 56, batch_first=True))]),
        "attention": (
            randn(2, 170, 64),
            [nn.TransformerEncoderLayer(64, 4, 128, dropout=0, activation="gelu", batch_first=True)],
        ),
        "norm_gelu": (randn(500, 60), [LayerNorm(60), Linear(60, 90), nn.GELU(), LayerNorm(90)]),
        "top_k": (randn(20, 24), [Linear(24, 1300), nn.Softmax(1), Formula(lambda x: x.topk(6).values.cumsum(1))]),
        "residual_cnn": (
            randn(1, 3, 32, 32),
            [conv_block(3, 32), *(residual(conv_block(32, 32), conv_block(32, 32)) for _ in range(2))],
        ),
        "unet": (randn(1, 1, 48, 64), [unet(1, 12, depth=2), Conv2d(12, 2, 1)]),
        "tcn": (randn(1, 4, 400), [Conv1d(4, 24, 1), *(causal_block(24, 2**i) for i in range(5)), Conv1d(24, 1, 1)]),
        "gru_steps": (randn(1, 120, 20), [all_steps(nn.GRU(20, 72, batch_first=True)), Linear(72, 4)]),
        "bidirectional": (randn(1, 50, 30), [all_steps(nn.LSTM(30, 48, 2, batch_first=True, bidirectional=True))]),
        "mixer": (randn(1, 49, 80), [mixer_block(49, 80), mixer_block(49, 80)]),
        "siren": (randn(900, 3), [sine_layer(3, 64, 30), sine_layer(64, 64, 2), sine_layer(64, 64, 2), Linear(64, 1)]),
        "group_norm": (
            randn(2, 32, 28, 20),
            [nn.GroupNorm(8, 32), nn.SiLU(), Conv2d(32, 48, 3, padding=1), nn.GroupNorm(4, 48), nn.SiLU()],
        ),
        "squeeze_excite": (
            randn(1, 24, 28, 28),
            [Conv2d(24, 96, 1), nn.Hardswish(), squeeze_excite(96), Conv2d(96, 24, 1)],
        ),
        "pooled_words": (
            torch.randint(3000, (16, 40)),
            [nn.Embedding(3000, 48), Formula(lambda x: torch.cat([x.mean(1), x.amax(1)], 1)), Linear(96, 7)],
        ),
        "decoder": (randn(1, 60, 96), [decoder_block(96, heads=6)]),
    }


def main(folder: Path) -> None:
    torch.set_num_threads(1)
    torch.manual_seed(0)
    for name, (x, layers) in models().items():
        torch.onnx.export(Sequential(*layers).eval(), (x,), folder / f"{name}.onnx", input_names=["x"], dynamo=False)
        np.savez(folder / f"{name}.npz", x=x.numpy())


if __name__ == "__main__":
    main(Path(sys.argv[1]))
