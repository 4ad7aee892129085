// A step of a simulation with its Jacobians, as a solver for optimal control needs it. peers/casadi_models.py has the
// same equations.
#pragma once

#include <cmath>
#include <cotan/cotan.hpp>

namespace physics {

using namespace cotan;

constexpr double gravity = 9.81;
constexpr double time_step = 0.02;

/// The state is the cart's position, the pole's angle from upright, and their rates. The control is a force.
inline Var cart_pole(const Var& state, const Var& control) {
  constexpr double cart_mass = 1;
  constexpr double pole_mass = 0.1;
  constexpr double length = 0.5;
  const Vars x = split_evenly(state, 0, 4);
  const Var s = sin(x[1]);
  const Var c = cos(x[1]);
  const Var push = (control + pole_mass * s * (length * x[3] * x[3] - gravity * c)) / (cart_mass + pole_mass * s * s);
  return concatenate({x[2], x[3], push, (gravity * s - push * c) / length}, 0);
}

/// The state is the position, the attitude's quaternion, the velocity and the body's rates. The control is four
/// thrusts.
inline Var quadrotor(const Var& state, const Var& control) {
  constexpr double mass = 0.8;
  constexpr double arm = 0.15;
  constexpr double drag = 0.02;
  constexpr std::array inertia{0.005, 0.006, 0.009};
  const Vars parts = split(state, 0, {3, 4, 3, 3});
  const Vars q = split_evenly(parts[1], 0, 4);
  const Vars w = split_evenly(parts[3], 0, 3);
  const Vars u = split_evenly(control, 0, 4);
  const Var lift = (u[0] + u[1] + u[2] + u[3]) / mass;
  return concatenate({parts[2],                                          //
                      -0.5 * (q[1] * w[0] + q[2] * w[1] + q[3] * w[2]),  //
                      0.5 * (q[0] * w[0] + q[2] * w[2] - q[3] * w[1]),   //
                      0.5 * (q[0] * w[1] + q[3] * w[0] - q[1] * w[2]),   //
                      0.5 * (q[0] * w[2] + q[1] * w[1] - q[2] * w[0]),   //
                      2 * (q[1] * q[3] + q[0] * q[2]) * lift,            //
                      2 * (q[2] * q[3] - q[0] * q[1]) * lift,            //
                      (1 - 2 * (q[1] * q[1] + q[2] * q[2])) * lift - gravity,
                      (arm * (u[1] - u[3]) + (inertia[1] - inertia[2]) * w[1] * w[2]) / inertia[0],
                      (arm * (u[2] - u[0]) + (inertia[2] - inertia[0]) * w[2] * w[0]) / inertia[1],
                      (drag * (u[0] - u[1] + u[2] - u[3]) + (inertia[0] - inertia[1]) * w[0] * w[1]) / inertia[2]},
                     0);
}

/// From a state and a control to the next state by RK4, and its Jacobians in both. With `learned`, an MLP corrects the
/// rates. Its weights follow a formula, so that the peer can have the same.
inline Program linearized_step(Var (*equations)(const Var&, const Var&), Index states, Index controls, bool learned) {
  const Graph graph(Phase::inference);
  const Var x = graph.input("state", {states}, DType::f64);
  const Var u = graph.input("control", {controls}, DType::f64);
  const Sequential net{Linear(32), Tanh(), Linear(32), Tanh(), Linear(states)};
  const auto rates = [&](const Var& at) {
    return learned ? equations(at, u) + net(concatenate({at, u}, 0)) : equations(at, u);
  };
  const Var k1 = rates(x);
  const Var k2 = rates(x + time_step / 2 * k1);
  const Var k3 = rates(x + time_step / 2 * k2);
  const Var k4 = rates(x + time_step * k3);
  const Var next = x + time_step / 6 * (k1 + 2 * k2 + 2 * k3 + k4);
  for (const Parameter& parameter : learned ? net.parameters() : Parameters())
    parameter.set(generate(parameter.value().type(), [](Index i) { return 0.2 * std::sin(1 + i * i); }));
  const Vars slopes = jacobians(next, {x, u});
  return compile({next, slopes[0], slopes[1]});
}

}  // namespace physics
