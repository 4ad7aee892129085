#include <cotan/engine/detail/shapes.hpp>
#include <cotan/ops/elementwise.hpp>
#include <cotan/ops/gradient/masks.hpp>
#include <cotan/ops/movement.hpp>
#include <cotan/ops/nodes/cumsum.hpp>
#include <cotan/ops/nodes/indexing.hpp>
#include <cotan/ops/nodes/movement.hpp>
#include <cotan/ops/nodes/pooling.hpp>
#include <cotan/ops/nodes/reduce.hpp>
#include <cotan/ops/nodes/upsample.hpp>

namespace cotan::detail_ {
namespace {

using namespace functors;

template <class... Functors>
bool is_made_by_map(const Var& var) {
  const auto* map = made_by<Map>(var);
  return map != nullptr && ((map->functor == All::position<Functors>()) || ...);
}

std::optional<double> number_in(const Var& var) {
  const auto* constant = made_by<Constant>(var);
  return constant != nullptr && var.size() == 1 ? std::optional(constant->value.at(0)) : std::nullopt;
}

/// The zero that a bprop gives for no gradient. Other zeros, such as the seeds of forward mode, may be variables.
bool is_no_gradient(const Var& var) { return var.node().origin.differentiated && number_in(var) == 0; }

/// The operand that a product with a plain number scales.
Var scaled_in(const Var& var) {
  if (!is_made_by_map<Multiply, Divide>(var)) return {};
  if (std::isnormal(number_in(var.input(1)).value_or(0))) return var.input(0);
  return is_made_by_map<Multiply>(var) && std::isnormal(number_in(var.input(0)).value_or(0)) ? var.input(1) : Var();
}

/// Whether a function with a pole or an overflow is among the last few maps that computed a value.
bool may_be_singular(const Var& var, int depth = 8) {
  if (depth == 0 || made_by<Map>(var) == nullptr) return false;
  if (is_made_by_map<Log, Log1p, Sqrt, Divide, Pow, Exp, Expm1>(var) && !scaled_in(var).has_value()) return true;
  return std::ranges::any_of(var.graph().inputs_of(var.node()),
                             [&](const Var& input) { return may_be_singular(input, depth - 1); });
}

Vars gradient_of_mask(const Adjoint& g);

/// A gradient, and zeros where it does not reach. As a gate of its own, it tells the next factor that reach.
Var masked(const Var& gradient, const Var& reach) {
  return apply(Map::of<Gate>("mask", gradient_of_mask), gradient, reach);
}

Vars gradient_of_mask(const Adjoint& g) { return {masked(g.dy(), g.x(1)), {}}; }

/// Works out which elements a gradient reaches, by doing to ones what masks, sums and movements did to the gradient.
class Reach {
 public:
  /// For the gradient of `y`, which is about to meet that op's slopes.
  explicit Reach(Var y) : y_(std::move(y)) {}

  /// Positive where the gradient reaches, and else zero. It is empty if nothing is known to stop it.
  Var of(const Var& gradient) {
    if (is_no_gradient(gradient)) return gradient;
    if (--nodes_left_ < 0) return {};
    if (const auto* map = made_by<Map>(gradient); map != nullptr && map->gradient == gradient_of_mask)
      return broadcast_to(gradient.input(1), gradient.shape());
    if (is_made_by_map<Add, Subtract>(gradient)) {
      const Var last = of(gradient.input(1));
      const Var first = last.has_value() ? of(gradient.input(0)) : Var();
      return first.has_value() ? first + last : Var();
    }
    const Var same = is_made_by_map<Negate, Cast, Divide>(gradient) ? gradient.input(0) : scaled_in(gradient);
    if (!same.has_value()) return repeated(gradient);
    const Var reach = is_floating(same.dtype()) ? of(same) : Var();
    return reach.has_value() ? broadcast_to(cast(reach, gradient.dtype()), gradient.shape()) : Var();
  }

 private:
  /// An op is linear in its inputs from `first` to `last`, with no negative coefficient. It may leave zeros of its own.
  struct Linear {
    Index first = 0, last = 0;
    bool masks = false;
  };

  /// A slice, a lookup and a max pool choose too. Their masks cost a pass over the data, so they need a reason.
  bool by_position() const { return made_by<Map>(y_) == nullptr || may_be_singular(y_); }

  Linear linear_part(const Var& var) const {
    const Index inputs = std::ssize(var.node().inputs);
    if (is_made_by_map<Select>(var)) return {1, 3};
    if (is_made_by_map<Gate, OtherGate>(var)) return {0, 1, true};
    if (const auto* op = made_by<Gather>(var)) return {0, 1, op->scatter_to && by_position()};
    if (const auto* op = made_by<Interpolate>(var)) return {0, 1, op->gather.scatter_to && by_position()};
    if (const auto* op = made_by<Pooling>(var); op != nullptr && op->scatter_to)
      return by_position() ? Linear{inputs - 1, inputs, true} : Linear{};
    if (const auto* op = made_by<InsertSlices>(var); op != nullptr && op->fill == 0)
      return {0, inputs, op->background() && by_position()};
    const bool moves = made_by<Reshaping>(var) != nullptr || made_by<Transpose>(var) != nullptr ||
                       made_by<Broadcast>(var) != nullptr || made_by<Slice>(var) != nullptr;
    return {0, moves || made_by<Sum>(var) != nullptr || made_by<CumulativeSum>(var) != nullptr ? 1 : 0};
  }

