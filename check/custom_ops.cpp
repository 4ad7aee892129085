#include <cotan/check/axes.hpp>
#include <cotan/check/custom_ops.hpp>
#include <cotan/check/differences.hpp>
#include <cotan/check/linearity.hpp>
#include <cotan/check/members.hpp>
#include <cotan/check/reference.hpp>
#include <cotan/engine/apply.hpp>
#include <cotan/engine/detail/transform.hpp>
#include <unordered_set>

namespace cotan::detail {
namespace {

bool is_custom(const Node& node) {
  const Op& op = *node.op;
  return !full_name(typeid(op)).starts_with("cotan::detail::OpOf<cotan::");
}

/// Whether the op says what its gradient is, which otherwise comes from its lowering.
bool has_own_bprop(const Site& site) {
  const Subject whole = site.whole();
  const Vars inputs = whole.graph().inputs_of(whole.outputs[0].node());
  try {
    return site.op()->bprop(Adjoint(inputs, whole.outputs, whole.outputs, site.active)).has_value();
  } catch (const Error&) {  // it may refuse a gradient for an output that the function does not use
    return true;
  }
}

/// Kinks of several ops can add up to any slope, so an op's own are judged with the op alone.
std::optional<std::string> find_wrong_subgradient(const Site& site, const CheckOptions& options) {
  const Subject wide = widened(site.alone());
  const Stream stream = Stream(options.seed).fork("kinks");
  const std::vector<Tensor> dy = draw_output_gradients(wide.outputs, stream);
  Differences differences(wide, wide.differentiated(dy), dy, options);
  for (std::size_t k = 0; k < wide.checked().size(); ++k) differences.check(k, stream.fork(k + 1000));
  return differences.wrong_subgradient();
}

class CustomOps {
 public:
  CustomOps(const CheckOptions& options, GradientReport& report)
      : options_(options),
        report_(report),
        gradients_are_right_(report.verdict < Verdict::wrong_gradient),
        // Kinks that cancel look like a wrong gradient that is no node's fault.
        may_have_kinks_((!gradients_are_right_ && report.culprits.empty()) ||
                        std::ranges::any_of(report.inputs, [](const auto& input) { return !input.kinks.empty(); })) {}

  void run(const Subject& subject) {
    std::unordered_set<const Op*> forward;
    const auto in_function = [&](const Node& node) {
      if (is_custom(node)) forward.insert(node.op.get());
      return forward.contains(node.op.get());
    };
    if (!check_nodes(subject, in_function, /*differentiated=*/true, 0) || forward.empty()) return;
    const Subject gradients = subject.differentiated(draw_output_gradients(subject.outputs, Stream(options_.seed)));
    const auto from_bprop = [&](const Node& node) { return is_custom(node) && !forward.contains(node.op.get()); };
    check_nodes(gradients, from_bprop, /*differentiated=*/false, 0);
  }

 private:
  /// A lowering may hold the op itself again, for another dtype.
  static constexpr int deepest_lowering = 4;

  /// Like the other checks here, it returns whether all is well.
  bool check_nodes(const Subject& subject, const std::function<bool(const Node&)>& chosen, bool differentiated,
                   int depth) {
    return std::ranges::all_of(sites_of(unrolled(subject), options_.device, chosen),
                               [&](const Site& site) { return check_node(site, differentiated, depth); });
  }

  bool check_node(const Site& site, bool differentiated, int depth) {
    differentiated = differentiated && std::ranges::count(site.active, true) > 0 && !site.alone().outputs.empty();
    const bool own_bprop = differentiated && has_own_bprop(site);
    const MemberChecks members(site, options_, report_.notes);
    members.note_unchecked();

    const auto is_right = [&](const char* member, Verdict verdict, const auto& find_fault) {
      try {
        const std::optional<std::string> fault = find_fault();
        if (fault) blame(site, verdict, *fault);
        return !fault;
      } catch (const Error& error) {  // an op may refuse what the function never asks of it
        report_.notes.push_back(message(site.op()->name(), ": ", member, " was not checked: ", error.what()));
        return true;
      }
    };
    std::optional<Subject> lowered;
    const auto lower_fault = [&] {
      lowered = members.lowered();
      return lowered ? members.wrong_lower(*lowered) : std::nullopt;
    };
    if (!is_right("its lower", Verdict::bad_kernel, lower_fault)) return false;
    const auto bprop_fault = [&] {
      std::optional<std::string> fault = find_nonlinearity(site, options_);
      if (!fault) fault = members.wrong_has_dy();
      return fault || !may_have_kinks_ ? fault : find_wrong_subgradient(site, options_);
    };
    if (own_bprop && !is_right("its bprop for other output gradients", Verdict::wrong_gradient, bprop_fault))
      return false;
    if (lowered && depth < deepest_lowering &&
        !check_nodes(*lowered, is_custom, differentiated && !own_bprop, depth + 1))
      return false;
    const auto axes_fault = [&] {
      Index checked = 0;
      const bool states_them =
          site.op()->axes(site.graph.input_types(*site.node), site.graph.output_types(*site.node)).has_value();
      return states_them ? find_wrong_axes(site, checked) : std::nullopt;
    };
    return is_right("its axes", Verdict::bad_kernel, axes_fault) &&
           is_right("its permuted", Verdict::bad_kernel, [&] { return members.wrong_permuted(); }) &&
           is_right("its batched", Verdict::bad_kernel,
                    [&] { return members.wrong_batched(differentiated && gradients_are_right_); });
  }

  void blame(const Site& site, Verdict verdict, const std::string& fault) {
    report_.verdict = std::max(report_.verdict, verdict);
    const std::string place = site.graph.describe(*site.node) + ": ";
    const auto known = std::ranges::find_if(report_.culprits, [&](const auto& one) { return one.starts_with(place); });
    if (known == report_.culprits.end()) {
      report_.culprits.push_back(place + fault);
    } else {
      *known += "; " + fault;
    }
  }

  const CheckOptions& options_;
  GradientReport& report_;
  bool gradients_are_right_;
  bool may_have_kinks_;
};

}  // namespace

void check_custom_ops(const Subject& subject, const CheckOptions& options, GradientReport& report) {
  CustomOps(options, report).run(subject);
}

}  // namespace cotan::detail
