"""Times one of the networks of sizes.json as a jitted JAX step, where JAX can compete. usage: jax_composed.py WORKLOAD"""

import sys
from collections.abc import Callable
from itertools import pairwise
from types import SimpleNamespace as Sizes

import jax
import jax.numpy as jnp
import numpy as np
from jax_steps import Tree, adam
from timing import report, sizes_of, time_us

Job = tuple[Tree, Tree, Callable[[Tree, Tree], jax.Array]]
random = np.random.default_rng(0)


def randn(*shape: int) -> jax.Array:
    return jnp.asarray(random.standard_normal(shape, np.float32))


def dense(a: int, b: int) -> Tree:
    return randn(a, b) / (3 * a) ** 0.5, jnp.zeros(b)


def affine(layer: Tree, x: jax.Array) -> jax.Array:
    return jnp.add(x @ layer[0], layer[1])


def stack(*sizes: int) -> Tree:
    return [dense(a, b) for a, b in pairwise(sizes)]


def tanh_net(layers: Tree, x: jax.Array) -> jax.Array:
    for layer in layers[:-1]:
        x = jnp.tanh(affine(layer, x))
    return affine(layers[-1], x)


def cross_entropy(logits: jax.Array, labels: jax.Array) -> jax.Array:
    return -jnp.take_along_axis(jax.nn.log_softmax(logits), labels[..., None], -1).mean()


def policy(s: Sizes) -> Job:
    def loss(w: Tree, data: Tree) -> jax.Array:
        x, action, (old, advantage, value) = data
        z = (action - tanh_net(w[0], x)) * jnp.exp(-w[2])
        ratio = jnp.exp((-0.5 * z * z - w[2]).sum(1) - old)
        gain = jnp.minimum(ratio * advantage, ratio.clip(0.8, 1.2) * advantage)
        return jnp.square(tanh_net(w[1], x)[:, 0] - value).mean() - gain.mean()

    weights = stack(s.inputs, s.width, s.width, s.outputs), stack(s.inputs, s.width, s.width, 1), jnp.zeros(s.outputs)
    return weights, (randn(s.batch, s.inputs), randn(s.batch, s.outputs), randn(3, s.batch)), loss


def pinn(s: Sizes) -> Job:
    def loss(w: Tree, points: jax.Array) -> jax.Array:
        slope = jax.grad(lambda p: tanh_net(w, p).sum())
        ut, ux = slope(points).T
        uxx = jax.grad(lambda p: slope(p)[:, 1].sum())(points)[:, 1]
        return jnp.square(ut + tanh_net(w, points)[:, 0] * ux - 0.01 * uxx).mean()

    return stack(2, *[s.width] * s.depth, 1), randn(s.batch, 2), loss


def gru(s: Sizes) -> Job:
    def loss(w: Tree, data: Tree) -> jax.Array:
        def cell(h: jax.Array, driven: jax.Array) -> tuple[jax.Array, jax.Array]:
            a, b = jnp.split(driven, 3, 1), jnp.split(affine(w[1], h), 3, 1)
            keep = jax.nn.sigmoid(a[1] + b[1])
            h = keep * h + (1 - keep) * jnp.tanh(a[2] + jax.nn.sigmoid(a[0] + b[0]) * b[2])
            return h, h

        states = jax.lax.scan(cell, jnp.zeros((s.batch, s.width)), affine(w[0], data[0]))[1]
        return jnp.square(affine(w[2], states) - data[1]).mean()

    weights = dense(s.inputs, 3 * s.width), dense(s.width, 3 * s.width), dense(s.width, 1)
    return weights, (randn(s.length, s.batch, s.inputs), randn(s.length, s.batch, 1)), loss


def transformer(s: Sizes) -> Job:
    def norm(layer: Tree, x: jax.Array) -> jax.Array:
        return jnp.add(jax.nn.standardize(x) * layer[0], layer[1])

    def loss(w: Tree, data: Tree) -> jax.Array:
        x = w[0][data[0]]
        for first, qkv, out, second, up, down in w[1]:
            q, k, v = jnp.split(affine(qkv, norm(first, x)).reshape(s.batch, s.length, 3 * s.heads, -1), 3, 2)
            x += affine(out, jax.nn.dot_product_attention(q, k, v, is_causal=True).reshape(x.shape))
            x += affine(down, jax.nn.gelu(affine(up, norm(second, x)), approximate=False))
        return cross_entropy(affine(w[3], norm(w[2], x)), data[1])

    def gain() -> Tree:
        return jnp.ones(d), jnp.zeros(d)

    d = s.width
    blocks = [(gain(), dense(d, 3 * d), dense(d, d), gain(), dense(d, 4 * d), dense(4 * d, d)) for _ in range(s.depth)]
    return (
        (randn(s.outputs, d), blocks, gain(), dense(d, s.outputs)),
        jnp.asarray(random.integers(s.outputs, size=(2, s.batch, s.length))),
        loss,
    )


def main(name: str) -> None:
    weights, data, loss = globals()[name](sizes_of(name))
    state = [(weights, (jnp.zeros(()), *(jax.tree.map(jnp.zeros_like, weights) for _ in range(2))))]

    def advance(old: Tree, data: Tree) -> Tree:
        return adam(old[0], jax.grad(loss)(old[0], data), old[1])

    jitted = jax.jit(advance, donate_argnums=0)
    report(name, time_us(lambda: state.append(jax.block_until_ready(jitted(state.pop(), data)))))


if __name__ == "__main__":
    main(sys.argv[1])
