// RNN, GRU and LSTM, as a scan for each direction.
#include <cotan/engine/detail/shapes.hpp>
#include <cotan/io/onnx/operators/families.hpp>
#include <cotan/layers/detail/sequences.hpp>
#include <cotan/ops/activation.hpp>
#include <cotan/ops/matmul.hpp>
#include <cotan/ops/sequence.hpp>

namespace cotan::detail_::operators {
namespace {

struct Activation {
  Var (*function)(V x, double alpha, double beta);
  /// It takes those that have a value here.
  std::optional<double> alpha{}, beta{};

  Var operator()(V x) const { return function(x, alpha.value_or(0), beta.value_or(0)); }
};

const std::map<std::string_view, Activation>& named_activations() {
  static const std::map<std::string_view, Activation> all{
      {"Relu", {[](V x, double, double) { return relu(x); }}},
      {"Tanh", {[](V x, double, double) { return tanh(x); }}},
      {"Sigmoid", {[](V x, double, double) { return sigmoid(x); }}},
      {"Softsign", {[](V x, double, double) { return softsign(x); }}},
      {"Softplus", {[](V x, double, double) { return softplus(x); }}},
      {"Elu", {[](V x, double a, double) { return elu(x, a); }, 1}},
      {"LeakyRelu", {[](V x, double a, double) { return leaky_relu(x, a); }, 0.01}},
      {"ThresholdedRelu", {[](V x, double a, double) { return thresholded(x, a); }, 1}},
      {"Affine", {[](V x, double a, double b) { return a * x + b; }, 1, 0}},
      {"ScaledTanh", {[](V x, double a, double b) { return a * tanh(b * x); }, 1, 1}},
      {"HardSigmoid", {[](V x, double a, double b) { return saturated(a * x + b); }, 0.2, 0.5}}};
  return all;
}

/// Those of one direction after those of the other. Each takes the next alpha and beta, if it has a use for them.
std::vector<Activation> activations_of(N n, const std::vector<std::string_view>& usual, Index directions) {
  const onnx::AttributeProto* names = n.attribute("activations");
  const Index count = std::ssize(usual) * directions;
  require(names == nullptr || names->strings_size() >= count, "it needs ", count, " activations");
  std::vector<Activation> all;
  all.reserve(count);
  for (int i = 0; i < count; ++i)
    all.push_back(named_activations().at(names != nullptr ? names->strings(i) : usual[i % usual.size()]));
  for (const auto& [name, member] :
       {std::pair("activation_alpha", &Activation::alpha), std::pair("activation_beta", &Activation::beta)}) {
    const onnx::AttributeProto* given = n.attribute(name);
    int next = 0;
    for (Activation& activation : all) {
      if (given != nullptr && next < given->floats_size() && activation.*member)
        activation.*member = given->floats(next++);
    }
  }
  return all;
}

/// One direction's weights. A bias that is left out is zeros.
struct Direction {
  N n;
  Var from_input, from_state, input_bias, state_bias, peepholes;
  std::span<const Activation> activations;

  Var activated(int number, V x) const {
    const double limit = n.number("clip", 0);
    return activations[number](n.attribute("clip") != nullptr ? clip(x, -limit, limit) : x);
  }

  Var both(V x, V h) const { return linear(x, from_input, input_bias + state_bias) + linear(h, from_state); }

  Vars rnn(V x, const Vars& state) const { return {activated(0, both(x, state[0]))}; }

  // The gates are update, reset and candidate.
  Vars gru(V x, const Vars& state) const {
    V h = state[0];
    const Index width = h.size(1);
    const bool resets_product = n.flag("linear_before_reset");
    const auto product = [&](V state_now, const Range& rows) {
      return linear(state_now, slice(from_state, 0, rows), slice(state_bias, 0, rows));
    };
    const Vars a = split_evenly(linear(x, from_input, input_bias), 1, 3);
    const Vars b = split_evenly(product(h, {0, (resets_product ? 3 : 2) * width}), 1, resets_product ? 3 : 2);
    const Var reset = activated(0, a[1] + b[1]);
    const Var fresh = activated(1, a[2] + (resets_product ? reset * b[2] : product(reset * h, {2 * width})));
    return {fresh + activated(0, a[0] + b[0]) * (h - fresh)};
  }

