// Soft actor-critic (Haarnoja et al. 2018): a policy that draws its actions, two critics with a target network, and a
// temperature that keeps the policy's entropy up. Actions lie between -1 and 1. The benchmark times this too.
#pragma once

#include <cotan/cotan.hpp>

class SacAgent {
 public:
  /// `learn` takes so many transitions. Each is a row: the state, the action, the reward, and the next state.
  static constexpr cotan::Index batch = 128;

  SacAgent(cotan::Index state_size, cotan::Index action_size, std::uint64_t seed, const cotan::Device& device = {})
      : columns_{state_size, action_size, 1, state_size},
        seed_(seed),
        device_(device),
        actor_(mlp(2 * action_size)),
        critic_step_(critic_step()),
        actor_step_(actor_step()),
        acting_(acting()) {}

  void learn(const cotan::Tensor& transitions) {
    for (Step* step : {&critic_step_, &actor_step_}) {
      step->program.set(step->input, transitions);
      step->program.fprop();
    }
    targets_.update();
  }

  /// A draw from the policy, or else its centre.
  std::span<const float> act(std::span<const float> state, bool explore) {
    acting_.program.set(acting_.input, state);
    acting_.program.fprop();
    return acting_.program.borrow<float>(acting_.outputs[explore ? 0 : 1]);
  }

 private:
  using Var = cotan::Var;
  using Vars = cotan::Vars;

  struct Step {
    Var input;
    Vars outputs;
    cotan::Program program;
  };

  struct Choice {
    Var action, log_probability, centre;
  };

  static cotan::Layer mlp(cotan::Index outputs) {
    using namespace cotan;
    return Sequential{Linear(64), ReLU(), Linear(64), ReLU(), Linear(outputs)};
  }

  static Vars both_values(const cotan::NamedParts& critics, const Var& state, const Var& action) {
    const Var both = cotan::concatenate({state, action}, 1);
    return {critics["first"](both), critics["second"](both)};
  }

  Var rows(cotan::Index count, cotan::Index width) const {
    return cotan::Graph(cotan::Phase::train, {.seed = seed_}).input("rows", {count, width});
  }
  Var transitions() const { return rows(batch, 2 * columns_[0] + columns_[1] + 1); }

  /// A Gaussian draw, squashed by tanh. The log of tanh's slope is 2 (log 2 - u - softplus(-2u)).
  Choice choose(const Var& state) const {
    const Vars halves = split_evenly(actor_(state), 1, 2);
    const Var log_deviation = clip(halves[1], -5, 2);
    const Var noise = random_.normal(state.graph(), log_deviation.shape());
    const Var u = halves[0] + exp(log_deviation) * noise;
    const Var gaussian = -0.5 * square(noise) - log_deviation - 0.5 * std::log(2 * std::numbers::pi);
    const Var squashing = 2 * (std::numbers::ln2 - u - softplus(-2 * u));
    return {tanh(u), sum(gaussian - squashing, {1}, {.keep_axes = true}), tanh(halves[0])};
  }

  /// Each critic learns the reward plus what the more doubtful target expects afterwards.
  Step critic_step() const {
    const Var input = transitions();
    const Vars column = split(input, 1, columns_);
    const Vars values = critics_.call({column[0], column[1]});
    const Choice next = choose(column[3]);
    const Vars later = targets_.call({column[3], next.action});
    const Var temperature = exp(input.graph().parameter(log_temperature_));
    const Var goal = column[2] + 0.98 * (minimum(later[0], later[1]) - temperature * next.log_probability);
    const Var loss = squared_error(values[0], goal) + squared_error(values[1], goal);
    return {input, {loss}, cotan::Adam({.rate = 2e-3}).minimize(loss, critics_.parameters(), {.device = device_})};
  }

  /// The actor seeks value and entropy. The temperature rises while the entropy is below -1 for each action.
  Step actor_step() const {
    const Var input = transitions();
    const Var state = split(input, 1, columns_)[0];
    const Choice choice = choose(state);
    const Vars values = critics_.call({state, choice.action});
    const Var log_temperature = input.graph().parameter(log_temperature_);
    const Var loss = mean(stop_gradient(exp(log_temperature)) * choice.log_probability - minimum(values[0], values[1]) -
                          log_temperature * stop_gradient(choice.log_probability - columns_[1]));
    cotan::Parameters trained = actor_.parameters();
    trained.push_back(log_temperature_);
    return {input, {loss}, cotan::Adam({.rate = 2e-3}).minimize(loss, trained, {.device = device_})};
  }

  Step acting() const {
    const Var state = rows(1, columns_[0]);
    const Choice choice = choose(state);
    const Vars actions{choice.action, choice.centre};
    return {state, actions, compile(actions, {.device = device_})};
  }

  std::vector<cotan::Index> columns_;
  std::uint64_t seed_;
  cotan::Device device_;
  cotan::Layer actor_;
  cotan::LambdaLayer critics_{{{"first", mlp(1)}, {"second", mlp(1)}}, both_values};
  cotan::WeightAverage targets_{critics_, {.decay = 0.98, .device = device_}};
  cotan::Parameter log_temperature_{cotan::zeros({})};
  cotan::Random random_{seed_};
  Step critic_step_, actor_step_, acting_;
};
