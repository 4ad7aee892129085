#include <cmath>
#include <cotan/ops/movement.hpp>
#include <cotan/train/detail/line_search.hpp>
#include <cotan/train/detail/optimizer.hpp>
#include <cotan/train/flat.hpp>
#include <cotan/train/lbfgs.hpp>
#include <deque>
#include <numeric>

namespace cotan {
namespace {

using Doubles = std::vector<double>;

double dot(const Doubles& a, const Doubles& b) { return std::transform_reduce(a.begin(), a.end(), b.begin(), 0.0); }

Doubles plus_multiple(Doubles a, double factor, const Doubles& b) {
  for (std::size_t i = 0; i < a.size(); ++i) a[i] += factor * b[i];
  return a;
}

/// What the last steps say about the inverse of the Hessian.
class Curvature {
 public:
  explicit Curvature(Index history) : history_(history) {}

  bool empty() const { return pairs_.empty(); }
  void forget() { pairs_.clear(); }

  /// A pair that does not curve upwards would make a direction lead uphill.
  void learn(Doubles step, Doubles change) {
    const double product = dot(step, change);
    if (!(product > 1e-12 * std::sqrt(dot(step, step)) * std::sqrt(dot(change, change)))) return;
    if (std::ssize(pairs_) == history_) pairs_.pop_back();
    pairs_.push_front({std::move(step), std::move(change), product});
  }

  /// Minus that inverse times the gradient, by the two-loop recursion.
  Doubles direction(Doubles vector) const {
    Doubles shares;
    for (const auto& [step, change, product] : pairs_) {
      shares.push_back(dot(step, vector) / product);
      vector = plus_multiple(std::move(vector), -shares.back(), change);
    }
    const double scale = empty() ? 1 : pairs_[0].product / dot(pairs_[0].change, pairs_[0].change);
    for (double& element : vector) element *= -scale;
    for (std::size_t i = pairs_.size(); i-- > 0;) {
      const double share = shares[i] + dot(pairs_[i].change, vector) / pairs_[i].product;
      vector = plus_multiple(std::move(vector), -share, pairs_[i].step);
    }
    return vector;
  }

 private:
  struct Pair {
    Doubles step, change;  // of the parameters, and of the gradient
    double product;
  };

  Index history_;
  std::deque<Pair> pairs_;  // the latest first
};

class Descent {
 public:
  struct Point {
    Doubles place, gradient;
    double loss = 0;
  };

  Descent(const Var& loss, const Parameters& trained, const Feed& feed, const LbfgsOptions& options)
      : trained_(trained),
        outputs_{of_all_processes(cast(loss, DType::f64)),
                 of_all_processes(flat_gradient(loss, trained, {.unreached = options.unreached}))},
        program_(compile(outputs_, {.device = options.device, .commit = false})),
        curvature_(options.history) {
    for (const auto& [input, value] : feed) program_.set(input, value);
    now = evaluated(parameters_to_vector(trained));
    loss.graph().require(std::isfinite(now.loss + dot(now.gradient, now.gradient)),
                         "the loss or its gradient is not finite where L-BFGS starts");
  }

  /// Returns whether it found a lower point. If the curvature misleads, it tries straight downhill.
  bool advance() {
    if (search()) return true;
    if (curvature_.empty()) return false;
    curvature_.forget();
    return search();
  }

  void store() const { vector_to_parameters(now.place, trained_); }

  Point now;
  Index evaluations = 0;

 private:
  static Var of_all_processes(const Var& x) {
    const std::optional<Shard>& shard = x.graph().options().shard;
    return shard ? shard->sum(x) : x;
  }

  Point evaluated(Doubles place) {
    vector_to_parameters(place, trained_);
    program_.fprop();
    ++evaluations;
    const View<const double> gradient = program_.borrow<double>(outputs_[1]);
    return {std::move(place), {gradient.begin(), gradient.end()}, program_.borrow<double>(outputs_[0])[0]};
  }

  bool search() {
    const Doubles direction = curvature_.direction(now.gradient);
    const double slope = dot(now.gradient, direction);
    if (!(slope < 0)) return false;
    Point last;
    double last_step = 0;
    const auto at = [&](double step) -> detail_::LinePoint {
      last = evaluated(plus_multiple(now.place, last_step = step, direction));
      return {step, last.loss, dot(last.gradient, direction)};
    };
    const auto found = detail_::search_line(at, {0, now.loss, slope}, curvature_.empty() ? 1 / std::sqrt(-slope) : 1);
    if (!found) return false;
    if (found->step != last_step) at(found->step);
    curvature_.learn(plus_multiple(last.place, -1, now.place), plus_multiple(last.gradient, -1, now.gradient));
    now = std::move(last);
    return true;
  }

  Parameters trained_;
  Vars outputs_;
  Program program_;
  Curvature curvature_;
};

LbfgsEnd descend(Descent& descent, Index& iterations, const LbfgsOptions& options) {
  const auto is_flat = [&](double slope) { return std::abs(slope) <= options.tolerance; };
  while (!std::ranges::all_of(descent.now.gradient, is_flat)) {
    if (iterations == options.iterations) return LbfgsEnd::out_of_iterations;
    if (!descent.advance()) return LbfgsEnd::stalled;
    ++iterations;
    if (options.after_iteration && !options.after_iteration(iterations, descent.now.loss)) return LbfgsEnd::stopped;
  }
  return LbfgsEnd::converged;
}

}  // namespace

LbfgsResult minimize_lbfgs(const Operand& loss, const Parameters& parameters, const Feed& feed,
                           const LbfgsOptions& options) {
  loss.graph().require(options.iterations >= 0 && options.history > 0 && options.tolerance >= 0,
                       "L-BFGS needs a history of at least 1, and iterations and a tolerance that are not negative");
  Descent descent(loss, detail_::trained_among(loss, parameters), feed, options);
  LbfgsResult result;
  try {
    result.end = descend(descent, result.iterations, options);
  } catch (...) {
    descent.store();
    throw;
  }
  descent.store();
  result.loss = descent.now.loss;
  result.evaluations = descent.evaluations;
  return result;
}

}  // namespace cotan
