#include <cotan/layers/detail/unknown_op.hpp>
#include <cotan/layers/initializers.hpp>
#include <cotan/ops/indexing.hpp>
#include <cotan/ops/logic.hpp>
#include <cotan/ops/movement.hpp>
#include <cotan/ops/reduce.hpp>
#include <cotan/run/draws.hpp>
#include <cotan/run/program.hpp>

namespace cotan::detail_ {
namespace {

/// It throws if the op does not take the data or the pieces.
bool treats_pieces_alike(const OpPtr& op, const Vars& inputs, const std::vector<bool>& cut, int axis) {
  const Graph& graph = inputs[0].graph();
  const Index size = inputs[std::ranges::find(cut, true) - cut.begin()].size(axis);
  const Index odd = std::min(size / 2 | 1, size);
  const Vars whole = graph.add(op, inputs);
  std::vector<Vars> pieces(whole.size());
  for (const Range& range : {Range{0, 1}, {1, odd}, {odd, size}}) {
    if (range.start == range.stop) continue;
    Vars own = inputs;
    for (std::size_t i = 0; i < own.size(); ++i) own[i] = cut[i] ? slice(own[i], axis, range) : own[i];
    for (std::size_t i = 0; const Var& output : graph.add(op, own)) pieces.at(i++).push_back(output);
  }
  Var misfits = graph.constant(0, DType::f64);
  for (std::size_t i = 0; i < whole.size(); ++i) {
    const Var a = cast(whole[i], DType::f64);
    const Var b = cast(concatenate(pieces[i], axis), DType::f64);
    if (a.shape() != b.shape()) return false;
    const Var agree = equal(a, b) | (abs(a - b) < 1e-5 * abs(a) + 1e-7) | (not_equal(a, a) & not_equal(b, b));
    misfits += sum(cast(~agree, DType::f64));
  }
  return evaluate_all(misfits, {}, {.device = {.threads = 1}})[0].item() == 0;
}

}  // namespace

// Every op takes the first range. The others reach what acts only on large values or on zeros, as a limiter or a gate.
bool seems_to_keep(const OpPtr& op, const Types& inputs, const std::vector<bool>& cut, int axis) {
  constexpr std::array<std::pair<double, double>, 3> ranges{{{0.1, 0.9}, {-4, 4}, {-1000, 1000}}};
  for (const auto& range : ranges) {
    const bool is_first = &range == ranges.data();
    const Graph graph(Phase::inference);
    Vars data;
    for (const Type& type : inputs) {
      const Var bits = graph.constant(rand_integers(type.shape, 4, data.size()));
      if (is_floating(type.dtype)) {
        const Var x =
            graph.constant(rand_uniform(type.shape, range.first, range.second, data.size() + 100, type.dtype));
        data.push_back(is_first ? x : where(bits > 0, x, 0));
      } else {
        data.push_back(cast(bits / 2, type.dtype));
      }
    }
    try {
      if (!treats_pieces_alike(op, data, cut, axis)) return false;
    } catch (const Error&) {
      if (is_first) return false;
    }
  }
  return true;
}

}  // namespace cotan::detail_
