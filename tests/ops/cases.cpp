#include "cases.hpp"

#include <fstream>
#include <nlohmann/json.hpp>

namespace {

using V = const Var&;

template <FunctionOfVars F>
OpCase row(const char* name, F function) {
  return {name, as_function(function)};
}

constexpr Layout last = Layout::channels_last;

Var scaled_eye(V a, Index factor) { return eye(a.graph(), a.size(-1), a.dtype()) * (factor * a.size(-1)); }

/// Far from singular whatever a is, with its large elements off the diagonal.
Var regular(V a) { return sin(a) + slice(scaled_eye(a, 2), 0, {.step = -1}); }
Var definite(V a) { return sin(a) + transpose(sin(a)) + scaled_eye(a, 4); }

/// Loud, whatever x is.
Var with_clicks(V x, Index first) {
  return sin(x) + generate({x.dtype(), {9}}, [=](Index i) { return i % 4 == first ? 2 : 0; });
}

std::vector<OpCase> table() {
  return {
      row("add", [](V a, V b) { return a + b; }),
      row("subtract", [](V a, V b) { return a - b; }),
      row("multiply", [](V a, V b) { return a * b; }),
      row("divide", [](V a, V b) { return a / b; }),
      row("numbers", [](V x) { return (2 - x) * 3 + 1 / x; }),
      row("negate", [](V x) { return -x; }),
      row("exp", [](V x) { return exp(x); }),
      row("log", [](V x) { return log(x); }),
      row("sqrt", [](V x) { return sqrt(x); }),
      row("square", [](V x) { return square(x); }),
      row("tanh", [](V x) { return tanh(x); }),
      row("sigmoid", [](V x) { return sigmoid(x); }),
      row("relu", [](V x) { return relu(x); }),
      row("maximum", [](V a, V b) { return maximum(a, b); }),
      row("minimum", [](V a, V b) { return minimum(a, b); }),
      row("clip", [](V x) { return clip(x, -0.5, 1); }),
      row("where", [](V a, V b) { return where(((a < b) & ~(a <= -1)) | (b >= 1), a, b * 2); }),

      row("sum", [](V x) { return sum(x); }),
      row("sum over axes",
          [](V x) {
            return sum(x, {0, -1});
          }),
      row("mean over axes",
          [](V x) {
            return mean(x, {1, 3}, {.keep_axes = true});
          }),
      row("max over axes",
          [](V x) {
            return max(x, {0, 2});
          }),
      row("sum to shape",
          [](V x) {
            return sum_to(x, {3, 1});
          }),

      row("reshape",
          [](V x) {
            return reshape(x, {4, -1});
          }),
      row("flatten", [](V x) { return flatten(x); }),
      row("transpose",
          [](V x) {
            return transpose(x, {-1, 0, 1});
          }),
      row("broadcast",
          [](V x) {
            return broadcast_to(x, {2, 3, 4});
          }),

      row("matmul", [](V a, V b) { return matmul(a, b); }),
      row("matmul of transposes", [](V a, V b) { return matmul(transpose(a), transpose(b)); }),
      row("matmul of stacks", [](V a, V b) { return matmul(a, b); }),
      row("matmul of a stack and a matrix", [](V a, V b) { return matmul(a, b); }),
      row("matmul of a vector and a stack", [](V a, V b) { return matmul(a, b); }),
      row("matmul of a matrix and a vector", [](V a, V b) { return matmul(a, b); }),
      row("matmul of vectors", [](V a, V b) { return matmul(a, b); }),
      row("linear", [](V x, V w, V b) { return linear(x, w, b); }),

      row("convolution", [](V x, V w, V b) { return convolution(x, w, b, {.padding = 1}); }),
      row("convolution channels last",
          [](V x, V w, V b) { return convolution(x, w, b, {.stride = 2, .layout = last}); }),
      row("convolution with everything",
          [](V x, V w) {
            return convolution(x, w, {}, {.stride = {2, 1}, .padding = {2, 0, 1, 1}, .dilation = {1, 2}, .groups = 2});
          }),
      row("convolution 1d", [](V x, V w) { return convolution(x, w, {}, {.stride = 2, .padding = 2}); }),
      row("convolution 3d", [](V x, V w) { return convolution(x, w); }),

      row("max pool", [](V x) { return max_pool(x, 2); }),
      row("max pool with everything",
          [](V x) {
            return max_pool(x, {3, 2}, {.stride = 2, .padding = 1, .dilation = {1, 2}, .round_up = true});
          }),
      row("max pool channels last", [](V x) { return max_pool(x, 3, {.stride = 1, .layout = last}); }),
      row("average pool", [](V x) { return average_pool(x, 3, {.stride = 2, .padding = 1, .round_up = true}); }),
      row("average pool without padding",
          [](V x) { return average_pool(x, 2, {.stride = 1, .padding = 1, .count_padding = false}); }),

      row("cross-entropy", [](V x, V labels) { return softmax_cross_entropy(x, labels); }),
      row("cross-entropy for each sample",
          [](V x, V labels) { return softmax_cross_entropy(x, labels, {Reduction::none}); }),
      row("squared error", [](V a, V b) { return squared_error(a, b, {Reduction::sum}); }),

      row("batch norm",
          [](V x, V g, V b) {
            return batch_norm(x, {g, b}).y;
          }),
      row("batch norm of images",
          [](V x, V g, V b) {
            return batch_norm(x, {g, b}).y;
          }),
      row("batch norm channels last",
          [](V x, V g, V b) {
            return batch_norm(x, {g, b, NormAxes::all_but(-1)}).y;
          }),
      row("batch norm inference",
          [](V x, V g, V b, V m, V v) {
            return batch_norm_inference(x, {g, b}, {m, v});
          }),
      row("layer norm",
          [](V x, V g, V b) {
            return layer_norm(x, 2, {g, b});
          }),
      row("group norm",
          [](V x, V g, V b) {
            return group_norm(x, 2, {g, b});
          }),
      row("group norm channels last",
          [](V x, V g, V b) {
            return group_norm(x, 2, {g, b}, last);
          }),
      row("instance norm",
          [](V x, V g, V b) {
            return instance_norm(x, {g, b});
          }),
      row("abs", [](V x) { return abs(x); }),
      row("expm1", [](V x) { return expm1(x); }),
      row("erf", [](V x) { return erf(x); }),
      row("sin", [](V x) { return sin(x); }),
      row("cos", [](V x) { return cos(x); }),
      row("pow", [](V a, V b) { return pow(a, b); }),
      row("pow with numbers", [](V x) { return pow(x, 3) + pow(2, x) + pow(x, 2); }),
      row("comparisons", [](V a, V b) { return a * cast(not_equal(a > b, equal(a, a)), a.dtype()) + b; }),
      row("cast", [](V x) { return cast(cast(x, DType::f64) * 2, x.dtype()); }),
      row("softplus", [](V x) { return softplus(x); }),
      row("leaky relu", [](V x) { return leaky_relu(x, 0.25); }),
      row("prelu", [](V x, V a) { return leaky_relu(x, a); }),
      row("elu", [](V x) { return elu(x, 1.5); }),
      row("silu", [](V x) { return silu(x); }),
      row("gelu", [](V x) { return gelu(x); }),
      row("gelu by tanh", [](V x) { return gelu(x, Gelu::tanh); }),
      row("softmax", [](V x) { return softmax(x, 1); }),
      row("log softmax", [](V x) { return log_softmax(x); }),
      row("min over axes",
          [](V x) {
            return min(x, {-1, 0}, {.keep_axes = true});
          }),
      row("argmax",
          [](V x) {
            return gather(reshape(x, {-1}), 0, argmax(x, {1, 2}));
          }),
      row("argmin", [](V x) { return gather(x, 0, argmin(x, {0})); }),
      row("variance",
          [](V x) {
            return variance(x, {0, 2});
          }),
      row("unbiased variance", [](V x) { return variance(x, {1}, {.keep_axes = true, .unbiased = true}); }),
      row("logsumexp",
          [](V x) {
            return logsumexp(x, {0, 2});
          }),
      row("slice",
          [](V x) {
            return slice(x, 1, {1, 99, 2});
          }),
      row("slice backwards", [](V x) { return slice(x, -1, {.start = -2, .step = -2}); }),
      row("slices that overlap",
          [](V x) {
            return slice(x, 0, {1}) * slice(x, 0, {0, -1}) + select(x, 0, -1) + sum(x);
          }),
      row("split",
          [](V x) {
            return split(x, 1, {1, 0, 3})[2] * split_evenly(x, 1, 4)[0];
          }),
      row("concatenate",
          [](V a, V b) {
            return concatenate({a, b, a}, 1);
          }),
      row("stack",
          [](V a, V b) {
            return stack({a, b}, -1);
          }),
      row("pad",
          [](V x) {
            return pad(x, {1, -1}, {0, 2}, 0.5);
          }),
      row("gather", [](V x, V i) { return gather(x, 1, i); }),
      row("embedding", [](V x, V i) { return embedding(x, i); }),
      row("rank 8",
          [](V a, V b) {
            return sum(transpose(a, {7, 6, 5, 4, 3, 2, 1, 0}) * b, {1, 4});
          }),
      row("transposed convolution",
          [](V x, V w, V b) { return transposed_convolution(x, w, b, {.stride = 2, .padding = 1}, 1); }),
      row("transposed convolution with everything",
          [](V x, V w) {
            return transposed_convolution(x, w, {}, {.stride = {1, 3}, .dilation = {3, 1}, .groups = 2, .layout = last},
                                          2);
          }),
      row("transposed convolution 1d",
          [](V x, V w) {
            return transposed_convolution(x, w, {}, {.stride = 2, .padding = {1, 0}});
          }),
      row("transposed convolution 3d", [](V x, V w) { return transposed_convolution(x, w); }),
      row("global max pool", [](V x) { return global_max_pool(x, last); }),
      row("global average pool", [](V x) { return global_average_pool(x); }),
      row("upsample",
          [](V x) {
            return upsample(x, {2, 3});
          }),
      row("upsample linearly",
          [](V x) {
            return upsample(x, 2, {Interpolation::linear, last});
          }),
      row("cross-entropy with weights and smoothing",
          [](V x, V y) {
            return softmax_cross_entropy(x, y, {.class_weights = {1, 2, 0.5, 1, 3}, .smoothing = 0.25});
          }),
      row("cross-entropy with soft labels",
          [](V x, V y) {
            return softmax_cross_entropy(x, softmax(y), {.class_weights = {1, 2, 0.5, 1, 3}});
          }),
      row("binary cross-entropy", [](V x, V y) { return sigmoid_cross_entropy(x, y / 2); }),
      row("absolute error for each sample", [](V a, V b) { return absolute_error(a, b, {Reduction::per_sample}); }),
      row("huber loss", [](V a, V b) { return huber_loss(a, b, {.reduction = Reduction::none, .delta = 0.75}); }),
      row("gaussian kl", [](V m, V v) { return gaussian_kl(m, v); }),

      row("sign and rounding", [](V x) { return x * (sign(x) + 3 * floor(x) + ceil(x) / 2 + round(x) / 4); }),
      row("log1p", [](V x) { return log1p(x); }),
      row("atan2", [](V y, V x) { return atan2(y, x); }),
      row("cumsum", [](V x) { return cumsum(x, 1); }),
      row("cumsum in reverse", [](V x) { return cumsum(x, -1, {.reverse = true}); }),
      row("top k", [](V x) { return top_k(x, 3).values; }),
      row("smallest k along an axis", [](V x) { return top_k(x, 2, {.axis = 0, .largest = false}).values; }),
      row("take along an axis", [](V x, V i) { return take_along_axis(x, 1, i); }),
      row("take along an axis and broadcast",
          [](V x, V i) {
            return take_along_axis(x, 0, reshape(i, {2, 3, 1}));
          }),
      row("scatter add", [](V x, V i, V values) { return scatter_add(x, 1, i, values); }),
      row("segment sum", [](V x, V i) { return segment_sum(x, i, 5); }),
      row("arange", [](V x) { return x * arange(x.graph(), 4, x.dtype()) + arange(x.graph(), 2, 0, -0.5, x.dtype()); }),
      row("triangles",
          [](V x) { return tril(x, -1) + 2 * triu(x, 1) + where(triangular_mask(x.graph(), 3, 4), x / 2, 0); }),
      row("tile",
          [](V x) {
            return tile(x, {2, 1, 3});
          }),
      row("reflect padding",
          [](V x) {
            return pad(x, {0, 1, 2}, {0, 2, 1}, PadMode::reflect);
          }),
      row("edge padding",
          [](V x) {
            return pad(x, {0, -1, 5}, {0, 2, 0}, PadMode::edge);
          }),
      row("wrap padding",
          [](V x) {
            return pad(x, {0, 1, 2}, {0, 3, 1}, PadMode::wrap);
          }),
      row("vector norm",
          [](V x) {
            return vector_norm(x, {0, 2});
          }),
      row("standard deviation", [](V x) { return standard_deviation(x, {1}, {.unbiased = true}); }),
      row("integers",
          [](V x, V i) { return x * cast(maximum(sum(i, {0}) - max((7 - 5 * i) / 3, {0}), 2), x.dtype()); }),
      row("categorical draws",
          [](V x, V i) {
            const Var only_one = where(one_hot(select(i, 1, 0), 4), x, -inf);
            return take_along_axis(x, 1, reshape(Random(1).categorical(only_one), {2, 1}));
          }),
      row("tan", [](V x) { return tan(sin(x)); }),
      row("asin", [](V x) { return asin(sin(x) / 2); }),
      row("acos", [](V x) { return acos(sin(x) / 2); }),
      row("atan", [](V x) { return atan(x); }),

      row("solve", [](V a, V b) { return solve(regular(a), b); }),
      row("solve with one matrix", [](V a, V b) { return solve(regular(a), b); }),
      row("triangular solve", [](V a, V b) { return solve_triangular(definite(a), b); }),
      row("transposed solve with a unit diagonal",
          [](V a, V b) {
            return solve_triangular(sin(a), b, {.lower = false, .transposed = true, .unit_diagonal = true});
          }),
      row("cholesky", [](V a) { return cholesky(definite(a)); }),
      row("inverse", [](V a) { return inverse(regular(a)); }),
      row("log determinant", [](V a) { return log_determinant(regular(a)); }),
      row("determinant", [](V a) { return determinant(regular(a)); }),
      row("diagonals", [](V a) { return diagonal(a) + diagonal(a, 1) * diagonal(a, -2); }),
      row("trace and eye", [](V a) { return trace(a) * eye(a.graph(), 2, a.dtype()); }),
      row("cross", [](V a, V b) { return cross(a, b); }),

      row("rfft", [](V x) { return rfft(x); }),
      row("rfft of an odd length", [](V x) { return rfft(x); }),
      row("irfft", [](V x) { return irfft(x, 18); }),
      row("irfft to an odd length", [](V x) { return irfft(x, 7); }),
      row("stft", [](V x, V window) { return stft(x, 8, {.hop = 3, .window = window}); }),
      row("stft without centring", [](V x) { return stft(x, 8, {.center = false, .normalized = true}); }),
      row("stft loss",
          [](V x, V y) {
            return stft_loss(with_clicks(x, 0), with_clicks(y, 1), {{{4, 2, 3}, {3, 3, 2}}});
          }),
  };
}

Tensor parse(const nlohmann::json& stored) {
  const DType whole = stored["dtype"] == "i64" ? DType::i64 : DType::boolean;
  return tensor(Shape(stored["shape"].get<std::vector<Index>>()), stored["values"],
                stored["dtype"] == "f64" ? DType::f64 : whole);
}

}  // namespace

