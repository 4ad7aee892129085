#include <cotan/engine/detail/context.hpp>
#include <cotan/engine/detail/shapes.hpp>
#include <cotan/layers/attention.hpp>
#include <cotan/layers/detail/projection.hpp>
#include <cotan/layers/detail/sequences.hpp>
#include <cotan/ops/attention.hpp>
#include <cotan/ops/indexing.hpp>
#include <cotan/ops/logic.hpp>
#include <cotan/ops/movement.hpp>
#include <cotan/ops/nodes/attention.hpp>
#include <cotan/ops/nodes/guard.hpp>

namespace cotan {
namespace {

void require_sequences(const Var& x) {
  x.graph().require(detail_::is_sequence(x), "the input must be floating-point [samples, steps, width], not ",
                    x.type());
}

/// What a call of the layer was given.
struct Arguments {
  explicit Arguments(const Vars& inputs) {
    require_sequences(inputs[0]);
    const auto rest =
        std::find_if_not(inputs.begin(), inputs.begin() + std::min<Index>(3, std::ssize(inputs)), detail_::is_sequence);
    is_self = rest - inputs.begin() == 1 || inputs[1].is(inputs[0]);
    sources = {inputs[0], inputs[is_self ? 0 : 1], rest[-1]};
    const Graph& graph = inputs[0].graph();
    for (const Var& source : sources)
      graph.require(source.size(0) == inputs[0].size(0), inputs[0].type(), " and ", source.type(),
                    " differ in samples");
    for (const Var& extra : std::span(rest, inputs.end())) {
      Var& place = extra.dtype() == DType::i64 ? lengths : mask;
      graph.require(!place.has_value() && (&place == &lengths || extra.rank() == 2 || extra.rank() == 4), extra.type(),
                    " is neither the one list of lengths nor the one mask, which has two axes or four");
      place = extra;
    }
    has_own_mask = mask.has_value();
    if (has_own_mask && !is_self) clear_hidden_memory();
    if (!lengths.has_value()) return;

    for (Var& source : std::span(sources).subspan(is_self ? 0 : 1)) source = zero_padding(source, lengths);
    const Index keys = sources[1].size(1);
    const Var is_real = reshape(sequence_mask(lengths, keys), {lengths.size(), 1, 1, keys});
    if (!mask.has_value()) {
      mask = is_real;
    } else {
      graph.require(mask.size(-1) == keys || mask.size(-1) == 1, "the mask is ", mask.type(), " for ", keys, " keys");
      mask =
          is_floating(mask.dtype()) ? where(is_real, mask, -std::numeric_limits<double>::infinity()) : mask & is_real;
    }
  }

  /// A NaN there would reach the gradients of the projections.
  void clear_hidden_memory() {
    const Shape shape = padded_to_rank(mask.shape(), 4);
    const Shape of_all_heads{shape[0], 1, shape[1] * shape[2], shape[3]};
    for (Var& source : std::span(sources).subspan(1)) {
      if (mask.dtype() == DType::boolean && broadcasts_to({shape[0], shape[3]}, source.shape().slice(0, 2)))
        source = apply(detail_::SeenKeys{}, source, reshape(mask, of_all_heads));
    }
  }

  Vars sources;  // of the queries, the keys and the values
  bool is_self;
  Var lengths, mask;
  bool has_own_mask;
};

struct MultiheadBody {
  static constexpr bool takes_lengths = true;

  Index heads;
  MultiheadOptions options;
  Parameter in_weight{}, in_bias{};
  std::array<Parameter, 3> own_weights{};
  detail_::Projection out{options.bias, /*starts_unbiased=*/true};
  Random random{};

  void members(Members& list) {
    if (!options.separate_weights) list("in_proj_weight", in_weight);
    for (int i = 0; options.separate_weights && i < 3; ++i) list(message("qkv"[i], "_proj_weight"), own_weights.at(i));
    if (options.bias) list("in_proj_bias", in_bias);
    out.members(list, "out_proj");
    if (options.dropout > 0) list("random", random);
  }

