#include <cotan/check/linearity.hpp>
#include <cotan/engine/detail/shapes.hpp>

namespace cotan::detail {
namespace {

class Linearity {
 public:
  Linearity(const Subject& subject, const CheckOptions& options)
      : subject_(subject),
        approximate_(options.tolerance > 0),
        stream_(Stream(options.seed).fork("linearity")),
        gradient_(gradient_function(subject, stream_)),
        program_(compile(gradient_.outputs, plain_options(options.device))) {
    for (const auto& [input, value] : gradient_.feed()) program_.set(input, value);
    const Precision precision = precision_of(gradient_, options.tolerance);
    relative_ = std::max(1e-3, 10 * precision.error);
    // A solver that stops at a fixed residual is as accurate for a small dy as for one near 1, and no more.
    absolute_ = std::max({1e-9, 10 * options.tolerance, 4 * precision.least});
    least_ = 4 * precision.least;

    // A saturated softmax loses terms beside ones of its outputs' size, and loses the same ones for any factor on dy.
    double output = 0;
    for (const Tensor& y : evaluate_all(subject.outputs, subject.feed(), plain_options(options.device)))
      output = std::max(output, largest(y.to_vector()));
    for (const Subject::Source& source : subject.sources) {
      const double size = largest(source.value.to_vector());
      if (source.checked) least_noise_.push_back(4 * precision.error * output / (size > 0 ? std::min(size, 1.0) : 1));
    }
  }

  std::optional<std::string> run() {
    const Elements dy = draw(0);
    const Elements dx = gradient_for(dy);
    for (const Elements::value_type& one : dx) sizes_.push_back(largest(one));
    std::optional<std::string> fault = find_wrong_scaling(dy, dx);
    return fault ? fault : find_wrong_sum(dy, dx);
  }

 private:
  /// Those of each output gradient, or of each gradient.
  using Elements = std::vector<std::vector<double>>;

  static double largest(const std::vector<double>& values) {
    double size = 0;
    for (const double value : values) size = std::isfinite(value) ? std::max(size, std::abs(value)) : size;
    return size;
  }

  /// a x + b y
  static Elements combined(double a, Elements x, double b, const Elements& y) {
    for (std::size_t k = 0; k < x.size(); ++k)
      std::ranges::transform(x[k], y[k], x[k].begin(), [&](double u, double v) { return a * u + b * v; });
    return x;
  }
  static Elements scaled(double a, const Elements& x) { return combined(a, x, 0, x); }

  /// Output gradients with element i of output k from `element(k, i)`.
  Elements filled(const std::function<double(std::size_t k, Index i)>& element) const {
    Elements dy(subject_.outputs.size());
    for (std::size_t k = 0; k < dy.size(); ++k) {
      for (Index i = 0; i < subject_.outputs[k].size(); ++i) dy[k].push_back(element(k, i));
    }
    return dy;
  }

  /// They have so few bits that their sums are exact in every dtype.
  Elements draw(std::uint64_t number) const {
    const std::vector<Tensor> dy = draw_output_gradients(subject_.outputs, stream_.fork(number));
    return filled([&](std::size_t k, Index i) { return std::round(64 * dy[k].at(i)) / 64; });
  }

  Elements gradient_for(const Elements& dy) {
    for (std::size_t k = 0; k < dy.size(); ++k) {
      const Var& input = gradient_.sources[subject_.sources.size() + k].var;
      program_.set(input, Tensor(input.shape(), dy[k]).to(input.dtype()));
    }
    program_.fprop();
    Elements dx;
    for (const Var& output : gradient_.outputs) dx.push_back(program_.value(output).to_vector());
    return dx;
  }

  /// `scale` is that of the output gradients, and `noise` what rounding does to each gradient.
  std::optional<std::string> compare(const std::string& trial, const Elements& found, const Elements& expected,
                                     double scale, const std::vector<double>& noise = {}) const {
    for (std::size_t k = 0; k < found.size(); ++k) {
      const double allowed = (relative_ * scale + absolute_) * sizes_[k] + least_ * std::max(scale, 1.0) +
                             (noise.empty() ? 0 : 8 * noise[k]);
      for (std::size_t i = 0; i < found[k].size(); ++i) {
        const bool overflows = scale >= 1 && (std::isinf(found[k][i]) || (scale > 1 && std::isnan(found[k][i])));
        if (overflows || !std::isfinite(expected[k][i]) || std::abs(found[k][i] - expected[k][i]) <= allowed) continue;
        const Var input = subject_.checked()[k];
        return message(
            "bprop is not linear in dy: ", trial, ", the gradient of ",
            std::ranges::find(subject_.sources, input.id(), [](const auto& one) { return one.var.id(); })->name, " is ",
            found[k][i], " at ", unravel(static_cast<Index>(i), input.shape()), ", and not ", expected[k][i]);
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
      if (auto fault = compare(trial, gradient_for(scaled(factor, dy)), scaled(factor, dx), std::abs(factor)))
        return fault;
    }
    return std::nullopt;
  }

  /// Other factors round anew, which shows the noise even of a gradient whose terms all cancel.
  std::vector<double> measure_noise(const Elements& dy, const Elements& dx) {
    constexpr int runs = 8;
    std::vector<double> noise(dx.size());
    for (int run = 0; run < runs; ++run) {
      const double factor = 1 + stream_.uniform(run);
      const Elements change = combined(1, gradient_for(scaled(factor, dy)), -factor, dx);
      for (std::size_t k = 0; k < noise.size(); ++k) noise[k] = std::max(noise[k], largest(change[k]));
    }
    return noise;
  }

  /// Splits dy into two terms: at random, and in the ways that a shortcut for zeros or for equal elements would notice.
  std::optional<std::string> find_wrong_sum(const Elements& dy, const Elements& dx) {
    std::vector<Elements> terms{filled([](std::size_t, Index) { return 1; })};
    for (std::uint64_t number = 1; number <= 8; ++number) terms.push_back(draw(number));
    terms.push_back(filled([&](std::size_t k, Index i) { return i % 2 == 0 ? dy[k][i] : 0; }));
    for (std::size_t only = 0; only < dy.size() && dy.size() > 1; ++only)
      terms.push_back(filled([&](std::size_t k, Index i) { return k == only ? dy[k][i] : 0; }));

    std::vector<double> noise = least_noise_;
    for (const Elements& first : terms) {
      const Elements second = combined(1, dy, -1, first);
      const Elements of_first = gradient_for(first);
      const Elements of_second = gradient_for(second);
      const Elements sum = combined(1, of_first, 1, of_second);
      const std::string trial = "for dy in two terms, added up";
      if (!compare(trial, sum, dx, 1, noise)) continue;
      for (const auto& own : {measure_noise(dy, dx), measure_noise(first, of_first), measure_noise(second, of_second)})
        std::ranges::transform(noise, own, noise.begin(), [](double a, double b) { return std::max(a, b); });
      if (auto fault = compare(trial, sum, dx, 1, noise)) return fault;
    }
    return std::nullopt;
  }

  const Subject& subject_;
  bool approximate_;
  Stream stream_;
  Subject gradient_;
  Program program_;
  /// The largest element of each gradient, for a dy near 1.
  std::vector<double> sizes_;
  std::vector<double> least_noise_;
  /// The error that is allowed: relative to the gradient, relative to `sizes_`, and for underflow.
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

}  // namespace cotan::detail
