#include <cotan/layers/basic.hpp>
#include <cotan/layers/detail/projection.hpp>
#include <cotan/layers/detail/sequences.hpp>
#include <cotan/layers/transformer.hpp>
#include <cotan/ops/elementwise.hpp>

namespace cotan {
namespace {

/// The inputs after x that belong to it, up to the next sequence.
Vars companions_of(const Vars& inputs) {
  return {inputs.begin() + 1, std::find_if(inputs.begin() + 1, inputs.end(), detail_::is_sequence)};
}

Var without_padding(const Var& x, const Vars& companions) {
  const auto lengths = std::ranges::find(companions, DType::i64, &Var::dtype);
  return lengths == companions.end() ? x : zero_padding(x, *lengths);
}

Var call_on(const Layer& layer, const Var& x, Vars others) {
  others.insert(others.begin(), x);
  return layer.call(others).at(0);
}

struct TransformerBody {
  TransformerBody(Index heads, Index hidden, const TransformerOptions& options, bool decodes)
      : norm_first(options.norm_first),
        self_attention(
            MultiheadAttention(heads, {options.causal, options.window, options.rotary, options.dropout, options.bias})),
        up(Linear(hidden, {.bias = options.bias})),
        activation(options.activation.clone()),
        drop(Dropout(options.dropout)),
        down{options.bias} {
    if (decodes) to_memory = MultiheadAttention(heads, {.dropout = options.dropout, .bias = options.bias});
    while (norms.size() < (decodes ? 3 : 2)) norms.push_back(options.norm.clone());
  }

  void members(Members& list) {
    list("self_attn", self_attention);
    if (to_memory) list("multihead_attn", *to_memory);
    list("linear1", up);
    list("activation", activation);
    list("dropout", drop);
    down.members(list, "linear2");
    for (std::size_t i = 0; i < norms.size(); ++i) list(message("norm", i + 1), norms[i]);
  }

  Var forward(const Vars& inputs) const {
    const Vars own = companions_of(inputs);
    const Vars memory(inputs.begin() + 1 + std::ssize(own), inputs.end());
    inputs[0].graph().require(memory.empty() != to_memory.has_value(),
                              to_memory ? "a decoder layer needs a memory after "
                                        : "an encoder layer takes no memory, and a mask has two axes or four: ",
                              types_of(inputs));
    Var x = without_padding(inputs[0], own);
    const auto add = [&](const Layer& norm, const auto& part) {
      x = norm_first ? x + drop(part(norm(x))) : norm(x + drop(part(x)));
    };
    add(norms[0], [&](const Var& y) { return call_on(self_attention, y, own); });
    if (to_memory) add(norms[1], [&](const Var& y) { return call_on(*to_memory, y, memory); });
    add(norms.back(), [&](const Var& y) { return down(drop(activation(up(y))), y.size(2)); });
    return without_padding(x, own);
  }

  bool norm_first;
  Layer self_attention;
  std::optional<Layer> to_memory;
  Layer up, activation, drop;
  detail_::Projection down;
  std::vector<Layer> norms;
};

struct StackBody {
  StackBody(const Layer& layer, Index count, Layer last) : norm(std::move(last)) {
    require(0 < count && count <= 10'000, "TransformerStack: cannot have ", count, " layers");
    while (std::ssize(layers) < count) layers.push_back(detail_::clone_with_own_draws(layer, std::ssize(layers)));
  }

  void members(Members& list) {
    list("layers", layers);
    list("norm", norm);
  }

  Var forward(const Vars& inputs) const {
    Var x = inputs[0];
    for (const Layer& layer : layers) x = call_on(layer, x, {inputs.begin() + 1, inputs.end()});
    return without_padding(norm(x), companions_of(inputs));
  }

  std::vector<Layer> layers;
  Layer norm;
};

}  // namespace

TransformerEncoderLayer::TransformerEncoderLayer(Index heads, Index hidden, const TransformerOptions& options)
    : Layer(TransformerBody(heads, hidden, options, /*decodes=*/false), "TransformerEncoderLayer") {}

TransformerDecoderLayer::TransformerDecoderLayer(Index heads, Index hidden, const TransformerOptions& options)
    : Layer(TransformerBody(heads, hidden, options, /*decodes=*/true), "TransformerDecoderLayer") {}

TransformerStack::TransformerStack(const Layer& layer, Index count, const Layer& norm)
    : Layer(StackBody(layer, count, norm), "TransformerStack") {}

}  // namespace cotan
