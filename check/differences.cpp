#include <cotan/check/differences.hpp>
#include <cotan/engine/detail/shapes.hpp>
#include <iomanip>
#include <set>

namespace cotan::detail {
namespace {

/// Differences that are less certain than this, relative to the gradient, confirm nothing.
constexpr double coarsest = 2e-2;
/// An error of this size cannot matter beside the function's largest gradient, or beside a gradient of zero.
constexpr double negligible = 1e-7;

}  // namespace

Differences::Rules Differences::Rules::of(const Precision& precision) {
  if (precision.error < 1e-12) return {.step = 6e-6, .ratio = 16, .tolerance = 1e-6, .resolution = 1e-4};
  return {.step = std::min(1.28 * std::cbrt(precision.error), 0.05),
          .ratio = 3.7,
          .tolerance = 1e-3,
          .resolution = coarsest};
}

struct Differences::Finding {
  enum Kind : std::uint8_t { confirmed, wrong, kink, imprecise, not_finite } kind;
  Estimate estimate;
  /// The largest error of bprop that would have gone unblamed.
  double margin = 0;
  /// At a kink, the slopes that its two sides allow.
  std::optional<Interval> sides{};

  /// When no other step can help.
  static Finding at_last(const Sweep& sweep, bool consistent, double analytic, double allowed, double margin) {
    const Estimate best = best_estimate(sweep);
    if (consistent) return {confirmed, best, margin};
    if (!std::isfinite(best.uncertainty)) return {not_finite, best};
    if (smoothly_agrees(sweep, analytic, allowed)) return {confirmed, best, margin};
    return {one_side_agrees(sweep, analytic, allowed) ? kink : imprecise, best};
  }
};

double typical_size(std::span<const double> values) {
  double length = 0;
  for (const double value : values) length = std::isfinite(value) ? std::hypot(length, value) : length;
  return length / std::sqrt(std::max<double>(1, static_cast<double>(values.size())));
}

GradientEntry compared(const Shape& shape, Index flat, double bprop, double expected, double typical) {
  const double error =
      bprop == expected ? 0 : std::abs(bprop - expected) / std::max({std::abs(bprop), std::abs(expected), typical});
  return {unravel(flat, shape), bprop, expected, error};
}

Differences::Differences(Subject wide, const Subject& claims, std::vector<Tensor> output_gradients,
                         const CheckOptions& options)
    : subject_(std::move(wide)),
      output_gradients_(std::move(output_gradients)),
      options_(options),
      precision_(precision_of(subject_, options.tolerance)),
      rules_(Rules::of(precision_)),
      program_(compile(subject_.outputs, plain_options(options.device))),
      gradients_(claims),
      analytic_(evaluate_all(claims.outputs, claims.feed(), plain_options(options.device))),
      analytic_noise_(rounding_noise(claims, precision_of(claims, options.tolerance), /*runs=*/4, options.device)) {
  for (const auto& [input, value] : subject_.feed()) program_.set(input, value);
  program_.fprop();
  const std::vector<std::vector<double>> noise = rounding_noise(subject_, precision_, /*runs=*/4, options.device);
  for (std::size_t k = 0; k < noise.size(); ++k) {
    std::ranges::copy(output_gradients_[k].to_vector(), std::back_inserter(weights_));
    std::ranges::copy(program_.borrow<double>(subject_.outputs[k]), std::back_inserter(base_));
    // A solver stops at some residual, so its error does not vanish where an output does.
    const double small = std::min(typical_size(program_.borrow<double>(subject_.outputs[k])), 1.0) / 4;
    for (const double own : noise[k]) noise_.push_back(std::max(own, options.tolerance * small));
  }
  for (const double own : noise_) total_noise_ = std::hypot(total_noise_, own);
  largest_noise_ = std::ranges::max(noise_);
}

/// How far each element of the outputs moves when an input goes to `point`.
std::vector<double> Differences::changes(const Var& input, std::span<const double> point) {
  program_.set(input, point);
  std::vector<double> changes(base_.size(), NAN);
  try {
    program_.fprop();
  } catch (const Error&) {  // the step has left a kernel's domain
    return changes;
  }
  auto next = changes.begin();
  for (const Var& output : subject_.outputs) next = std::ranges::copy(program_.borrow<double>(output), next).out;
  std::ranges::transform(changes, base_, changes.begin(), std::minus());
  return changes;
}

Difference Differences::differences(const Direction& direction, double step) {
  const std::vector<double> up = changes(direction.source->var, direction.point_at(step));
  const std::vector<double> down = changes(direction.source->var, direction.point_at(-step));
  moved_.assign(base_.size(), false);
  double right = 0;
  double left = 0;
  double spread = 0;
  double noise = 0;
  for (std::size_t j = 0; j < base_.size(); ++j) {
    right += weights_[j] * up[j];
    left -= weights_[j] * down[j];
    spread += std::abs(weights_[j] * (up[j] + down[j]));
    for (const double change : {up[j], down[j]}) {
      if (change == 0) continue;
      moved_[j] = true;
      noise = std::hypot(noise, noise_[j]);
    }
  }
  if (right == 0 && left == 0) noise = largest_noise_;
  if (direction.all_noise) noise = std::max(noise, total_noise_);
  const double run = step * direction.length();
  return {step, (right + left) / (2 * run), (right - left) / run, spread / run, noise / run};
}

Differences::Finding Differences::judge(const Direction& direction) {
  const double analytic = direction.slope_of(direction.gradient);
  const Difference usual = differences(direction, rules_.step);
  const Estimate estimate{usual.central, usual.noise, usual.step};
  if (!std::isfinite(analytic)) return {Finding::not_finite, estimate};

  const double allowed = rules_.tolerance * std::max(std::abs(usual.central), std::abs(analytic));
  const bool smooth = std::abs(usual.gap) <= 10 * rules_.resolution * std::abs(usual.central);
  const bool resolved = usual.noise <= rules_.resolution * std::max(std::abs(analytic), direction.typical_gradient);
  if (std::abs(usual.central - analytic) <= allowed && smooth && resolved)
    return {Finding::confirmed, estimate, allowed + usual.noise};

  const Finding finding = climb(direction, usual);
  if (finding.kind != Finding::wrong || direction.all_noise || !blames_still_outputs(direction, finding))
    return finding;
  Direction cautious = direction;
  cautious.all_noise = true;
  return judge(cautious);
}

Difference Differences::rung_below(const Direction& direction, const Difference& last) {
  Difference next = differences(direction, last.step / rules_.ratio);
  // An output that stops moving may be rounded more coarsely than we know, by up to its last movement.
  if (next.central == 0 && next.gap == 0 && direction.slope_of(direction.gradient) != 0)
    next.noise = std::fmax(next.noise, (std::abs(last.central) + std::abs(last.gap) + last.noise) * rules_.ratio);
  return next;
}

double Differences::least_step(const Direction& direction) const {
  if (!direction.single()) return rules_.step / std::pow(rules_.ratio, 1.5);
  // An entry that is far smaller than its neighbours may be near a pole, which only a step of its own size resolves.
  const double value = std::abs(direction.values[direction.first]);
  return rules_.step * (value > 0 ? value / direction[direction.first] : 1) / std::pow(rules_.ratio, 4.5);
}

/// Blames nothing yet, but tries larger and smaller steps for as long as those could help.
Differences::Finding Differences::climb(const Direction& direction, const Difference& usual) {
  const double analytic = direction.slope_of(direction.gradient);
  const double scale = std::max(std::abs(analytic), direction.typical_gradient);
  // Terms of the outputs' size can cancel exactly in a right bprop, which imitated rounding does not show.
  const double analytic_noise = std::min(largest_noise_, std::max(negligible, 0x1p-48 * direction.typical_gradient)) +
                                (direction.single() ? direction.gradient_noise[direction.first] : 0);
  const double size = direction.single() ? direction[direction.first] : direction.typical_value;
  const double most_step = 0.5 * std::max(size, 1.0) / size;

  Sweep sweep{usual};
  const auto go_up = [&] { sweep.push_front(differences(direction, sweep.front().step * rules_.ratio)); };
  const auto go_down = [&] { sweep.push_back(rung_below(direction, sweep.back())); };
  go_up();
  go_down();
  go_up();
  go_down();
  while (true) {
    const Estimate best = best_estimate(sweep);
    const double error = std::abs(best.slope - analytic);
    const double margin =
        rules_.tolerance * std::max(std::abs(best.slope), std::abs(analytic)) + 4 * (best.uncertainty + analytic_noise);
    const bool certain = best.uncertainty <= rules_.resolution * scale;
    const bool drowned = sweep.back().noise > std::min(best.uncertainty, coarsest * std::max(scale, error));
    const bool at_bottom = drowned || sweep.back().step <= least_step(direction);
    if (!certain && shows_kink(sweep)) return {Finding::kink, best, margin, slopes_at_kink(sweep)};
    if (!certain && at_bottom && shows_jump(sweep)) return {Finding::kink, best};
    if (error > margin && kinks_allow(sweep, analytic)) return {Finding::kink, best};
    if (error > margin && at_bottom) return {Finding::wrong, best, margin};
    const bool consistent = error <= margin && error + best.uncertainty <= coarsest * scale;
    if (consistent && certain) return {Finding::confirmed, best, margin};

    if (!at_bottom) {
      go_down();
    } else if (sweep.front().step * rules_.ratio <= most_step && 4 * sweep[1].noise > rules_.resolution * scale) {
      go_up();
    } else {
      return Finding::at_last(sweep, consistent, analytic, coarsest * scale, margin);
    }
  }
}

/// An output of 1 does not move by 1e-20, and yet bprop is right to count that. So where the rounding of the outputs
/// that stood still could explain a mismatch, this asks bprop whether they have a part in its slope.
bool Differences::blames_still_outputs(const Direction& direction, const Finding& finding) {
  const double error = std::abs(finding.estimate.slope - direction.slope_of(direction.gradient));
  if (error > finding.margin + 8 * total_noise_ / (finding.estimate.step * direction.length())) return false;
  differences(direction, finding.estimate.step);
  std::vector<Tensor> weights;
  weights.reserve(output_gradients_.size());
  std::size_t j = 0;
  for (const Tensor& all : output_gradients_)
    weights.push_back(generate(all.type(), [&](Index i) { return moved_[j++] ? 0 : all.at(i); }));
  const Var gradient = subject_.differentiated(weights).outputs[direction.number];
  const std::vector<Tensor> claim = evaluate_all(gradient, subject_.feed(), plain_options(options_.device));
  return direction.slope_of(claim[0].view<double>()) != 0;
}

/// Tied entries, as of a sort, share out some slopes between them, and the least move deals those anew. So an entry
/// may have, beside its own `slopes`, one that passes to another entry when it moves.
bool Differences::tie_explains(const Direction& entry, Interval slopes) {
  if (!gradient_program_) gradient_program_ = compile(gradients_.outputs, plain_options(options_.device));
  for (const auto& [input, value] : gradients_.feed()) gradient_program_->set(input, value);
  const double value = entry.values[entry.first];
  const double analytic = entry.gradient[entry.first];
  const double step = rules_.step / std::pow(rules_.ratio, 2) * (value != 0 ? value : entry[entry.first]);
  const double margin = coarsest * std::max(std::abs(analytic), entry.typical_gradient);
  Tensor point = entry.source->value;
  bool jumps = false;
  for (const double moved : {value - step, value + step}) {
    point.view<double>()[entry.first] = moved;
    gradient_program_->set(gradients_.checked()[entry.number], point);
    try {
      gradient_program_->fprop();
    } catch (const Error&) {  // the step has left a kernel's domain
      continue;
    }
    for (std::size_t k = 0; k < analytic_.size(); ++k) {
      const View<const double> before = std::as_const(analytic_[k]).view<double>();
      const View<const double> after = gradient_program_->borrow<double>(gradients_.outputs[k]);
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

/// Halves a direction until one entry is left, always keeping the half that disagrees more. It uses the smaller of
/// the usual steps, which crosses fewer kinks.
Index Differences::narrow(Direction direction) {
  const auto disagreement = [&](const Direction& half) {
    const double found = differences(half, rules_.step / rules_.ratio).central;
    const double difference = std::abs(found - half.slope_of(half.gradient)) * half.length();
    return std::isnan(difference) ? std::numeric_limits<double>::infinity() : difference;
  };
  while (!direction.single()) {
    const Index middle = (direction.first + direction.last) / 2;
    const Direction low = direction.part(direction.first, middle);
    const Direction high = direction.part(middle, direction.last);
    direction = disagreement(low) >= disagreement(high) ? low : high;
  }
  return direction.first;
}

Direction Differences::whole_of(std::size_t number, Stream stream) const {
  const Var var = subject_.checked()[number];
  const Subject::Source& source =
      *std::ranges::find_if(subject_.sources, [&](const Subject::Source& one) { return one.var.is(var); });
  const View<const double> values = source.value.view<double>();
  const View<const double> gradient = analytic_[number].view<double>();
  const double spread = typical_size(values);

  // A gradient that is zero but for rounding, as that of a bias before batch norm, has no size of its own.
  double largest = 0;
  for (const Tensor& claim : analytic_) largest = std::max(largest, typical_size(claim.view<double>()));
  const bool is_zero = std::ranges::equal(gradient, analytic_noise_[number],
                                          [](double entry, double noise) { return std::abs(entry) <= 4 * noise; });
  const double least = is_zero ? std::max(largest, negligible / coarsest) : largest * negligible / coarsest;
  return {.number = number,
          .source = &source,
          .values = values,
          .gradient = gradient,
          .gradient_noise = analytic_noise_[number],
          .typical_value = spread > 0 ? std::min(spread, 1.0) : 1.0,
          .typical_gradient = std::max(typical_size(gradient), least),
          .first = 0,
          .last = std::ssize(values),
          .stream = stream};
}

void Differences::add_entry(const Direction& whole, Index i, InputReport& report) {
  const Direction single = whole.part(i, i + 1);
  Finding finding = judge(single);
  const GradientEntry entry =
      compared(whole.source->value.shape(), i, whole.gradient[i], finding.estimate.slope, whole.typical_gradient);
  const double margin = coarsest * std::max(std::abs(entry.bprop), whole.typical_gradient);
  if (finding.sides && !wrong_subgradient_ && !finding.sides->contains(entry.bprop, margin) &&
      !tie_explains(single, *finding.sides)) {
    wrong_subgradient_ =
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

std::vector<double> Differences::untransposed(std::size_t number) {
  const Direction whole = whole_of(number, Stream(0));
  if (whole.values.size() != weights_.size()) return {};
  const double step = rules_.step * whole.typical_value;
  const auto changes_along = [&](double signed_step) {
    std::vector<double> point(weights_.size());
    for (std::size_t i = 0; i < point.size(); ++i) point[i] = whole.values[i] + signed_step * weights_[i];
    return changes(whole.source->var, point);
  };
  std::vector<double> slopes = changes_along(step);
  std::ranges::transform(slopes, changes_along(-step), slopes.begin(),
                         [&](double up, double down) { return (up - down) / (2 * step); });
  program_.set(whole.source->var, whole.source->value);
  return slopes;
}

InputReport Differences::check(std::size_t number, Stream stream) {
  constexpr Index wanted_directions = 3;
  constexpr Index most_draws = 8;
  constexpr Index sampled_entries = 12;
  Direction whole = whole_of(number, stream);
  const Subject::Source& source = *whole.source;
  const Index size = source.value.size();

  InputReport report{.name = source.name};
  std::set<Index> seen;
  const auto check_entry = [&](Index i) {
    if (seen.insert(i).second) add_entry(whole, i, report);
  };

  if (size <= options_.max_entries) {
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
      const Index suspect = narrow(whole);
      check_entry(suspect);
      if (finding.kind == Finding::not_finite && whole.values[suspect] != 0)  // a tiny entry has left the domain
        whole.typical_value = std::min(whole.typical_value, std::abs(whole.values[suspect]));
    }
    for (Index k = 0; k < sampled_entries; ++k) check_entry(stream.below(size, k));
    report.sensitivity = std::max(report.sensitivity, unseen);
  }
  program_.set(source.var, source.value);
  return report;
}

}  // namespace cotan::detail
