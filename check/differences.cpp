#include <cotan/check/diagnosis.hpp>
#include <cotan/check/differences.hpp>
#include <cotan/check/sweep.hpp>
#include <iomanip>
#include <set>

namespace cotan::detail_ {
namespace {

/// An error of this size cannot matter beside the function's largest gradient, or beside a gradient of zero.
constexpr double negligible = 1e-7;

StepRules step_rules(const Precision& precision) {
  if (precision.error < 1e-12) return {.step = 6e-6, .ratio = 16, .tolerance = 1e-6, .resolution = 1e-4};
  return {.step = std::min(1.28 * std::cbrt(precision.error), 0.05),
          .ratio = 3.7,
          .tolerance = 1e-3,
          .resolution = coarsest};
}

/// The outputs when one input is at `point`, or none if that is outside a kernel's domain.
std::vector<Tensor> run_at(CompiledSubject& program, const Var& input, const Tensor& point) {
  try {
    return program.run({{input, point}});
  } catch (const Error&) {
    return {};
  }
}

/// A random direction through the elements `first` to `last` of one source. A single entry is a special case.
struct Direction {
  std::size_t number;  // of the source, among the checked ones
  const Subject::Source* source;
  std::span<const double> values;
  std::span<const double> gradient;
  double typical_value;
  double typical_gradient;
  Index first;
  Index last;
  Stream stream;
  /// Whether the rounding of all outputs counts. That of the ones that stand still could hide a small slope.
  bool all_noise = false;

  bool single() const { return last - first == 1; }

  /// Each element moves in proportion to its size, but a small one no less than its neighbours.
  double operator[](Index i) const {
    const double size = std::max(std::abs(values[i]), typical_value);
    return single() ? size : size * draw_weight(stream, i);
  }

  Tensor point_at(double step) const {
    Tensor point = source->value;
    const View<double> elements = point.view<double>();
    for (Index i = first; i < last; ++i) elements[i] += step * (*this)[i];
    return point;
  }

  double length() const {
    Length length;
    for (Index i = first; i < last; ++i) length.add((*this)[i]);
    return length.value();
  }

  /// The slope for each unit of length, as a gradient has it.
  double slope_of(std::span<const double> entries) const {
    double sum = 0;
    for (Index i = first; i < last; ++i) sum += entries[i] * (*this)[i];
    return sum / length();
  }

  /// What an error in the slope must be multiplied by, if it all comes from the entry that moves the least.
  double dilution() const {
    double least = INFINITY;
    for (Index i = first; i < last; ++i) least = std::min(least, std::abs((*this)[i]));
    return length() / least;
  }

  Direction part(Index from, Index to) const {
    Direction result = *this;
    result.first = from;
    result.last = to;
    return result;
  }
};

class Differences {
 public:
  Differences(const Subject& wide, const Subject& gradients, const std::vector<Tensor>& output_gradients,
              const CheckOptions& options)
      : subject_(wide),
        gradients_(gradients),
        plain_(plain_options(options.device)),
        precision_(precision_of(wide, options.tolerance)),
        rules_(step_rules(precision_)),
        program_(wide, plain_),
        gradient_program_(gradients, plain_),
        analytic_(gradient_program_.run()),
        analytic_noise_(rounding_noise(gradients, analytic_, precision_of(gradients, options.tolerance), /*runs=*/4,
                                       options.device)),
        weights_(raveled(output_gradients)),
        most_entries_(options.max_entries) {
    const std::vector<Tensor> outputs = program_.run();
    std::vector<Tensor> noise = rounding_noise(wide, outputs, precision_, /*runs=*/4, options.device);
    for (std::size_t k = 0; k < noise.size(); ++k) {
      // A solver stops at some residual, so its error does not vanish where an output does.
      const double least = options.tolerance * std::min(typical_size(outputs[k]), 1.0) / 4;
      for (double& own : noise[k].view<double>()) own = std::max(own, least);
    }
    base_ = raveled(outputs);
    noise_ = raveled(noise);
    for (const double own : noise_) total_noise_ = std::hypot(total_noise_, own);
    largest_noise_ = noise_.max();
  }

