#include <cotan/engine/detail/context.hpp>
#include <cotan/layers/detail/sequences.hpp>
#include <cotan/layers/initializers.hpp>
#include <cotan/layers/padding/known.hpp>
#include <cotan/layers/recurrent.hpp>
#include <cotan/ops/indexing.hpp>
#include <cotan/ops/logic.hpp>
#include <cotan/ops/matmul.hpp>
#include <cotan/ops/movement.hpp>
#include <cotan/ops/nodes/label.hpp>
#include <cotan/ops/reduce.hpp>
#include <cotan/ops/sequence.hpp>

namespace cotan {
namespace {

struct BuiltInCell {
  using Gates = detail_::RecurrentFunction::Gates;

  Gates gates;
  Index width;
  RecurrentOptions options;
  Parameter weight_ih{}, weight_hh{}, bias_ih{}, bias_hh{}, weight_hr{};

  void members(Members& list, const std::string& suffix) {
    list("weight_ih" + suffix, weight_ih);
    list("weight_hh" + suffix, weight_hh);
    if (options.bias) list("bias_ih" + suffix, bias_ih);
    if (options.bias) list("bias_hh" + suffix, bias_hh);
    if (options.projection) list("weight_hr" + suffix, weight_hr);
  }

  BuiltInCell another(Index) const { return {gates, width, options}; }

  Vars step(const Vars& slices, const Vars& state) const {
    const Var& x = slices[0];
    const Var& h = state[0];
    const auto value = [&](const Parameter& parameter, const Shape& shape) {
      return x.graph().parameter(parameter, {x.dtype(), shape}, init::for_fan_in(width));
    };
    const Index rows = gates * width;
    const Var from_input = value(weight_ih, {rows, x.size(1)});
    const Var from_state = value(weight_hh, {rows, h.size(1)});
    const Var first_bias = options.bias ? value(bias_ih, {rows}) : Var();
    const Var second_bias = options.bias ? value(bias_hh, {rows}) : Var();
    if (gates == Gates::gru) {
      const Vars a = split_evenly(linear(x, from_input, first_bias), 1, 3);
      const Vars b = split_evenly(linear(h, from_state, second_bias), 1, 3);
      const Var fresh = tanh(a[2] + sigmoid(a[0] + b[0]) * b[2]);
      return {fresh + sigmoid(a[1] + b[1]) * (h - fresh)};
    }
    const Var driven = linear(x, from_input, options.bias ? first_bias + second_bias : Var());
    const Var both = driven + linear(h, from_state);
    if (gates == Gates::rnn) return {options.relu ? relu(both) : tanh(both)};
    const Vars parts = split_evenly(both, 1, 4);
    const Var c = sigmoid(parts[1]) * state[1] + sigmoid(parts[0]) * tanh(parts[2]);
    const Var full = sigmoid(parts[3]) * tanh(c);
    return {options.projection ? linear(full, value(weight_hr, {*options.projection, width})) : full, c};
  }

  /// Other libraries' kernels take f32 and have no projection.
  Scanned labelled(const Scanned& run, bool reverse, const Var& x, const Vars& initial, const Var& lengths) const {
    const Graph& graph = x.graph();
    if (!detail_::is_for_export(graph) || options.projection || x.dtype() != DType::f32 || x.size() == 0) return run;
    Vars operands{x, graph.parameter(weight_ih), graph.parameter(weight_hh)};
    for (const Parameter& bias : {bias_ih, bias_hh})
      operands.push_back(options.bias ? graph.parameter(bias) : graph.constant(zeros({gates * width})));
    operands.insert(operands.end(), initial.begin(), initial.end());
    if (lengths.has_value()) operands.push_back(lengths);
    Vars results = run.outputs;
    results.insert(results.end(), run.carried.begin(), run.carried.end());
    results = detail_::labelled(results, detail_::RecurrentFunction{gates, options.relu, reverse}, operands);
    return {{results.begin() + 1, results.end()}, {results[0]}};
  }
};

struct UsersCell {
  Layer layer;

  void members(Members& list, const std::string& suffix) { list("cell" + suffix, layer); }
  UsersCell another(Index number) const { return {detail_::clone_with_own_draws(layer, number)}; }

  /// The samples that have ended are padding along the batch's axis, which a batch norm in the cell must not count.
  Vars step(const Vars& slices, Vars inputs) const {
    inputs.insert(inputs.begin(), slices[0]);
    if (slices.size() == 1) return layer.call(inputs);
    const detail_::PaddingForgotten forgotten(inputs[0].graph());
    const detail_::Steps running{{0}, {}, reshape(slices[1], {1, slices[1].size()}).id(), slices[1].size()};
    for (const Var& input : inputs) detail_::note_padding(input, {{running}, detail_::PaddedValue::sequences});
    return layer.call(inputs);
  }
};

/// A recurrent layer's inputs, with the steps first, so that each step's values are together in memory.
struct Sequence {
  Sequence(const Vars& inputs, const std::vector<Index>& widths, Index cells) {
    const Var& given = inputs[0];
    const Graph& graph = given.graph();
    graph.require(detail_::is_sequence(given), "the input must be floating-point [samples, steps, features], not ",
                  given.type());
    const bool has_lengths = inputs.size() > 1 && !is_floating(inputs[1].dtype());
    initial.assign(inputs.begin() + (has_lengths ? 2 : 1), inputs.end());
    for (const Index width : widths) state_types.push_back({given.dtype(), {cells, given.size(0), width}});
    graph.require(initial.empty() || types_of(initial) == state_types, "the initial state must be ", state_types,
                  ", not ", types_of(initial));
    x = transpose(has_lengths ? zero_padding(given, inputs[1]) : given, {1, 0, 2});
    if (!has_lengths || x.size() == 0) return;
    lengths = inputs[1];
    is_real = reshape(transpose(sequence_mask(inputs[1], x.size(0)), {1, 0}), {x.size(0), x.size(1), 1});
    if (detail_::is_for_export(graph)) return;  // what follows is for the gradients
    // A cell still runs on the padding, and must stay finite there. So it gets the sample's first step, or if there is
    // none, a number at which neither a logarithm nor a norm is singular.
    x = where(is_real, x, stop_gradient(where(reshape(lengths > 0, {x.size(1), 1}), select(x, 0, 0), 0.5)));
  }

