#include <cotan/engine/detail/primitives.hpp>
#include <cotan/ops/gradient/summands.hpp>
#include <cotan/ops/indexing.hpp>
#include <cotan/ops/nodes/indexing.hpp>
#include <cotan/ops/nodes/matmul.hpp>
#include <cotan/ops/nodes/movement.hpp>
#include <cotan/ops/nodes/reduce.hpp>

namespace cotan::detail_ {
namespace {

/// Stacking keeps its operands alive until the product. So many rows already spread a product's fixed cost thin.
constexpr Index most_stacked_rows = 256;
/// A larger sum is worth a pass of its own.
constexpr Index most_stacked_elements = 1 << 14;

Vars each_input(const Vars& gradients, Index input) {
  Vars inputs;
  for (const Var& gradient : gradients) inputs.push_back(gradient.input(input));
  return inputs;
}

Var add_slices(const Vars& gradients) {
  InsertSlices all{InsertSlices::Kind::sum, {}, gradients[0].shape()};
  for (const Var& gradient : gradients) all.regions.push_back(made_by<InsertSlices>(gradient)->regions[0]);
  return apply(std::move(all), each_input(gradients, 0));
}

Var add_lookups(const Vars& gradients, const Gather& scatter) {
  Vars values = each_input(gradients, 0);
  Vars indices = each_input(gradients, 1);
  for (std::size_t i = 0; i < values.size(); ++i) {
    Shape list = gradients[i].shape();
    list[scatter.axis] = indices[i].size();
    values[i] = reshape(values[i], list);
    indices[i] = reshape(indices[i], {indices[i].size()});
  }
  return apply(scatter, concatenate(values, scatter.axis), concatenate(indices, 0));
}

/// The rows of all matrices, with those of one sample together. A thread then has the same samples here as elsewhere.
Var stacked_rows(const Vars& matrices) {
  const Var all = concatenate(matrices, 1);
  return reshape(all, {all.size(0) * std::ssize(matrices), matrices[0].size(1)});
}

/// For the gradient of a bias, the small matrix whose rows it adds up.
std::optional<Var> rows_summed_in(const Var& gradient) {
  if (made_by<Reshaping>(gradient) == nullptr || made_by<Sum>(gradient.input(0)) == nullptr) return std::nullopt;
  const Var rows = gradient.input(0).input(0);
  const bool fits = rows.rank() == 2 && gradient.shape() == Shape{rows.size(1)} && gradient.input(0).size(0) == 1;
  return fits && 0 < rows.size() && rows.size() <= most_stacked_elements ? std::optional(rows) : std::nullopt;
}

}  // namespace

std::optional<Summand> as_summand(const Var& gradient) {
  enum Kind : std::uint8_t { slices, gathers, embeddings, bias, weights };
  constexpr Index any_number = std::numeric_limits<Index>::max();
  if (const auto* insertion = made_by<InsertSlices>(gradient))
    return insertion->kind == InsertSlices::Kind::sum && insertion->regions.size() == 1
               ? std::optional(Summand{{slices, 0}, any_number})
               : std::nullopt;

  if (const auto* scatter = made_by<Gather>(gradient); scatter != nullptr && scatter->scatter_to) {
    const bool is_sparse = gradient.input(0).size() < gradient.size();
    return is_sparse
               ? std::optional(Summand{{scatter->allow_negative ? gathers : embeddings, scatter->axis}, any_number})
               : std::nullopt;
  }

  // A recurrent layer's bias shares the stack of its weights.
  if (const std::optional<Var> rows = rows_summed_in(gradient))
    return Summand{{bias, rows->size(0)}, most_stacked_rows / rows->size(0)};

  // The gradient of a recurrent layer's weights: a1' b1 + a2' b2 + ... is one product of the stacked a and b.
  const auto* product = made_by<MatMul>(gradient);
  if (product == nullptr || !product->transpose_a || product->transpose_b || gradient.rank() != 2) return std::nullopt;
  const Index depth = gradient.input(0).size(0);
  const bool stacking_pays = gradient.input(0).size() + gradient.input(1).size() <= 2 * gradient.size();
  if (depth == 0 || 2 * depth > most_stacked_rows || !stacking_pays) return std::nullopt;
  return Summand{{weights, depth}, most_stacked_rows / depth};
}

Var add_summands(const Vars& gradients) {
  const Var& first = gradients.at(0);
  if (gradients.size() == 1) return first;
  if (made_by<InsertSlices>(first) != nullptr) return add_slices(gradients);
  if (const auto* scatter = made_by<Gather>(first)) return add_lookups(gradients, *scatter);
  if (rows_summed_in(first)) return sum_to(stacked_rows(each_input(each_input(gradients, 0), 0)), first.shape());
  return apply(*made_by<MatMul>(first), stacked_rows(each_input(gradients, 0)), stacked_rows(each_input(gradients, 1)));
}

}  // namespace cotan::detail_
