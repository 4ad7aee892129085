// A 3x3 convolution with fixed filters by Winograd's F(2x2, 3x3), which takes 16 products for 36. It is made of steps
// that the printer knows: for each strip of the image, a loop, a batch of products and a loop. The CPU's larger squares
// would need four times the room for the filters.
#include <cotan/compiler/passes.hpp>
#include <cotan/compiler/planned.hpp>
#include <cotan/engine/detail/primitives.hpp>
#include <cotan/engine/detail/scope.hpp>
#include <cotan/engine/detail/transform.hpp>
#include <cotan/io/c/lowering.hpp>
#include <cotan/ops/elementwise.hpp>
#include <cotan/ops/indexing.hpp>
#include <cotan/ops/logic.hpp>
#include <cotan/ops/math/elementwise.hpp>
#include <cotan/ops/matmul.hpp>
#include <cotan/ops/movement.hpp>
#include <cotan/ops/nodes/convolution.hpp>
#include <cotan/ops/reduce.hpp>

namespace cotan::c {
namespace {

using namespace detail_;

/// A strip has about two rows of so many pixels, and then stays in the first cache.
constexpr Index strip_width = 48;

/// A matrix whose rows each add or subtract some of four values. The first of each row is added.
struct Summand {
  int column;
  int sign = 1;
};
using SignMatrix = std::vector<std::vector<Summand>>;

/// Where the squares of a strip are, and how far a square's rows and columns are apart.
struct Squares {
  Access at(int row, int column) const { return {shape, strides, row * row_step + column * column_step}; }