  Var repeated(const Var& gradient) {
    const auto [first, last, masks] = linear_part(gradient);
    if (first == last) return {};
    Vars inputs = gradient.graph().inputs_of(gradient.node());
    const std::span linear = std::span(inputs).subspan(first, last - first);
    Vars reaches;
    for (const Var& input : linear) reaches.push_back(of(input));
    if (!masks && std::ranges::none_of(reaches, &Var::has_value)) return {};
    for (std::size_t i = 0; i < linear.size(); ++i)
      linear[i] = reaches[i].has_value() ? reaches[i] : full_like(linear[i], 1);
    if (made_by<Interpolate>(gradient) != nullptr) inputs[2] = abs(inputs[2]);  // or its weights could cancel
    return gradient.graph().add(gradient.node().op, inputs)[0];
  }

  Var y_;
  int nodes_left_ = 128;  // which bounds the work for one factor, and the recursion
};

/// Which input a gradient is, if it is that input under one mask.
std::optional<Index> masked_input(const Var& gradient) {
  if (is_made_by_map<Gate, OtherGate>(gradient)) return 0;
  if (is_made_by_map<Select>(gradient) && is_no_gradient(gradient.input(2))) return 1;
  if (is_made_by_map<Select>(gradient) && is_no_gradient(gradient.input(1))) return 2;
  return std::nullopt;
}

bool is_multiple_of(const Var& gradient, const Var& dy, int depth = 8) {
  if (gradient.id() <= dy.id() || depth == 0) return gradient.is(dy);
  const auto is_multiple = [&](Index input) { return is_multiple_of(gradient.input(input), dy, depth - 1); };
  if (is_made_by_map<Add, Subtract>(gradient)) return is_multiple(0) && is_multiple(1);
  if (is_made_by_map<Multiply>(gradient)) return is_multiple(0) || is_multiple(1);
  return is_made_by_map<Divide, Negate>(gradient) && is_multiple(0);
}

}  // namespace

Var masked_again(const Var& gradient, const Adjoint& adjoint) {
  if (adjoint.outputs().size() > 1 || made_by<Map>(adjoint.y()) != nullptr) return gradient;
  const Var dy = adjoint.dy();
  const bool is_scaled = gradient.graph() == dy.graph() && !gradient.is(dy) && is_multiple_of(gradient, dy);
  const Var reach = is_scaled ? Reach(adjoint.y()).of(dy) : Var();
  return reach.has_value() ? masked(gradient, reach) : gradient;
}

Var masked_matrices(const Var& gradient, const Adjoint& adjoint, int batch_axes) {
  const Var reach = Reach(adjoint.y()).of(adjoint.dy());
  if (!reach.has_value()) return gradient;
  const Var& y = adjoint.y();
  const Shape matrices = joined(y.shape().slice(0, batch_axes), {1, 1});
  const Var each =
      y.rank() == batch_axes ? reshape(broadcast_to(reach, y.shape()), matrices) : broadcast_to(reach, y.shape());
  return masked(gradient, sum_to(each, reduced_shape(gradient.shape(), {-2, -1})));
}

Vars masked_gradients(const Map& map, const Adjoint& adjoint) {
  const Var& y = adjoint.y();
  const bool only_routes =
      is_made_by_map<Add, Subtract, Negate, Cast, Select, Gate, OtherGate, Relu, Abs, Maximum, Minimum>(y);
  if (only_routes || scaled_in(y).has_value()) return map.gradient(adjoint);

  // A single mask moves, which costs nothing. Several are applied again, as one.
  const Var dy = adjoint.dy();
  const std::optional<Index> inner = masked_input(dy);
  const bool moves = inner && dy.input(*inner).shape() == dy.shape() && !Reach(y).of(dy.input(*inner)).has_value();
  const Var reach = moves ? Var() : Reach(y).of(dy);
  if (!moves && !reach.has_value()) return map.gradient(adjoint);

  Vars x = adjoint.inputs();
  std::vector<bool> wanted;
  for (Index i = 0; i < std::ssize(x); ++i) {
    wanted.push_back(adjoint.wants(i));
    if (wanted.back()) x[i] = broadcast_to(x[i], y.shape());  // so that no sum comes before the mask
  }
  Vars gradients = map.gradient({x, {y}, {moves ? dy.input(*inner) : dy}, wanted});
  Vars mask = dy.graph().inputs_of(dy.node());
  for (Var& gradient : gradients) {
    if (!gradient.has_value()) continue;
    if (moves) mask[*inner] = gradient;
    gradient = moves ? dy.graph().add(dy.node().op, mask)[0] : masked(gradient, reach);
  }
  return gradients;
}

}  // namespace cotan::detail_