  Var x;
  Var lengths;  // if there are any
  Var is_real;  // with them, [steps, samples, 1]
  Types state_types;
  Vars initial;
};

template <class Cell>
struct RecurrentBody {
  static constexpr bool takes_lengths = true;

  RecurrentBody(const char* name, Cell first, std::vector<Index> given_widths, const RecurrentOptions& given)
      : widths(std::move(given_widths)), options(given) {
    require(!widths.empty() && std::ranges::min(widths) > 0, name, ": needs a state, with a width of at least 1, not ",
            widths.empty() ? 0 : std::ranges::min(widths));
    require(0 < options.layers && options.layers <= 10'000, name, ": cannot have ", options.layers, " layers");
    require(0 <= options.dropout && options.dropout < 1, name, ": the rate of dropout must be in [0, 1), not ",
            options.dropout);
    require(!options.relu || name == std::string("RNN"), name, ": only an RNN has the option relu");
    require(!options.projection || name == std::string("LSTM"), name, ": only an LSTM has a projection");
    cells.push_back(std::move(first));
    while (std::ssize(cells) < options.layers * directions()) cells.push_back(cells[0].another(std::ssize(cells)));
  }

  Index directions() const { return options.bidirectional ? 2 : 1; }

  void members(Members& list) {
    for (Index i = 0; i < std::ssize(cells); ++i)
      cells[i].members(list, message("_l", i / directions(), i % directions() == 1 ? "_reverse" : ""));
    if (options.dropout > 0 && options.layers > 1) list("random", random);
  }

  Scanned run(Index number, const Var& x, const Sequence& sequence) const {
    Vars initial;
    for (const Var& given : sequence.initial) initial.push_back(select(given, 0, number));
    for (std::size_t i = initial.size(); i < widths.size(); ++i)
      initial.push_back(broadcast_to(x.graph().constant(0, x.dtype()), {x.size(1), widths[i]}));
    const auto cell = [&](const Vars& slices, const Vars& state) {
      Vars next = cells[number].step(slices, state);
      x.graph().require(types_of(next) == types_of(state), "the cell was given the states (", types_of(state),
                        "), and gave back (", types_of(next), ")");
      return next;
    };
    const bool reverse = number % directions() == 1;
    Scanned result =
        detail_::scan_cell(cell, initial, x, sequence.is_real, {.reverse = reverse, .recompute = options.recompute});
    if constexpr (std::is_same_v<Cell, BuiltInCell>)
      result = cells[number].labelled(result, reverse, x, initial, sequence.lengths);
    return result;
  }

  Vars forward(const Vars& inputs) const {
    const Sequence sequence(inputs, widths, std::ssize(cells));
    const auto side_by_side = [](const Vars& parts) { return parts.size() == 1 ? parts[0] : concatenate(parts, -1); };
    std::vector<Vars> finals(widths.size());
    Var x = sequence.x;
    for (Index layer = 0; layer < options.layers; ++layer) {
      if (layer > 0) x = dropout(x, options.dropout, random);
      Vars outputs;
      for (Index number = layer * directions(); number < (layer + 1) * directions(); ++number) {
        const Scanned result = run(number, x, sequence);
        outputs.push_back(result.outputs[0]);
        for (std::size_t i = 0; i < finals.size(); ++i) finals[i].push_back(result.carried[i]);
      }
      x = side_by_side(outputs);
    }
    if (options.output == RecurrentOutput::last)
      return {side_by_side({finals[0].end() - directions(), finals[0].end()})};
    Vars results{transpose(sequence.is_real.has_value() ? where(sequence.is_real, x, 0) : x, {1, 0, 2})};
    if (options.output == RecurrentOutput::all)
      std::ranges::transform(finals, std::back_inserter(results), [](const Vars& state) { return stack(state, 0); });
    return results;
  }

  std::vector<Cell> cells;  // of each layer and direction
  std::vector<Index> widths;
  RecurrentOptions options;
  Random random;
};

}  // namespace

RNN::RNN(Index width, const RecurrentOptions& options)
    : Layer(RecurrentBody("RNN", BuiltInCell{BuiltInCell::Gates::rnn, width, options}, {width}, options), "RNN") {}

GRU::GRU(Index width, const RecurrentOptions& options)
    : Layer(RecurrentBody("GRU", BuiltInCell{BuiltInCell::Gates::gru, width, options}, {width}, options), "GRU") {}

LSTM::LSTM(Index width, const RecurrentOptions& options)
    : Layer(RecurrentBody("LSTM", BuiltInCell{BuiltInCell::Gates::lstm, width, options},
                          {options.projection.value_or(width), width}, options),
            "LSTM") {}

Recurrent::Recurrent(const Layer& cell, const std::vector<Index>& widths, const RecurrentOptions& options)
    : Layer(RecurrentBody("Recurrent", UsersCell{cell}, widths, options), "Recurrent") {}

}  // namespace cotan
