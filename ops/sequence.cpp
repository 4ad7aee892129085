#include <cmath>
#include <cotan/engine/detail/checked.hpp>
#include <cotan/engine/detail/context.hpp>
#include <cotan/ops/indexing.hpp>
#include <cotan/ops/logic.hpp>
#include <cotan/ops/movement.hpp>
#include <cotan/ops/nodes/guard.hpp>
#include <cotan/ops/nodes/sequence.hpp>
#include <cotan/ops/sequence.hpp>

namespace cotan {
namespace {

/// [steps, pairs], in f64: in f32 an angle would be off by 0.06 at the millionth step.
Var angles_of(const char* name, const Var& positions, Index width, double base) {
  detail_::checked(name, {positions}, [&] {
    require(positions.dtype() == DType::i64 && positions.rank() == 1, "the positions must be i64[steps]");
    require(width > 0 && base > 0 && std::isfinite(base), "the width and the base must be positive, not ", width,
            " and ", base);
  });
  const Tensor rates = generate({DType::f64, {(width + 1) / 2}}, [&](Index i) {
    return std::pow(base, -2 * static_cast<double>(i) / static_cast<double>(width));
  });
  return reshape(cast(positions, DType::f64), {positions.size(), 1}) * positions.graph().constant(rates);
}

}  // namespace

Vars detail_::SequenceMask::lower(const Vars& inputs) const {
  const Var sound = within(inputs[0], steps, name(), [most = steps](Index length, Index sample) {
    return message("sample ", sample, " has the length ", length, ", but there are ", most, " steps");
  });
  return {arange(sound.graph(), steps) < reshape(sound, {sound.size(), 1})};
}

Var sequence_mask(const Operand& lengths, Index steps) {
  detail_::checked("sequence_mask", {lengths}, [&] {
    require(lengths.dtype() == DType::i64 && lengths.rank() == 1, "the lengths must be i64[samples]");
    require(steps >= 0, "there cannot be ", steps, " steps");
  });
  const detail_::SequenceMask mask{steps};
  return detail_::is_stream_trial(lengths.graph()) ? apply(mask, lengths) : mask.lower({lengths})[0];
}

Var zero_padding(const Operand& x, const Operand& lengths) {
  x.graph().require(x.rank() >= 2 && lengths.type() == Type{DType::i64, {x.size(0)}}, "the lengths of ", x.type(),
                    " must be i64, one for each sample, not ", lengths.type());
  Shape shape = x.shape().slice(0, 2);
  while (shape.size() < x.rank()) shape.push_back(1);
  return where(reshape(sequence_mask(lengths, x.size(1)), shape), x, 0);
}

Var positions_of(const Operand& x) {
  const Graph& graph = x.graph();
  Var from_zero = arange(graph, x.size(1));
  if (!graph.streams() || detail_::is_stream_trial(graph)) return from_zero;
  const Parameter counter = graph.stream_state({DType::i64, {}});
  const Var start = graph.parameter(counter);
  graph.update(counter, start + x.size(1));
  return start + from_zero;
}

Var sinusoids(const Operand& positions, Index width, DType dtype, double base) {
  const Var angles = angles_of("sinusoids", positions, width, base);
  const Var pairs = reshape(stack({sin(angles), cos(angles)}, 2), {positions.size(), 2 * angles.size(1)});
  return cast(slice(pairs, 1, {0, width}), dtype);
}

Var rotary(const Operand& x, const Operand& positions, const RotaryOptions& options) {
  const Index heads = options.heads;
  detail_::checked("rotary", {x, positions}, [&] {
    require_floating({x.type()});
    require(x.rank() >= 2 && positions.shape() == Shape{x.size(-2)}, "needs a position for each of the steps");
    require(heads > 0 && x.size(-1) % heads == 0 && x.size(-1) / heads % 2 == 0, x.size(-1),
            " features do not fall into ", heads, " heads of an even size");
  });
  const Index steps = x.size(-2);
  const Index pairs = x.size(-1) / heads / 2;
  const Index samples = element_count(x.shape().slice(0, x.rank() - 2));
  const Var angles = reshape(angles_of("rotary", positions, 2 * pairs, options.base), {steps, 1, pairs});
  const Var cosine = cast(cos(angles), x.dtype());
  const Var sine = cast(sin(angles), x.dtype());
  const Index axis = options.interleaved ? 4 : 3;
  const Var paired =
      reshape(x, options.interleaved ? Shape{samples, steps, heads, pairs, 2} : Shape{samples, steps, heads, 2, pairs});
  const Var a = select(paired, axis, 0);
  const Var b = select(paired, axis, 1);
  return reshape(stack({a * cosine - b * sine, b * cosine + a * sine}, axis), x.shape());
}

}  // namespace cotan
