"""Times a solver's Jacobian or Hessian, or an update of soft actor-critic, in jitted JAX. usage: jax_jobs.py WORKLOAD"""

import math
import sys
from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from jax_composed import affine, randn, stack, tanh_net
from jax_steps import Tree, adam
from timing import report, time_us

Transform = Callable[[Callable[[jax.Array], jax.Array]], Callable[[jax.Array], jax.Array]]


def time_derivative(transforms: list[Transform]) -> list[float]:
    """The fastest of some ways to the same result, from a NumPy array to a NumPy array. The weights are constants."""
    jax.config.update("jax_enable_x64", True)
    weights = jax.tree.map(lambda w: w.astype(jnp.float64), stack(12, 64, 64, 12))
    point = np.linspace(-1, 1, 12)

    def time_of(transform: Transform) -> list[float]:
        jitted = jax.jit(transform(lambda x: tanh_net(weights, x)))
        return time_us(lambda: np.asarray(jitted(point)))

    return min(map(time_of, transforms), key=lambda times: times[len(times) // 2])


def relu_net(layers: Tree, x: jax.Array) -> jax.Array:
    for layer in layers[:-1]:
        x = jax.nn.relu(affine(layer, x))
    return affine(layers[-1], x)


def values(critics: Tree, state: jax.Array, action: jax.Array) -> list[jax.Array]:
    return [relu_net(critic, jnp.concatenate([state, action], 1)) for critic in critics]


def choose(actor: Tree, state: jax.Array, key: jax.Array) -> tuple[jax.Array, jax.Array]:
    centre, log_deviation = jnp.split(relu_net(actor, state), 2, 1)
    log_deviation = log_deviation.clip(-5, 2)
    noise = jax.random.normal(key, centre.shape)
    u = centre + jnp.exp(log_deviation) * noise
    gaussian = -0.5 * noise**2 - log_deviation - 0.5 * math.log(2 * math.pi)
    return jnp.tanh(u), (gaussian - 2 * (math.log(2) - u - jax.nn.softplus(-2 * u))).sum(1, keepdims=True)


def sac_update(agent: Tree, rows: jax.Array) -> Tree:
    (critics, critic_moments), (policy, policy_moments), targets, key = agent
    state, action, reward, after = jnp.split(rows, [3, 4, 5], 1)
    key, first, second = jax.random.split(key, 3)
    next_action, log_probability = choose(policy[0], after, first)
    goal = reward + 0.98 * (jnp.minimum(*values(targets, after, next_action)) - jnp.exp(policy[1]) * log_probability)

    def critic_loss(w: Tree) -> jax.Array:
        return jnp.square(jnp.stack(values(w, state, action)) - goal).mean((1, 2)).sum()

    critics, critic_moments = adam(critics, jax.grad(critic_loss)(critics), critic_moments)

    def policy_loss(w: Tree) -> jax.Array:
        chosen, log_p = choose(w[0], state, second)
        fixed = jax.lax.stop_gradient
        return jnp.mean(
            fixed(jnp.exp(w[1])) * log_p - jnp.minimum(*values(critics, state, chosen)) - w[1] * fixed(log_p - 1)
        )

    targets = jax.tree.map(lambda old, new: old + 0.02 * (new - old), targets, critics)
    return (critics, critic_moments), adam(policy, jax.grad(policy_loss)(policy), policy_moments), targets, key


def time_sac() -> list[float]:
    def with_moments(weights: Tree) -> Tree:
        return weights, (jnp.zeros(()), *(jax.tree.map(jnp.zeros_like, weights) for _ in range(2)))

    critics, targets = ([stack(4, 64, 64, 1) for _ in range(2)] for _ in range(2))
    agent = [(with_moments(critics), with_moments((stack(3, 64, 64, 2), jnp.zeros(()))), targets, jax.random.key(0))]
    jitted, rows = jax.jit(sac_update, donate_argnums=0), randn(128, 8)
    return time_us(lambda: agent.append(jax.block_until_ready(jitted(agent.pop(), rows))))


if __name__ == "__main__":
    ways: dict[str, list[Transform]] = {
        "jacobian": [jax.jacfwd, jax.jacrev],
        "hessian": [jax.hessian, lambda f: jax.jacfwd(jax.jacfwd(f))],
    }
    name = sys.argv[1]
    report(name, time_sac() if name == "sac" else time_derivative(ways[name]))
