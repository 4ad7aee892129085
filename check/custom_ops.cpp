#include <cotan/check/axes.hpp>
#include <cotan/check/custom_ops.hpp>
#include <cotan/check/differences.hpp>
#include <cotan/check/reference.hpp>
#include <cotan/engine/apply.hpp>
#include <cotan/engine/detail/shapes.hpp>
#include <cotan/ops/nodes/movement.hpp>
#include <cotan/ops/scan.hpp>
#include <cotan/ops/vmap.hpp>
#include <unordered_set>

namespace cotan::detail_ {
namespace {

/// Which inputs differ from sample to sample.
using Varying = std::vector<bool>;

bool is_custom(const Node& node) {
  const Op& op = *node.op;
  return !full_name(typeid(op)).starts_with("cotan::detail_::OpOf<cotan::");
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

/// Samples that are like a site's values, and differ from each other. An active value moves by up to `reach` of its
/// size, which also takes it off any kink. Others may be indices or masks, so their elements only change places, unless
/// all are equal.
Site with_samples(Site site, const Varying& varying, Index samples, double reach, Stream stream) {
  for (std::size_t k = 0; k < site.values.size(); ++k) {
    const Tensor one = site.values[k];
    const Type type{one.dtype(), varying[k] ? prepended(samples, one.shape()) : one.shape()};
    const bool is_uniform = one.size() > 0 && one == full(one.shape(), one.at(0), one.dtype());
    site.values[k] = generate(type, [&, own = stream.fork(k)](Index i) {
      const Index sample = i / one.size();
      const double value = one.at(i % one.size());
      if (!site.active[k] && !is_uniform) return one.at((reach > 0 ? i + sample : i) % one.size());
      if (!is_floating(one.dtype())) return reach > 0.1 && sample % 2 == 1 ? std::abs(value - 1) : value;
      return value == 0 ? reach * own.uniform(i) : value * (1 - reach * own.uniform(i));
    });
  }
  return site;
}

/// The op on each sample of the inputs that vary: by `vmap`, or by a loop.
Subject mapped(const Site& site, const Varying& varying, bool by_loop) {
  return site.subject_of([&](const Vars& given) {
    Vars stacks;
    for (std::size_t k = 0; k < given.size(); ++k) {
      if (varying[k]) stacks.push_back(given[k]);
    }
    const auto of_sample = [&](const Vars& sample) {
      Vars inputs = given;
      auto next = sample.begin();
      for (std::size_t k = 0; k < given.size(); ++k) inputs[k] = varying[k] ? *next++ : given[k];
      return given[0].graph().add(site.op(), inputs);
    };
    if (!by_loop) return vmap_function(of_sample, stacks, {});
    return scan([&](const Vars&, const Vars& sample) { return Scanned{{}, of_sample(sample)}; }, {}, stacks).outputs;
  });
}

/// A rule that takes another axis for that of the samples fails for most counts, and is silently wrong only where the
/// count is that axis's size. So those sizes are tried too.
std::vector<Index> counts_of_samples(const Site& site) {
  constexpr Index most_samples = 32;
  std::vector<Index> counts{3};
  for (const Tensor& value : site.values) {
    for (const Index size : value.shape()) {
      if (1 < size && size <= most_samples && std::ranges::count(counts, size) == 0) counts.push_back(size);
    }
  }
  return counts;
}

bool runs(const Subject& subject, const Device& device) {
  try {
    return std::ranges::all_of(subject.evaluate(plain_options(device)), all_finite);
  } catch (const Error&) {
    return false;
  }
}

/// The checks of one node. Each `wrong_` member describes the fault that it finds, and throws what the op throws.
class OpCheck {
 public:
  /// Checks the `chosen` nodes up to the first fault, and returns whether all are right. `depth` counts the lowerings
  /// that the subject is inside.
  static bool all_right(const Subject& subject, const std::function<bool(const Node&)>& chosen, bool differentiated,
                        const CheckOptions& options, GradientReport& report, int depth = 0) {
    return std::ranges::all_of(sites_of(unrolled(subject), options.device, chosen), [&](const Site& site) {
      return OpCheck(site, options, report).run(differentiated, depth);
    });
  }

 private:
  OpCheck(const Site& site, const CheckOptions& options, GradientReport& report)
      : site_(site), options_(options), report_(report) {}

  bool run(bool differentiated, int depth) const {
    constexpr int deepest_lowering = 4;  // a lowering may hold the op itself again, for another dtype
    differentiated = differentiated && std::ranges::count(site_.active, true) > 0 && !site_.alone().outputs.empty();
    const bool own_bprop = differentiated && has_own_bprop(site_);
    const bool with_gradients = differentiated && report_.verdict < Verdict::wrong_gradient;
    note_unchecked();

    Subject lowered;
    const auto bprop = [&] { return own_bprop ? wrong_bprop() : std::nullopt; };
    if (!is_right("lower", [&] { return wrong_lower(lowered); })) return false;
    if (!is_right("bprop for other output gradients", bprop, Verdict::wrong_gradient)) return false;
    if (!lowered.outputs.empty() && depth < deepest_lowering &&
        !all_right(lowered, is_custom, differentiated && !own_bprop, options_, report_, depth + 1))
      return false;
    if (!is_right("axes", [&] { return wrong_axes(); })) return false;
    if (!is_right("permuted", [&] { return wrong_permuted(); })) return false;
    return is_right("batched", [&] { return wrong_batched(with_gradients); });
  }

  /// Runs the check of one member, and adds what it finds to the report.
  bool is_right(const char* member, const std::function<std::optional<std::string>()>& find_fault,
                Verdict verdict = Verdict::bad_kernel) const {
    std::optional<std::string> fault;
    try {
      fault = find_fault();
    } catch (const Error& error) {  // an op may refuse what the function never asks of it
      note(member, error.what());
    }
    if (!fault) return true;
    report_.verdict = std::max(report_.verdict, verdict);
    const std::string place = site_.graph.describe(*site_.node) + ": ";
    const auto known = std::ranges::find_if(report_.culprits, [&](const auto& one) { return one.starts_with(place); });
    if (known == report_.culprits.end()) {
      report_.culprits.push_back(place + *fault);
    } else {
      *known += "; " + *fault;
    }
    return false;
  }

  void note(const std::string& member, const std::string& advice) const {
    report_.notes.push_back(message(site_.op()->name(), ": its ", member, " was not checked: ", advice));
  }

  /// Describes how the outputs of `restated`, each of which it calls a `result`, differ from those of `original`.
  std::optional<std::string> difference(const Subject& original, const Subject& restated, const char* result) const {
    if (types_of(restated.outputs) != types_of(original.outputs))
      return message("It gives ", types_of(restated.outputs), ", and not ", types_of(original.outputs));
    Reference reference(original, {widened(original), widened(restated)}, options_);
    const auto mismatch = reference.first_mismatch(restated.evaluate(plain_options(options_.device)));
    if (!mismatch) return std::nullopt;
    const auto& [k, entry] = *mismatch;
    return message(result, k, " is ", entry.bprop, " at ", entry.index, ", and not ", entry.expected);
  }

  /// Whether the op has a kernel for the site's inputs with their floats in `dtype`.
  bool has_kernel(DType dtype, const Device& device) const {
    Types types = site_.input_types();
    for (Type& type : types) type.dtype = is_floating(type.dtype) ? dtype : type.dtype;
    try {
      site_.op()->setup(types);
      return site_.op()->has_kernel(types, device);
    } catch (const std::exception&) {
      return false;
    }
  }

  /// Also gives the lowering, if the op has one.
  std::optional<std::string> wrong_lower(Subject& lowered) const {
    lowered = site_.subject_of([&](const Vars& inputs) { return site_.op()->lower(inputs).value_or(Vars()); });
    const auto found = lowered.outputs.empty() ? std::nullopt : difference(site_.whole(), lowered, "Output ");
    if (!found) return std::nullopt;
    return "its lower, which exports use, computes something else than its kernel. " + *found;
  }

  std::optional<std::string> wrong_permuted() const {
    const Types outputs = site_.output_types();
    const int rank = outputs[0].rank();
    if (!site_.op()->permuted(all_axes(rank))) return std::nullopt;
    if (rank < 3) note("permuted", "layouts have three axes or more, so check it on such inputs");
    // The layout pass leaves other nodes alone.
    if (rank < 3 || std::ranges::max(site_.values, {}, &Tensor::rank).rank() != rank ||
        std::ranges::count(outputs, rank, &Type::rank) != std::ssize(outputs))
      return std::nullopt;

    for (const int first : {1, 0}) {  // channels last, and then an order that moves every axis
      Axes order = all_axes(rank);
      std::rotate(order.begin() + first, order.begin() + first + 1, order.end());
      const Subject restated = site_.subject_of(
          [&](const Vars& inputs) { return apply_in_order(site_.op()->permuted(order), inputs, order); });
      if (const auto found = difference(site_.whole(), restated, "Output "))
        return message("its permuted, for the order ", order, ", computes something else. ", *found);
    }
    return std::nullopt;
  }

  /// Whether the op has a rule for these inputs. Without one, `vmap` loops.
  bool has_batched(const Varying& varying) const {
    const Graph scratch(site_.graph.phase());
    const Types types = site_.input_types();
    const Types outputs = site_.output_types();
    if (std::ranges::count(types, max_rank, &Type::rank) + std::ranges::count(outputs, max_rank, &Type::rank) > 0)
      return false;
    Vars given;
    for (const Type& type : types)
      given.push_back(scratch.input("", varying[given.size()] ? prepended(2, type.shape) : type.shape, type.dtype));
    const auto any_lowering = [&] { return site_.op()->lower(site_.graph.inputs_of(*site_.node)); };
    try {
      return site_.op()->batched(Stacks(2, given, types, outputs, any_lowering)).has_value();
    } catch (const Error&) {
      return true;
    }
  }

  std::optional<std::string> wrong_batched(const Varying& varying, Index samples, bool with_gradients) const {
    const Stream stream = Stream(options_.seed).fork("batched");
    Site stacked = site_;
    for (const double reach : {0.25, 1e-3, 0.0}) {  // until the samples stay in the op's domain
      stacked = with_samples(site_, varying, samples, reach, stream);
      if (runs(mapped(stacked, varying, /*by_loop=*/true), options_.device)) break;
    }
    Subject loop = mapped(stacked, varying, /*by_loop=*/true);
    Subject batch = mapped(stacked, varying, /*by_loop=*/false);
    std::optional<std::string> found = difference(loop, batch, "Output ");
    if (found || !with_gradients) return found;
    loop.outputs = floating(loop.outputs);
    batch.outputs = floating(batch.outputs);
    const std::vector<Tensor> dy = draw_output_gradients(loop.outputs, stream);
    try {
      return difference(loop.differentiated(dy), batch.differentiated(dy), "Gradient ");
    } catch (const Error& error) {
      note("gradient under vmap", error.what());
      return std::nullopt;
    }
  }

  std::optional<std::string> wrong_batched(bool with_gradients) const {
    const std::size_t inputs = site_.values.size();
    std::vector<std::pair<std::string, Varying>> cases{{"", Varying(inputs, true)}};
    for (std::size_t k = 0; k < inputs && inputs > 1; ++k) {
      Varying alone(inputs);
      alone[k] = true;
      cases.emplace_back(message(" where only input ", k, " varies"), alone);
      alone.flip();
      if (inputs > 2) cases.emplace_back(message(" where only input ", k, " is shared"), alone);
    }
    std::erase_if(cases, [&](const auto& one) { return !has_batched(one.second); });

    const std::vector<Index> counts = counts_of_samples(site_);
    std::vector<std::pair<std::string, std::string>> refusals;
    for (const auto& [where, varying] : cases) {
      for (const Index samples : counts) {
        try {
          if (const auto found = wrong_batched(varying, samples, with_gradients))
            return message("its batched, which vmap uses, disagrees with a loop over ", samples, " samples", where,
                           ". ", *found);
          break;
        } catch (const Error& error) {
          if (samples == counts[0]) refusals.emplace_back(where, error.what());
        }
      }
    }
    // An op may refuse to let some inputs vary, but not all.
    if (!cases.empty() && refusals.size() == cases.size()) return "its batched makes vmap fail: " + refusals[0].second;
    for (const auto& [where, error] : refusals) note("batched" + where, "vmap fails there: " + error);
    return std::nullopt;
  }

  std::optional<std::string> wrong_axes() const {
    Index checked = 0;
    return site_.op()->axes(site_.input_types(), site_.output_types()) ? find_wrong_axes(site_, checked) : std::nullopt;
  }

  std::optional<std::string> wrong_bprop() const {
    if (auto fault = find_nonlinearity(site_, options_)) return fault;
    if (auto fault = wrong_has_dy()) return fault;
    // Kinks that cancel look like a wrong gradient that is no node's fault.
    const bool may_have_kinks =
        (report_.verdict >= Verdict::wrong_gradient && report_.culprits.empty()) ||
        std::ranges::any_of(report_.inputs, [](const auto& input) { return !input.kinks.empty(); });
    if (!may_have_kinks) return std::nullopt;
    // Kinks of several ops can add up to any slope, so an op's own are judged with the op alone.
    const Subject wide = widened(site_.alone());
    const Stream stream = Stream(options_.seed).fork("kinks");
    const std::vector<Tensor> dy = draw_output_gradients(wide.outputs, stream);
    return compare_with_differences(wide, wide.differentiated(dy), dy, stream, options_).wrong_subgradient;
  }

  /// An output without a gradient must count as one whose gradient is zero.
  std::optional<std::string> wrong_has_dy() const {
    const Subject all = site_.alone();
    const std::vector<Tensor> dy = draw_output_gradients(all.outputs, Stream(options_.seed));
    for (std::size_t k = 0; k < dy.size() && dy.size() > 1; ++k) {
      std::vector<Tensor> sparse;
      for (std::size_t j = 0; j < dy.size(); ++j) sparse.push_back(j == k ? dy[j] : Tensor(dy[j].type()));
      const Subject with_zeros = all.differentiated(sparse);
      if (!runs(with_zeros, options_.device)) continue;
      if (const auto found =
              difference(with_zeros, Subject{{all.outputs[k]}, all.sources}.differentiated({dy[k]}), "Gradient "))
        return message("bprop is wrong when only output ", all.outputs[k].id() - all.outputs[k].node().first_output,
                       " has a gradient. ", *found);
    }
    return std::nullopt;
  }

  /// Notes the kernels and the C that no check on this device, with these dtypes, can run.
  void note_unchecked() const {
    const Types types = site_.input_types();
    if (site_.op()->c_code(types)) note("c_code", "compile what export_c prints, and compare it with the program");

    const DType given = element_dtype(types, {});
    const DType used = has_kernel(given, options_.device) ? given : compute_dtype(given);
    Device other = options_.device;
    other.cuda = !other.cuda;
    if (has_kernel(compute_dtype(given), other) && (other.cuda || used != DType::f64))
      note(other.cuda ? "GPU kernel" : "CPU kernel",
           message("check again with .device = {.cuda = ", other.cuda ? "true}" : "false}"));
    if (std::ranges::none_of(types, is_floating, &Type::dtype)) return;
    for (const DType dtype : {DType::f32, DType::f16, DType::bf16}) {
      if (dtype != used && has_kernel(dtype, options_.device))
        note(message(dtype, " kernel"), message("check again with ", dtype, " inputs"));
    }
  }

  const Site& site_;
  const CheckOptions& options_;
  GradientReport& report_;
};

}  // namespace

void check_custom_ops(const Subject& subject, const CheckOptions& options, GradientReport& report) {
  std::unordered_set<const Op*> forward;
  const auto in_function = [&](const Node& node) {
    if (is_custom(node)) forward.insert(node.op.get());
    return forward.contains(node.op.get());
  };
  if (!OpCheck::all_right(subject, in_function, /*differentiated=*/true, options, report) || forward.empty()) return;
  const Subject gradients = subject.differentiated(draw_output_gradients(subject.outputs, Stream(options.seed)));
  const auto from_bprop = [&](const Node& node) { return is_custom(node) && !forward.contains(node.op.get()); };
  OpCheck::all_right(gradients, from_bprop, /*differentiated=*/false, options, report);
}

}  // namespace cotan::detail_