  /// Judges the gradient of a source, which has this number among the checked ones.
  InputReport check(const Subject::Source& source, std::size_t number, Stream stream) {
    constexpr Index wanted_directions = 3;
    constexpr Index most_draws = 8;
    constexpr Index sampled_entries = 12;
    Direction whole = whole_of(source, number, stream);
    const Index size = source.value.size();

    InputReport report{.name = source.name};
    std::set<Index> seen;
    const auto check_entry = [&](Index i) {
      if (seen.insert(i).second) add_entry(whole, i, report);
    };

    if (size <= most_entries_) {
      for (Index i = 0; i < size; ++i) check_entry(i);
    } else {
      // A direction may cross a kink that no single entry does, so only an entry is ever blamed.
      double unseen = INFINITY;
      for (Index draw = 0; draw < most_draws && report.directions < wanted_directions && report.wrong.empty(); ++draw) {
        whole.stream = stream.fork(draw);
        const Finding finding = judge(whole);
        if (finding.kind == Finding::confirmed)
          unseen = std::min(unseen, finding.margin * whole.dilution() / whole.typical_gradient);
        if (finding.kind == Finding::confirmed &&
            finding.estimate.uncertainty <= rules_.resolution * whole.typical_gradient) {
          ++report.directions;
          continue;
        }
        const Index suspect = bisect(whole);
        check_entry(suspect);
        if (finding.kind == Finding::not_finite && whole.values[suspect] != 0)  // a tiny entry has left the domain
          whole.typical_value = std::min(whole.typical_value, std::abs(whole.values[suspect]));
      }
      for (Index k = 0; k < sampled_entries; ++k) check_entry(stream.below(size, k));
      report.sensitivity = std::max(report.sensitivity, unseen);
    }
    report.diagnosis =
        diagnose(report, analytic_[number], report.wrong.empty() ? std::vector<double>() : untransposed(whole));
    return report;
  }

  std::optional<std::string> wrong_subgradient;

 private:
  /// The direction through all elements of a source.
  Direction whole_of(const Subject::Source& source, std::size_t number, Stream stream) const {
    const View<const double> values = source.value.view<double>();
    const View<const double> gradient = analytic_[number].view<double>();
    const double spread = typical_size(source.value);

    // A gradient that is zero but for rounding, as that of a bias before batch norm, has no size of its own.
    double largest = 0;
    for (const Tensor& other : analytic_) largest = std::max(largest, typical_size(other));
    const bool is_zero = std::ranges::equal(gradient, analytic_noise_[number].view<double>(),
                                            [](double entry, double noise) { return std::abs(entry) <= 4 * noise; });
    const double least = is_zero ? std::max(largest, negligible / coarsest) : largest * negligible / coarsest;
    return {.number = number,
            .source = &source,
            .values = values,
            .gradient = gradient,
            .typical_value = spread > 0 ? std::min(spread, 1.0) : 1.0,
            .typical_gradient = std::max(typical_size(analytic_[number]), least),
            .first = 0,
            .last = std::ssize(values),
            .stream = stream};
  }

  void add_entry(const Direction& whole, Index i, InputReport& report) {
    const Direction single = whole.part(i, i + 1);
    Finding finding = judge(single);
    const GradientEntry entry =
        compared(whole.source->value.shape(), i, whole.gradient[i], finding.estimate.slope, whole.typical_gradient);
    const double margin = coarsest * std::max(std::abs(entry.bprop), whole.typical_gradient);
    if (finding.sides && !wrong_subgradient && !finding.sides->contains(entry.bprop, margin) &&
        !tie_explains(single, *finding.sides)) {
      wrong_subgradient =
          message("for ", report.name, ", the slope at the kink at ", entry.index, " is not between those of ",
                  "its two sides: bprop gives ", entry.bprop, ", and they give ", std::setprecision(3),
                  finding.sides->low, " and ", finding.sides->high);
    }
    // The median of three equal entries stands still whichever of them moves, and yet that is a kink.
    if (finding.kind == Finding::wrong && entry.error > coarsest &&
        tie_explains(single, {entry.expected, entry.expected}))
      finding.kind = Finding::kink;
    const std::array<std::vector<GradientEntry>*, 5> lists{nullptr, &report.wrong, &report.kinks, &report.imprecise,
                                                           &report.not_finite};
    if (finding.kind == Finding::confirmed) {
      ++report.entries;
      report.sensitivity =
          std::max(report.sensitivity, finding.margin / std::max(std::abs(entry.bprop), whole.typical_gradient));
    } else {
      lists.at(finding.kind)->push_back(entry);
    }
    if (finding.kind <= Finding::wrong && entry.error >= report.worst.error) report.worst = entry;
  }