std::vector<Tensor> OpCase::inputs_as(DType dtype) const {
  std::vector<Tensor> converted = inputs;
  for (Tensor& input : converted) input = is_floating(input.dtype()) ? input.to(dtype) : input;
  return converted;
}

std::vector<Tensor> OpCase::redrawn(std::uint64_t seed, DType dtype) const {
  std::vector<Tensor> fresh = inputs;
  seed *= inputs.size();
  for (Tensor& input : fresh) {
    if (!is_floating(input.dtype())) continue;
    const bool positive = std::ranges::all_of(input.to_vector(), [](double value) { return value > 0; });
    input = positive ? rand_uniform(input.shape(), 0.5, 2, seed++, dtype) : randn(input.shape(), seed++, dtype);
  }
  return fresh;
}

const std::vector<OpCase>& op_cases() {
  static const std::vector<OpCase> cases = [] {
    const nlohmann::json stored = nlohmann::json::parse(std::ifstream(TEST_DATA "/op_cases.json"));
    std::vector<OpCase> all = table();
    require(all.size() == stored.size(), "the table has ", all.size(), " rows, and op_cases.json ", stored.size());
    for (OpCase& one : all) {
      for (const nlohmann::json& input : stored.at(one.name)["inputs"]) one.inputs.push_back(parse(input));
      one.output = parse(stored.at(one.name)["output"]);
    }
    return all;
  }();
  return cases;
}