  Shape shape;
  Dims strides;
  Index row_step, column_step;
};

/// Applies the matrix along both axes of each square of 4x4.
Var transformed(const Var& x, const Squares& from, const SignMatrix& matrix, const Shape& result, const Squares& to) {
  Loop loop;
  for (int i = 0; i < 16; ++i) loop.loads.push_back({0, DType::f32, from.at(i / 4, i % 4)});
  const auto combination = [&](const std::vector<Summand>& terms, const auto& value_of) {
    Loop::Value sum = value_of(terms[0].column);
    for (const Summand& term : std::span(terms).subspan(1)) {
      using namespace functors;
      loop.instructions.push_back({term.sign > 0 ? All::position<Add>() : All::position<Subtract>(),
                                   DType::f32,
                                   DType::f32,
                                   {sum, value_of(term.column)},
                                   2});
      sum = static_cast<Loop::Value>(loop.loads.size() + loop.instructions.size()) - 1;
    }
    return sum;
  };
  for (int row = 0; row < std::ssize(matrix); ++row) {
    std::array<Loop::Value, 4> line{};
    for (int column = 0; column < 4; ++column)
      line.at(column) = combination(matrix[row], [&](int i) { return 4 * i + column; });
    for (int column = 0; column < std::ssize(matrix); ++column)
      loop.stores.push_back({0, combination(matrix[column], [&](int i) { return line.at(i); }), to.at(row, column)});
  }
  return walk("Winograd's transform", {DType::f32, result}, loop, x);
}

/// From [outputs, 3, 3, inputs] to [16, inputs, outputs].
Var transformed_filters(const Var& filters) {
  constexpr std::array<std::array<double, 3>, 4> g{{{1, 0, 0}, {0.5, 0.5, 0.5}, {0.5, -0.5, 0.5}, {0, 0, 1}}};
  const Tensor both =
      generate({DType::f64, {16, 9}}, [&](Index i) { return g.at(i / 36).at(i % 9 / 3) * g.at(i / 9 % 4).at(i % 3); });
  const Var taps = reshape(transpose(cast(filters, DType::f64), {1, 2, 3, 0}), {9, -1});
  return reshape(cast(matmul(filters.graph().constant(both), taps), DType::f32),
                 {16, filters.size(3), filters.size(0)});
}

/// A pixel's rounding error is relative to its square's points, of which five see all that adds to several pixels. In
/// some channel all four pixels must come near those, which they do not beside a huge value or an infinity.
Var is_sound(const Var& points, const Var& y) {
  const auto at = [&](Index point) { return abs(select(points, 0, point)); };
  const Var size = max(((at(1) + at(4)) + (at(7) + at(13))) + at(5), {-1});
  const Var squares = reshape(y, {y.size(0) / 2, 2, y.size(1) / 2, 2, y.size(2)});
  const auto pixel = [&](Index row, Index column) { return abs(select(select(squares, 3, column), 1, row)); };
  const Var least = minimum(minimum(pixel(0, 0), pixel(0, 1)), minimum(pixel(1, 0), pixel(1, 1)));
  const Var is_lost = ~(size * 0x1p-7 <= reshape(max(least, {-1}), size.shape()));
  return equal(max(cast(is_lost, DType::f32)), 0);
}

/// The result that is there if it is sound, and else that of the direct method.
Var sound_or_direct(const Var& x, const Var& weights, const Var& y, const Var& sound) {
  const Dims in_x = strides_of(x.shape());
  const Dims in_w = strides_of(weights.shape());
  const Dims in_y = strides_of(y.shape());
  const Printed printed{"the direct method, if Winograd's has lost a pixel", y.type()};
  Contraction direct{printed,
                     {{y.size(0), {in_x[0], 0, in_y[0]}},
                      {y.size(1), {in_x[1], 0, in_y[1]}},
                      {y.size(2), {0, in_w[0], 1}},
                      {3, {in_x[0], in_w[1], 0}},
                      {3 * x.size(2), {1, 1, 0}}}};
  direct.is_fallback = true;
  return apply(direct, x, weights, y, sound);
}

/// A strip of the padded image to one of the result.
Var convolved_strip(const Var& x, const Var& weights) {
  const Var filters = transformed_filters(weights);
  const Index rows = x.size(0) / 2 - 1;
  const Index columns = x.size(1) / 2 - 1;
  const auto in_image = [&](Index width, Index channels) {
    return Squares{{rows, columns, channels}, {2 * width * channels, 2 * channels, 1}, width * channels, channels};
  };
  const auto in_points = [&](Index channels) {
    const Shape shape{rows, columns, channels};
    return Squares{shape, strides_of(shape), 4 * element_count(shape), element_count(shape)};
  };
  const Index inputs = filters.size(1);
  const Index outputs = filters.size(2);
  const Var points =
      transformed(x, in_image(x.size(1), inputs), {{{0}, {2, -1}}, {{1}, {2}}, {{2}, {1, -1}}, {{1}, {3, -1}}},
                  {16, rows * columns, inputs}, in_points(inputs));
  const Var products = matmul(points, filters);
  const Var y = transformed(products, in_points(outputs), {{{0}, {1}, {2}}, {{1}, {2, -1}, {3, -1}}},
                            {2 * rows, 2 * columns, outputs}, in_image(2 * columns, outputs));
  return sound_or_direct(x, weights, y, is_sound(products, y));
}

/// The transforms must pay, and their 16/9 more weights must serve many pixels.
bool suits_winograd(const Graph& graph, const Node& node) {
  const auto* op = op_cast<Convolution>(node.op);
  if (op == nullptr || made_by<Constant>(graph.var(node.inputs[1])) == nullptr ||
      graph.type(node.first_output).dtype != DType::f32)
    return false;
  const ConvolutionSizes sizes = op->sizes(graph.input_types(node));
  const Window& window = sizes.window;
  // Between images of an odd height is a window of padding alone, which looks like a lost pixel.
  if (sizes.batch > 1 && window.output[0] % 2 != 0 && window.output[0] < 24) return false;
  return sizes.unknown == Unknown::y && window.kernel == Shape{3, 3} && window.stride == Dims{1, 1} &&
         window.dilation == Dims{1, 1} && sizes.groups == 1 && std::min(sizes.inputs, sizes.outputs) >= 12 &&
         std::ranges::min(window.output) >= 8 && sizes.batch > 0 && element_count(window.output) >= 2 * sizes.outputs;
}

Var by_strips(const ConvolutionSizes& sizes, const Var& images, const OpPtr& weights, const Compilation& how) {
  const Window& window = sizes.window;
  const Index height = round_up(window.output[0], 2);
  const Index width = round_up(window.output[1], 2);
  const Var x =
      with_border(images, {0, window.before[0], window.before[1], 0},
                  {0, window.after[0] + height - window.output[0], window.after[1] + width - window.output[1], 0}, 0);
  // The padded images are one tall one, of whose result the two rows between each pair are dropped.
  const Index all_rows = sizes.batch * (height + 2) - 2;
  const Index rows = 2 * even_block(all_rows / 2, std::max<Index>(strip_width / width, 1));

  const Graph strip = empty_like(x.graph());
  const Var pixels = strip.input("strip", {rows + 2, width + 2, sizes.inputs}, DType::f32);
  const Graph::Scope scope(strip, x.graph().origin());
  const Computation body{{pixels}, {convolved_strip(pixels, strip.add(weights, {})[0])}, {}, {}, 1};
  Compilation inside = how;
  inside.target.tiles.reset();
  Vars inputs{x};
  const Type result{DType::f32, {sizes.batch, height + 2, width, sizes.outputs}};
  Tiles strips{{std::make_shared<Plan>(plan_body(body, inputs, inside))}, {}, 1, {result}};
  for (Index row = 0; row < all_rows; row += rows) {
    const Index bytes = std::min(row, all_rows - rows) * size_of(DType::f32);  // the last may overlap
    strips.tiles.push_back({0, {bytes * (width + 2) * sizes.inputs, bytes * width * sizes.outputs}});
  }
  const Var y = x.graph().add(make_op(std::move(strips)), inputs)[0];
  return slice(slice(y, 1, {0, window.output[0]}), 2, {0, window.output[1]});
}

}  // namespace

Computation with_winograd(const Computation& computation, const Compilation& how) {
  const Graph& graph = computation.graph();
  if (!how.device.winograd || !has_node(graph, [&](const Node& node) { return suits_winograd(graph, node); }))
    return computation;
  const Graph rebuilt = empty_like(graph);
  return computation.with_roots(transform(computation.roots(), rebuilt, [&](const Node& node, const Vars& inputs) {
    if (!suits_winograd(graph, node)) return rebuilt.add(node.op, inputs);
    return Vars{by_strips(op_cast<Convolution>(node.op)->sizes(types_of(inputs)), inputs[0], inputs[1].node().op, how)};
  }));
}

}  // namespace cotan::c