  // The gates are input, output, forget and candidate.
  Vars lstm(V x, const Vars& state) const {
    const Vars parts = split_evenly(both(x, state[0]), 1, 4);
    const auto gate = [&](int i, V c) {
      return activated(0, peepholes.has_value() ? parts[i] + split_evenly(peepholes, 0, 3)[i] * c : parts[i]);
    };
    const Var input = gate(0, state[1]);
    const Var forget = n.flag("input_forget") ? 1 - input : gate(2, state[1]);
    const Var c = forget * state[1] + input * activated(1, parts[3]);
    return {gate(1, c) * activations[2](c), c};
  }
};

struct CellKind {
  Vars (Direction::*step)(V, const Vars&) const;
  Index gates;
  int states;
  std::vector<std::string_view> activations;
};

/// The node's operands, checked, and with the steps and the directions before the samples.
struct Recurrence {
  Recurrence(N node, const CellKind& cell) : n(node), kind(cell), way(n.text("direction", "forward")) {
    require(n.x().rank() == 3 && n.x(2).rank() == 3, "its input and its weights must have three axes");
    x = steps_first(n.x());
    width = n.x(2).size(2);
    require(width > 0 && n.integer("hidden_size", width) == width, "its hidden_size is not that of its weights, ",
            width);
    activations = activations_of(n, kind.activations, directions());
    if (!n.optional(4).has_value()) return;
    require(n.x(4).shape() == Shape{x.size(1)}, "it needs a length for each sample");
    is_real = reshape(transpose(sequence_mask(n.x(4), listable(x.size(0)))), {x.size(0), x.size(1), 1});
    x = where(is_real, x, 0);
  }

  Index directions() const { return way == "bidirectional" ? 2 : 1; }
  bool samples_first() const { return n.flag("layout"); }
  Var steps_first(V given) const { return samples_first() ? transpose(given, {1, 0, 2}) : given; }

  /// One direction's part of an operand.
  Var part(V whole, Index direction, const Shape& shape) const {
    if (!whole.has_value()) return broadcast_to(n.graph.constant(0, x.dtype()), shape);
    require(whole.shape() == prepended(directions(), shape), "an operand must have the shape ",
            prepended(directions(), shape), ", not ", whole.shape());
    return select(whole, 0, direction);
  }

  /// In the padding the state stands still, and the outputs are zeros. So is the final state of a sample with no steps.
  Scanned run(Index direction) const {
    const Index rows = element_count({kind.gates, width});
    const Vars biases = split_evenly(part(n.optional(3), direction, {element_count({2, rows})}), 0, 2);
    const Direction weights{n,
                            part(n.x(1), direction, {rows, x.size(2)}),
                            part(n.x(2), direction, {rows, width}),
                            biases[0],
                            biases[1],
                            n.optional(7).has_value() ? part(n.x(7), direction, {3 * width}) : Var(),
                            std::span(activations).subspan(direction * kind.activations.size())};
    Vars initial;
    for (int i = 5; i < 5 + kind.states; ++i)
      initial.push_back(part(n.optional(i).has_value() ? steps_first(n.x(i)) : Var(), direction, {x.size(1), width}));
    const auto cell = [&](const Vars& slices, const Vars& state) { return (weights.*kind.step)(slices[0], state); };
    Scanned result = scan_cell(cell, initial, x, is_real, {.reverse = way == "reverse" || direction == 1});
    if (!is_real.has_value()) return result;
    result.outputs[0] = where(is_real, result.outputs[0], 0);
    for (Var& state : result.carried) state = where(reshape(n.x(4) > 0, {x.size(1), 1}), state, 0);
    return result;
  }

  Vars outputs() const {
    std::vector<Vars> parts(1 + kind.states);
    for (Index direction = 0; direction < directions(); ++direction) {
      const Scanned result = run(direction);
      parts[0].push_back(result.outputs[0]);
      for (int i = 0; i < kind.states; ++i) parts[1 + i].push_back(result.carried[i]);
    }
    Vars all{samples_first() ? transpose(stack(parts[0], 2), {1, 0, 2, 3}) : stack(parts[0], 1)};
    for (int i = 0; i < kind.states; ++i) all.push_back(stack(parts[1 + i], samples_first() ? 1 : 0));
    return all;
  }

  N n;
  const CellKind& kind;
  std::string way;
  Var x;
  Var is_real;  // [steps, samples, 1], if there are lengths
  Index width;
  std::vector<Activation> activations;
};

OnnxOperator recurrence(const CellKind& kind, std::vector<OnnxAttribute> attributes) {
  OnnxAttribute& activations = attributes.emplace_back("activations");
  for (const auto& [name, activation] : named_activations()) activations.choices.push_back(name);
  attributes.insert(attributes.end(), {"activation_alpha",
                                       "activation_beta",
                                       "clip",
                                       "hidden_size",
                                       "layout",
                                       {"direction", {"forward", "reverse", "bidirectional"}}});
  return {[=](N n) { return Recurrence(n, kind).outputs(); }, std::move(attributes), {}, 1 + kind.states};
}

}  // namespace

OnnxOperators recurrent() {
  return {{"RNN", recurrence({&Direction::rnn, 1, 1, {"Tanh"}}, {})},
          {"GRU", recurrence({&Direction::gru, 3, 1, {"Sigmoid", "Tanh"}}, {"linear_before_reset"})},
          {"LSTM", recurrence({&Direction::lstm, 4, 2, {"Sigmoid", "Tanh", "Tanh"}}, {"input_forget"})}};
}

}  // namespace cotan::detail_::operators
