// A gradient is the transposed Jacobian times dy, so it is linear in dy. Differences try one dy of ordinary size, and
// training brings all others.
#include <cotan/check/custom_ops.hpp>
#include <cotan/engine/detail/shapes.hpp>

namespace cotan::detail_ {
namespace {

class Linearity {
 public:
  Linearity(const Subject& subject, const CheckOptions& options)
      : subject_(subject),
        approximate_(options.tolerance > 0),
        stream_(Stream(options.seed).fork("linearity")),
        gradient_(gradient_function(subject, stream_)),
        program_(gradient_, plain_options(options.device)) {
    const Precision precision = precision_of(gradient_, options.tolerance);
    relative_ = std::max(1e-3, 10 * precision.error);
    // A solver that stops at a fixed residual is as accurate for a small dy as for one near 1, and no more.
    absolute_ = std::max({1e-9, 10 * options.tolerance, 4 * precision.least});
    least_ = 4 * precision.least;

    // A saturated softmax loses terms beside ones of its outputs' size, and loses the same ones for any factor on dy.
    double output = 0;
    for (const Tensor& y : subject.evaluate(plain_options(options.device))) output = std::max(output, largest_size(y));
    for (const Subject::Source& source : subject.sources) {
      if (!source.checked) continue;
      const double size = largest_size(source.value);
      gradients_.push_back(
          {source.name, source.value.shape(), 0, 4 * precision.error * output / (size > 0 ? std::min(size, 1.0) : 1)});
    }
  }

  std::optional<std::string> run() {
    const Elements dy = draw(0);
    const Elements dx = gradient_for(dy);
    raise_to_largest(&Gradient::size, dx);
    std::optional<std::string> fault = find_wrong_scaling(dy, dx);
    return fault ? fault : find_wrong_sum(dy, dx);
  }

 private:
  /// What is known of the gradient of one checked source.
  struct Gradient {
    std::string name;
    Shape shape;
    double size;   // of its largest element, for a dy near 1
    double noise;  // what rounding may do to its elements
  };

  void raise_to_largest(double Gradient::*bound, const Elements& dx) {
    const std::vector<Tensor> parts = unraveled(dx, gradient_.outputs);
    for (std::size_t k = 0; k < parts.size(); ++k)
      gradients_[k].*bound = std::max(gradients_[k].*bound, largest_size(parts[k]));
  }

  /// Output gradients with so few bits that their sums are exact in every dtype.
  Elements draw(std::uint64_t number) const {
    return raveled(draw_output_gradients(subject_.outputs, stream_.fork(number))).apply([](double value) {
      return std::round(64 * value) / 64;
    });
  }

  Elements gradient_for(const Elements& dy) {
    Feed feed;
    for (const Tensor& value : unraveled(dy, subject_.outputs)) {
      const Var& input = gradient_.sources[subject_.sources.size() + feed.size()].var;
      feed.emplace_back(input, value.to(input.dtype()));
    }
    return raveled(program_.run(feed));
  }

  /// `scale` is that of the output gradients. With `rounds`, each gradient's noise is allowed for.
  std::optional<std::string> compare(const std::string& trial, const Elements& found, const Elements& expected,
                                     double scale, bool rounds) const {
    std::size_t j = 0;
    for (const auto& [name, shape, size, noise] : gradients_) {
      const double allowed =
          (relative_ * scale + absolute_) * size + least_ * std::max(scale, 1.0) + (rounds ? 8 * noise : 0);
      for (Index i = 0; i < element_count(shape); ++i, ++j) {
        const bool overflows = scale >= 1 && (std::isinf(found[j]) || (scale > 1 && std::isnan(found[j])));
        if (overflows || !std::isfinite(expected[j]) || std::abs(found[j] - expected[j]) <= allowed) continue;
        return message("bprop is not linear in dy: ", trial, ", the gradient of ", name, " is ", found[j], " at ",
                       unravel(i, shape), ", and not ", expected[j]);
      }
    }
    return std::nullopt;
  }

  /// A power of two changes no rounding, so these trials need no allowance for it.
  std::optional<std::string> find_wrong_scaling(const Elements& dy, const Elements& dx) {
    const bool is_f16 = least_precise(gradient_) == DType::f16;
    for (const double factor : {-1.0, 0.0, 0x1p10, -0x1p10, 0x1p-10, 0x1p-27, 0x1p24, -0x1p24}) {
      // A solver may never reach its fixed residual for a huge dy.
      if (std::abs(factor) > 0x1p10 && (is_f16 || approximate_)) continue;
      const std::string trial = factor == 0 ? "for a dy of zeros" : message("for dy times ", factor);
      if (auto fault = compare(trial, gradient_for(factor * dy), factor * dx, std::abs(factor), /*rounds=*/false))
        return fault;
    }
    return std::nullopt;
  }

  /// Other factors round anew, which shows the noise even of a gradient whose terms all cancel.
  void measure_noise(const Elements& dy) {
    constexpr int runs = 8;
    const Elements dx = gradient_for(dy);
    for (int run = 0; run < runs; ++run) {
      const double factor = 1 + stream_.uniform(run);
      raise_to_largest(&Gradient::noise, gradient_for(factor * dy) - factor * dx);
    }
  }

  /// Splits dy into two terms: at random, and in the ways that a shortcut for zeros or for equal elements would notice.
  std::optional<std::string> find_wrong_sum(const Elements& dy, const Elements& dx) {
    std::vector<Elements> terms{Elements(1.0, dy.size())};
    for (std::uint64_t number = 1; number <= 8; ++number) terms.push_back(draw(number));
    const auto add_part_of_dy = [&](const std::slice& part) { terms.emplace_back(dy.size())[part] = dy[part]; };
    add_part_of_dy({0, (dy.size() + 1) / 2, 2});  // every other element
    std::size_t start = 0;
    for (const Var& output : subject_.outputs) {
      const std::size_t size = output.size();
      if (size < dy.size()) add_part_of_dy({start, size, 1});
      start += size;
    }

    const std::string trial = "for dy in two terms, added up";
    for (const Elements& first : terms) {
      const Elements second = dy - first;
      const Elements sum = gradient_for(first) + gradient_for(second);
      if (!compare(trial, sum, dx, 1, /*rounds=*/true)) continue;
      for (const Elements& term : {dy, first, second}) measure_noise(term);
      if (auto fault = compare(trial, sum, dx, 1, /*rounds=*/true)) return fault;
    }
    return std::nullopt;
  }

  const Subject& subject_;
  bool approximate_;
  Stream stream_;
  Subject gradient_;
  CompiledSubject program_;
  std::vector<Gradient> gradients_;
  /// The error that is allowed: relative to a gradient's size for this dy and for a dy near 1, and for underflow.
  double relative_ = 0;
  double absolute_ = 0;
  double least_ = 0;
};

/// f16 has too small a range to scale dy in, and reaches most kernels as f32 anyway.
Site in_f32(const Site& site) {
  Site wider = site;
  for (Tensor& value : wider.values) value = value.to(compute_dtype(value.dtype()));
  try {
    wider.whole();
    return wider;
  } catch (const Error&) {
    return site;
  }
}

}  // namespace

std::optional<std::string> find_nonlinearity(const Site& site, const CheckOptions& options) {
  const Subject subject = in_f32(site).alone();
  std::optional<std::string> fault = Linearity(subject, options).run();
  if (fault || least_precise(subject) == DType::f64) return fault;
  return Linearity(widened(subject), options).run();
}

}  // namespace cotan::detail_