  /// Halves a direction until one entry is left, always keeping the half that disagrees more. It uses the smaller of
  /// the usual steps, which crosses fewer kinks.
  Index bisect(Direction direction) {
    const auto disagreement = [&](const Direction& half) {
      const double found = difference_at(half, rules_.step / rules_.ratio).central;
      const double error = std::abs(found - half.slope_of(half.gradient)) * half.length();
      return std::isnan(error) ? std::numeric_limits<double>::infinity() : error;
    };
    while (!direction.single()) {
      const Index middle = (direction.first + direction.last) / 2;
      const Direction low = direction.part(direction.first, middle);
      const Direction high = direction.part(middle, direction.last);
      direction = disagreement(low) >= disagreement(high) ? low : high;
    }
    return direction.first;
  }

  Finding judge(Direction direction) {
    const Finding finding = judge_slope(slope_along(direction), rules_);
    if (finding.kind != Finding::wrong || !unmoved_outputs_count(direction, finding)) return finding;
    direction.all_noise = true;
    return judge_slope(slope_along(direction), rules_);
  }

  Slope slope_along(const Direction& direction) {
    const double size = direction.single() ? direction[direction.first] : direction.typical_value;
    Slope slope{
        .analytic = direction.slope_of(direction.gradient),
        // Terms of the outputs' size can cancel exactly in a right bprop, which imitated rounding does not show.
        .analytic_noise = std::min(largest_noise_, std::max(negligible, 0x1p-48 * direction.typical_gradient)),
        .typical = direction.typical_gradient,
        .least_step = rules_.step / std::pow(rules_.ratio, 1.5),
        .most_step = 0.5 * std::max(size, 1.0) / size,
        .difference = [this, direction](double step) { return difference_at(direction, step); }};
    if (!direction.single()) return slope;
    slope.analytic_noise += analytic_noise_[direction.number].at(direction.first);
    // An entry that is far smaller than its neighbours may be near a pole, which only a step of its own size resolves.
    const double value = std::abs(direction.values[direction.first]);
    slope.least_step = rules_.step * (value > 0 ? value / size : 1) / std::pow(rules_.ratio, 4.5);
    return slope;
  }

  /// How far each element of the outputs moves when an input goes to `point`.
  Elements changes(const Var& input, const Tensor& point) {
    const std::vector<Tensor> outputs = run_at(program_, input, point);
    return outputs.empty() ? Elements(NAN, base_.size()) : Elements(raveled(outputs) - base_);
  }

  Difference difference_at(const Direction& direction, double step) {
    const Elements up = changes(direction.source->var, direction.point_at(step));
    const Elements down = changes(direction.source->var, direction.point_at(-step));
    double right = 0;
    double left = 0;
    double spread = 0;
    Length noise_of_moved;
    for (std::size_t j = 0; j < base_.size(); ++j) {
      right += weights_[j] * up[j];
      left -= weights_[j] * down[j];
      spread += std::abs(weights_[j] * (up[j] + down[j]));
      for (const double change : {up[j], down[j]}) noise_of_moved.add(change == 0 ? 0 : noise_[j]);
    }
    double noise = right == 0 && left == 0 ? largest_noise_ : noise_of_moved.value();
    if (direction.all_noise) noise = std::max(noise, total_noise_);
    const double run = step * direction.length();
    return {step, (right + left) / (2 * run), (right - left) / run, spread / run, noise / run};
  }

