#include <cotan/layers/layer.hpp>
#include <cotan/layers/padding/layer_call.hpp>

namespace cotan {
namespace {

struct Chain {
  std::vector<Layer> layers;
  std::vector<std::string> names;  // or none, for numbers

  void members(Members& list) {
    for (std::size_t i = 0; i < layers.size(); ++i) list(names.empty() ? std::to_string(i) : names[i], layers[i]);
  }

  Vars forward(const Vars& given) const {
    const bool has_lengths = given.size() == 2 && detail_::may_be_lengths(given[0], given[1]) &&
                             std::ranges::any_of(layers, detail_::takes_lengths);
    if (layers.empty() && given.size() == 2 && detail_::describes_padding(given[1])) return {given[0]};
    if (!has_lengths) return chained(given, {});
    const Function as_given = [&](const Vars& pair) { return chained({pair[0]}, pair); };
    return chained({detail_::passes_no_lengths(as_given, given) ? given[0] : detail_::with_lengths(given[0], given[1])},
                   given);
  }

  /// `pair` is the first input and its lengths, if there are any.
  Vars chained(Vars values, const Vars& pair) const {
    for (const Layer& layer : layers) {
      if (!pair.empty() && detail_::takes_lengths(layer))
        values.insert(values.begin() + 1, detail_::lengths_for(values[0], pair[0], pair[1]));
      values = layer.call(values);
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
