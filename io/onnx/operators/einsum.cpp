// Einsum, as one matrix product for each operand after the first.
#include <cotan/engine/detail/shapes.hpp>
#include <cotan/io/onnx/operators/families.hpp>
#include <cotan/ops/nodes/movement.hpp>

namespace cotan::detail_::operators {
namespace {

/// A letter for each axis. The axes of an ellipsis have digits, the last of them 7.
using Letters = std::string;

bool has(const Letters& letters, char letter) { return letters.find(letter) != Letters::npos; }

Letters those_of(Letters letters, const auto& keeps) {
  std::erase_if(letters, std::not_fn(keeps));
  return letters;
}

Letters spelled_out(const std::string& term, int ellipsis_axes) {
  const std::size_t dots = term.find("...");
  const std::string before = term.substr(0, dots);
  const std::string after = dots == std::string::npos ? "" : term.substr(dots + 3);
  require(std::ranges::all_of(before + after, [](unsigned char letter) { return std::isalpha(letter) != 0; }),
          "its equation has the term '", term, "'");
  const auto count = dots == std::string::npos ? 0 : std::max(ellipsis_axes, 0);
  return before + std::string("01234567").substr(max_rank - count) + after;
}

struct Factor {
  Var value;
  Letters letters;

  Index size_of(char letter) const { return value.size(static_cast<Index>(letters.find(letter))); }

  Shape shape_of(const Letters& some) const {
    Shape shape;
    for (const char letter : some) shape.push_back(size_of(letter));
    return shape;
  }

  Var in_order(const Letters& wanted) const {
    Axes order;
    for (const char letter : wanted) order.push_back(static_cast<Index>(letters.find(letter)));
    return transpose(value, order);
  }

  Factor summed_to(const Letters& needed) const {
    Axes axes;
    for (const Index axis : all_axes(value.rank())) {
      if (!has(needed, letters[axis])) axes.push_back(axis);
    }
    return {axes.empty() ? value : sum(value, axes), those_of(letters, [&](char c) { return has(needed, c); })};
  }

  /// A letter that comes twice means the diagonal.
  void take_diagonals() {
    for (int second = value.rank() - 1; second > 0; --second) {
      const auto first = static_cast<int>(letters.find(letters[second]));
      if (first == second) continue;
      const Index size = value.size(first);
      require(value.size(second) == size, "the axes named ", letters[first], " differ in size");
      const Var moved = with_axis_moved(value, second, first + 1);
      Shape shape = joined(moved.shape().slice(0, first), moved.shape().slice(first + 1, moved.rank()));
      shape[first] = size * size;
      value = slice(reshape(moved, shape), first, {.step = size + 1});
      letters.erase(second, 1);
    }
  }

  /// An axis of size 1 that broadcasts against the other's might as well not be there.
  Factor beside(const Factor& other) const {
    return summed_to(
        those_of(letters, [&](char c) { return size_of(c) != 1 || !has(other.letters, c) || other.size_of(c) == 1; }));
  }
};

/// Sums over the letters that are not `needed` later.
Factor times(const Factor& first, const Factor& second, const Letters& needed) {
  const Factor right = second.beside(first);
  const Factor a = first.beside(second).summed_to(needed + right.letters);
  const Factor b = right.summed_to(needed + a.letters);
  const Letters batch = those_of(a.letters, [&](char c) { return has(b.letters, c) && has(needed, c); });
  const Letters inner = those_of(a.letters, [&](char c) { return has(b.letters, c) && !has(needed, c); });
  const Letters rows = those_of(a.letters, [&](char c) { return !has(b.letters, c); });
  const Letters columns = those_of(b.letters, [&](char c) { return !has(a.letters, c); });
  require(a.shape_of(batch + inner) == b.shape_of(batch + inner), "the axes named ", batch + inner, " are ",
          a.shape_of(batch + inner), " in one operand, and ", b.shape_of(batch + inner), " in another");
  const auto matrices = [&](const Factor& x, const Letters& down, const Letters& across) {
    const auto count = [&](const Letters& some) { return element_count(x.shape_of(some)); };
    const Shape matrix{count(down), count(across)};
    return reshape(x.in_order(batch + down + across), batch.empty() ? matrix : prepended(count(batch), matrix));
  };
  const Var product = matrix_product(matrices(a, rows, inner), matrices(b, inner, columns));
  return {reshape(product, joined(a.shape_of(batch + rows), b.shape_of(columns))), batch + rows + columns};
}

Vars contracted(N n) {
  const std::string equation = those_of(n.text("equation", ""), [](char c) { return c != ' '; });
  const std::size_t arrow = equation.find("->");
  std::vector<Factor> factors;
  Letters all;
  int ellipsis_axes = 0;
  std::istringstream terms(equation.substr(0, arrow) + ",");
  for (std::string term; getline(terms, term, ',');) {
    V x = n.x(static_cast<int>(factors.size()));
    const int unnamed = x.rank() - static_cast<int>(spelled_out(term, 0).size());
    Factor& factor = factors.emplace_back(Factor{x, spelled_out(term, unnamed)});
    require(std::ssize(factor.letters) == x.rank(), "its term '", term, "' does not fit ", x.type());
    ellipsis_axes = std::max(ellipsis_axes, unnamed);
    all += factor.letters;
    factor.take_diagonals();
  }
  require(factors.size() == n.inputs.size(), "its equation has ", factors.size(), " terms for ", n.inputs.size(),
          " inputs");

  Letters single = those_of(all, [&](char c) { return c > '9' && std::ranges::count(all, c) == 1; });
  std::ranges::sort(single);
  const Letters wanted =
      spelled_out(arrow == std::string::npos ? "..." + single : equation.substr(arrow + 2), ellipsis_axes);
  for (const char letter : wanted)
    require(has(all, letter) && std::ranges::count(wanted, letter) == 1, "its result cannot have the axes ", wanted);

  Factor result = factors[0];
  for (std::size_t i = 1; i < factors.size(); ++i) {
    Letters needed = wanted;
    for (const Factor& later : std::span(factors).subspan(i + 1)) needed += later.letters;
    result = times(result, factors[i], needed);
  }
  return {result.summed_to(wanted).in_order(wanted)};
}

}  // namespace

OnnxOperators einsum() { return {{"Einsum", {contracted, {"equation"}}}}; }

}  // namespace cotan::detail_::operators