  /// An output of 1 does not show a move of 1e-20, and yet bprop is right to count that move. So where the rounding of
  /// the outputs that did not move could explain a mismatch, this asks bprop whether they have a part in its slope.
  bool unmoved_outputs_count(const Direction& direction, const Finding& finding) {
    const double error = std::abs(finding.estimate.slope - direction.slope_of(direction.gradient));
    if (error > finding.margin + 8 * total_noise_ / (finding.estimate.step * direction.length())) return false;
    Elements weights = weights_;
    for (const double step : {finding.estimate.step, -finding.estimate.step})
      weights[changes(direction.source->var, direction.point_at(step)) != 0.0] = 0;
    const std::vector<Tensor> gradients =
        subject_.differentiated(unraveled(weights, subject_.outputs)).evaluate(plain_);
    return direction.slope_of(gradients[direction.number].view<double>()) != 0;
  }

  /// Tied entries, as of a sort, get their slopes in an arbitrary order, which the least move changes. So beside its
  /// own `slopes`, an entry may have one that passes to another entry when it moves.
  bool tie_explains(const Direction& entry, Interval slopes) {
    const double value = entry.values[entry.first];
    const double analytic = entry.gradient[entry.first];
    const double step = rules_.step / std::pow(rules_.ratio, 2) * (value != 0 ? value : entry[entry.first]);
    const double margin = coarsest * std::max(std::abs(analytic), entry.typical_gradient);
    Tensor point = entry.source->value;
    bool jumps = false;
    for (const double moved : {value - step, value + step}) {
      point.view<double>()[entry.first] = moved;
      const std::vector<Tensor> gradients = run_at(gradient_program_, gradients_.checked()[entry.number], point);
      for (std::size_t k = 0; k < gradients.size(); ++k) {
        const View<const double> before = std::as_const(analytic_[k]).view<double>();
        const View<const double> after = gradients[k].view<double>();
        for (Index i = 0; i < std::ssize(after); ++i) {
          if (!(std::abs(after[i] - before[i]) > std::max(margin, coarsest * std::abs(before[i])) / 2)) continue;
          if (k == entry.number && i == entry.first) {
            jumps = true;
          } else {
            slopes.include(after[i]);
          }
        }
      }
    }
    return jumps && slopes.contains(analytic, margin);
  }

  /// The Jacobian times the output gradients, where bprop must use its transpose. It is empty if that is not square.
  std::vector<double> untransposed(const Direction& whole) {
    if (whole.values.size() != weights_.size()) return {};
    const double step = rules_.step * whole.typical_value;
    const auto changes_by = [&](double signed_step) {
      const auto moved = [&](Index i) { return whole.values[i] + signed_step * weights_[i]; };
      return changes(whole.source->var, generate(whole.source->value.type(), moved));
    };
    const Elements slopes = (changes_by(step) - changes_by(-step)) / (2 * step);
    return {std::begin(slopes), std::end(slopes)};
  }

  const Subject& subject_;
  const Subject& gradients_;
  CompileOptions plain_;
  Precision precision_;
  StepRules rules_;
  CompiledSubject program_, gradient_program_;
  /// What bprop gives for each checked source, and how far rounding could move that.
  std::vector<Tensor> analytic_, analytic_noise_;
  /// For each element of the outputs: its output gradient, its value before any step, and its rounding noise.
  Elements weights_, base_, noise_;
  Index most_entries_;
  double total_noise_ = 0;
  double largest_noise_ = 0;
};

}  // namespace

DifferencesReport compare_with_differences(const Subject& wide, const Subject& gradients,
                                           const std::vector<Tensor>& output_gradients, Stream stream,
                                           const CheckOptions& options) {
  Differences differences(wide, gradients, output_gradients, options);
  std::vector<InputReport> inputs;
  for (std::size_t i = 0; i < wide.sources.size(); ++i) {
    if (wide.sources[i].checked)
      inputs.push_back(differences.check(wide.sources[i], inputs.size(), stream.fork(i + 1000)));
  }
  return {inputs, differences.wrong_subgradient};
}

}  // namespace cotan::detail_