  /// Three products rather than one, whose result would have to be copied apart.
  Vars projected(Vars sources) const {
    const Graph graph = sources[0].graph();
    const DType dtype = sources[0].dtype();
    const Index width = sources[0].size(2);
    const auto thirds = [&](const Parameter& parameter, const Shape& shape, const Initializer& initializer) {
      return split_evenly(graph.parameter(parameter, {dtype, shape}, initializer), 0, 3);
    };
    Vars weights = options.separate_weights ? Vars() : thirds(in_weight, {3 * width, width}, init::glorot_uniform());
    const Vars biases = options.bias ? thirds(in_bias, {3 * width}, init::constant(0)) : Vars(3);
    for (int i = 0; i < 3; ++i) {
      const Index own = sources[i].size(2);
      graph.require(own == width || options.separate_weights, "the queries have the width ", width,
                    ", and the keys or values ", own,
                    ", which needs .separate_weights = true. A mask has two axes or four");
      if (options.separate_weights)
        weights.push_back(graph.parameter(own_weights.at(i), {dtype, {width, own}}, init::glorot_uniform()));
      sources[i] = linear(sources[i], weights[i], biases[i]);
    }
    return sources;
  }

  Var forward(const Vars& inputs) const {
    const Arguments given(inputs);
    const Var& x = inputs[0];
    const Graph& graph = x.graph();
    graph.require(x.size(2) % heads == 0, "a width of ", x.size(2), " does not fall into ", heads, " heads");
    Vars qkv = projected(given.sources);
    if (options.rotary) {
      RotaryOptions turns = *options.rotary;
      turns.heads = heads;
      for (Var& turned : std::span(qkv).first(2)) turned = rotary(turned, positions_of(turned), turns);
    }
    const AttentionOptions settings{given.mask, options.causal, options.window, heads, {}, options.dropout, random};
    return out(detail_::attend(qkv[0], qkv[1], qkv[2], settings, !given.has_own_mask), x.size(2));
  }
};

struct LearnedPositionsBody {
  Index longest;
  Parameter weight{};

  void members(Members& list) { list("weight", weight); }

  Var forward(const Var& x) const {
    require_sequences(x);
    const Graph& graph = x.graph();
    const Var table = graph.parameter(weight, {x.dtype(), {longest, x.size(2)}}, init::normal(1));
    Var positions = positions_of(x);
    if (graph.streams()) {
      positions = detail_::within(positions, longest - 1, "LearnedPositions", [most = longest](Index, Index) {
        return message("the stream is past its ", most, " steps: reset it, or use other positions");
      });
    } else if (!detail_::is_for_export(graph)) {  // an exporter tries lengths of its own
      graph.require(x.size(1) <= longest, "there is room for ", longest, " steps, but the input is ", x.type());
    }
    return x + embedding(table, positions);
  }
};

}  // namespace

MultiheadAttention::MultiheadAttention(Index heads, const MultiheadOptions& options)
    : Layer(MultiheadBody{heads, options}, "MultiheadAttention") {
  require(heads > 0, "MultiheadAttention: needs at least one head, not ", heads);
  require(0 <= options.dropout && options.dropout < 1,
          "MultiheadAttention: the rate of dropout must be in [0, 1), not ", options.dropout);
  require(!options.window || (options.causal && *options.window > 0), "MultiheadAttention: a window of ",
          options.window.value_or(0), " needs .causal = true, and at least one step");
}

LearnedPositions::LearnedPositions(Index longest) : Layer(LearnedPositionsBody{longest}, "LearnedPositions") {
  require(longest > 0, "LearnedPositions: needs at least one position, not ", longest);
}

SinusoidalPositions::SinusoidalPositions(double base)
    : Layer(
          [base](const Var& x) {
            require_sequences(x);
            return x + sinusoids(positions_of(x), x.size(2), x.dtype(), base);
          },
          "SinusoidalPositions") {}

}  // namespace cotan
