// What the tests of the layers for sequences share.
#pragma once

#include "support.hpp"

/// x[samples, steps, ...] with `value` after each sample's length.
inline Tensor padded_with(const Tensor& x, const Tensor& lengths, double value) {
  const Index step = x.size() / x.size(0) / x.size(1);
  return generate(x.type(), [&](Index i) {
    return static_cast<double>(i / step % x.size(1)) < lengths.at(i / step / x.size(1)) ? x.at(i) : value;
  });
}

inline Tensor part_of(const Tensor& x, Index axis, const Range& range) {
  return evaluate(slice(Graph().constant(x), axis, range));
}

/// Padding must change no output and no gradient, and each sample must come out as it does alone.
inline void check_padding(const Layer& layer, Index width) {
  const Tensor x = randn({4, 7, width}, 1);
  const Tensor lengths = tensor({4}, {7, 1, 0, 4}, DType::i64);
  const Results clean = run_layer(layer, {padded_with(x, lengths, 0), lengths});
  for (const double value : {not_a_number, inf, 5.0})
    CHECK(near(run_layer(layer, {padded_with(x, lengths, value), lengths}), clean, 0));
  for (const Tensor& gradient : clean.gradients)
    CHECK(std::ranges::all_of(gradient.to_vector(), [](double value) { return std::isfinite(value); }));
  CHECK(near(padded_with(clean.gradients[0], lengths, 0), clean.gradients[0], 0));

  for (const Index sample : {0, 1, 3}) {
    const Range steps{0, static_cast<Index>(lengths.at(sample))};
    const Tensor alone = Predictor(layer)(part_of(part_of(x, 0, {sample, sample + 1}), 1, steps));
    const Tensor among_others = part_of(clean.y, 0, {sample, sample + 1});
    CHECK(near(clean.y.rank() == 3 ? part_of(among_others, 1, steps) : among_others, alone, 1e-5));
  }
  if (clean.y.rank() == 3) CHECK(near(padded_with(clean.y, lengths, 0), clean.y, 0));
}

inline std::string names_of(const Parameters& parameters) {
  std::string names;
  for (const Parameter& parameter : parameters) names += message(parameter.name(), parameter.value().shape(), " ");
  return names;
}
