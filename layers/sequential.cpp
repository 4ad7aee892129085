#include <cotan/layers/detail/sequences.hpp>
#include <cotan/layers/layer.hpp>
#include <cotan/ops/sequence.hpp>

namespace cotan {
namespace {

struct Chain {
  std::vector<Layer> layers;
  std::vector<std::string> names;  // or none, for numbers

  void members(Members& list) {
    for (std::size_t i = 0; i < layers.size(); ++i) list(names.empty() ? std::to_string(i) : names[i], layers[i]);
  }

  Vars forward(Vars values) const {
    const bool has_lengths = values.size() == 2 && values[0].rank() >= 2 &&
                             values[1].type() == Type{DType::i64, {values[0].size(0)}} &&
                             std::ranges::any_of(layers, detail::takes_lengths);
    if (has_lengths) return forward_padded(values[0], values[1]);
    for (const Layer& layer : layers) values = layer.call(values);
    return values;
  }

  Vars forward_padded(const Var& x, const Var& lengths) const {
    const Graph& graph = x.graph();
    Vars values{detail::takes_lengths(layers[0]) ? x : zero_padding(x, lengths)};  // it may hold NaN, or a token of -1
    const auto has_steps = [&](const Var& y) { return y.rank() >= 2 && y.size(1) == x.size(1); };
    const auto pools = [](const Layer& layer) { return layer.as<detail::GlobalPool>() != nullptr; };
    bool padded = true;
    for (const Layer& layer : layers) {
      if (detail::takes_lengths(layer)) {
        graph.require(has_steps(values[0]), "the lengths are for ", x.type(), ", but the layers have made ",
                      values[0].type(), " of it");
        values.insert(values.begin() + 1, lengths);
      } else if (padded && detail::is_sequence(values[0])) {
        graph.require(std::ranges::none_of(layer.layers(), pools),
                      "a global pool would count the padding: use SequenceAveragePool or SequenceMaxPool");
      }
      values = layer.call(values);
      padded =
          padded && has_steps(values[0]) && values[0].rank() > 2;  // a matrix's width may equal the steps by chance
    }
    return values;
  }
};

}  // namespace

Sequential::Sequential(std::vector<Layer> layers, std::vector<std::string> names)
    : Layer(Chain{std::move(layers), std::move(names)}, "Sequential") {}

Sequential::Sequential(std::vector<Layer> layers) : Layer(Chain{std::move(layers), {}}, "Sequential") {}

Sequential Sequential::named(const std::vector<std::pair<std::string, Layer>>& layers) {
  std::vector<Layer> bodies;
  std::vector<std::string> names;
  for (const auto& [name, layer] : layers) {
    names.push_back(name);
    bodies.push_back(layer);
  }
  return {std::move(bodies), std::move(names)};
}

}  // namespace cotan
