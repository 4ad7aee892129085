"""The steps of exported/physics.hpp in CasADi."""

import casadi
import numpy as np
from casadi import SX

GRAVITY = 9.81
TIME_STEP = 0.02


def cart_pole(state: SX, control: SX) -> SX:
    cart_mass, pole_mass, length = 1, 0.1, 0.5
    _, angle, speed, spin = casadi.vertsplit(state)
    s, c = casadi.sin(angle), casadi.cos(angle)
    push = (control + pole_mass * s * (length * spin * spin - GRAVITY * c)) / (cart_mass + pole_mass * s * s)
    return casadi.vertcat(speed, spin, push, (GRAVITY * s - push * c) / length)


def quadrotor(state: SX, u: SX) -> SX:
    mass, arm, drag, inertia = 0.8, 0.15, 0.02, (0.005, 0.006, 0.009)
    q, velocity, w = state[3:7], state[7:10], state[10:13]
    lift = (u[0] + u[1] + u[2] + u[3]) / mass
    return casadi.vertcat(
        velocity,
        -0.5 * (q[1] * w[0] + q[2] * w[1] + q[3] * w[2]),
        0.5 * (q[0] * w[0] + q[2] * w[2] - q[3] * w[1]),
        0.5 * (q[0] * w[1] + q[3] * w[0] - q[1] * w[2]),
        0.5 * (q[0] * w[2] + q[1] * w[1] - q[2] * w[0]),
        2 * (q[1] * q[3] + q[0] * q[2]) * lift,
        2 * (q[2] * q[3] - q[0] * q[1]) * lift,
        (1 - 2 * (q[1] * q[1] + q[2] * q[2])) * lift - GRAVITY,
        (arm * (u[1] - u[3]) + (inertia[1] - inertia[2]) * w[1] * w[2]) / inertia[0],
        (arm * (u[2] - u[0]) + (inertia[2] - inertia[0]) * w[2] * w[0]) / inertia[1],
        (drag * (u[0] - u[1] + u[2] - u[3]) + (inertia[0] - inertia[1]) * w[0] * w[1]) / inertia[2],
    )


def linear(x: SX, outputs: int) -> SX:
    values = 0.2 * np.sin(1 + np.arange(outputs * x.numel()) ** 2)
    return casadi.mtimes(values.reshape(outputs, -1), x) + values[:outputs]


def linearized_step(name: str) -> casadi.Function:
    equations, states, controls = (cart_pole, 4, 1) if name.startswith("cart_pole") else (quadrotor, 13, 4)
    x, u = SX.sym("x", states), SX.sym("u", controls)

    def rates(at: SX) -> SX:
        if not name.endswith("_mlp"):
            return equations(at, u)
        hidden = casadi.tanh(linear(casadi.tanh(linear(casadi.vertcat(at, u), 32)), 32))
        return equations(at, u) + linear(hidden, states)

    k1 = rates(x)
    k2 = rates(x + TIME_STEP / 2 * k1)
    k3 = rates(x + TIME_STEP / 2 * k2)
    k4 = rates(x + TIME_STEP * k3)
    after = x + TIME_STEP / 6 * (k1 + 2 * k2 + 2 * k3 + k4)
    slopes = casadi.densify(casadi.jacobian(after, casadi.vertcat(x, u)))
    return casadi.Function("step", [x, u], [after, slopes[:, :states], slopes[:, states:]], {"cse": True})
