"""Times one dense workload as a jitted JAX step. On the convolutional ones JAX is slower than PyTorch."""

import sys
from itertools import pairwise
from typing import Any

import jax
import jax.numpy as jnp
from timing import report, time_us

Tree = Any
WORKLOADS = {
    "tiny": (32, 16, 32, 32),
    "mlp": (128, 784, 256, 128),
    "odd_tiny": (19, 13, 17, 17),
    "odd_mlp": (101, 300, 100, 50),
}


def loss(weights: Tree, running: Tree, x: jax.Array, labels: jax.Array) -> tuple[jax.Array, Tree]:
    *hidden, (last, _, bias) = weights
    moved = []
    for (weight, scale, shift), old in zip(hidden, running, strict=True):
        x = x @ weight
        mean, variance = x.mean(0), x.var(0)
        moved.append(0.9 * old + 0.1 * jnp.stack([mean, variance]))
        x = jax.nn.relu((x - mean) * (jax.lax.rsqrt(variance + 1e-5) * scale) + shift)
    return -jnp.take_along_axis(jax.nn.log_softmax(x @ last + bias), labels[:, None], 1).mean(), moved


def sgd(weights: Tree, gradients: Tree, speed: Tree) -> tuple[Tree, Tree]:
    speed = jax.tree.map(lambda v, g: 0.9 * v + g, speed, gradients)
    return jax.tree.map(lambda w, v: w - 1e-3 * v, weights, speed), speed


def adam(weights: Tree, gradients: Tree, state: Tree) -> tuple[Tree, Tree]:
    count = state[0] + 1
    means = jax.tree.map(lambda m, g: 0.9 * m + 0.1 * g, state[1], gradients)
    squares = jax.tree.map(lambda v, g: 0.999 * v + 0.001 * g * g, state[2], gradients)
    rate = 1e-3 * jnp.sqrt(1 - 0.999**count) / (1 - 0.9**count)
    return jax.tree.map(lambda w, m, v: w - rate * m / (jnp.sqrt(v) + 1e-8), weights, means, squares), (
        count,
        means,
        squares,
    )


def main(name: str) -> None:
    batch, *sizes = WORKLOADS[name]
    key = jax.random.key(0)
    x, labels = jax.random.normal(key, (batch, sizes[0])), jax.random.randint(key, (batch,), 0, 10)
    weights = [(jax.random.normal(key, (a, b)) / a**0.5, jnp.ones(b), jnp.zeros(b)) for a, b in pairwise([*sizes, 10])]
    zeros = [jax.tree.map(jnp.zeros_like, weights) for _ in range(2)]
    update, slots = (adam, (jnp.zeros(()), *zeros)) if name.startswith("odd_") else (sgd, zeros[0])
    state = [(weights, slots, [jnp.ones((2, size)) for size in sizes[1:]])]

    def advance(old: Tree, x: jax.Array, labels: jax.Array) -> Tree:
        gradients, running = jax.grad(loss, has_aux=True)(old[0], old[2], x, labels)
        return *update(old[0], gradients, old[1]), running

    jitted = jax.jit(advance, donate_argnums=0)
    report(name, time_us(lambda: state.append(jax.block_until_ready(jitted(state.pop(), x, labels)))))


if __name__ == "__main__":
    main(sys.argv[1])
