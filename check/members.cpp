#include <cotan/check/members.hpp>
#include <cotan/check/reference.hpp>
#include <cotan/engine/apply.hpp>
#include <cotan/engine/detail/shapes.hpp>
#include <cotan/ops/nodes/movement.hpp>
#include <cotan/ops/scan.hpp>
#include <cotan/ops/vmap.hpp>

namespace cotan::detail {
namespace {

/// Samples that are like a site's values, and differ from each other. An active value moves by up to `reach` of its
/// size, which also takes it off any kink. Others may be indices or masks, so their elements only change places, unless
/// all are equal.
Site with_samples(Site site, const std::vector<bool>& varying, Index samples, double reach, Stream stream) {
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

Subject mapped(const Site& site, const std::vector<bool>& varying, bool by_loop) {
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

/// A rule that confuses two axes is an error for most counts of samples, and wrong where their sizes are equal.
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
    return std::ranges::all_of(evaluate_all(subject.outputs, subject.feed(), plain_options(device)), all_finite);
  } catch (const Error&) {
    return false;
  }
}

}  // namespace

void MemberChecks::note(const std::string& member, const std::string& advice) const {
  notes_.push_back(message(site_.op()->name(), ": its ", member, " was not checked: ", advice));
}

std::optional<std::string> MemberChecks::difference(const Subject& original, const Subject& restated,
                                                    const char* result) const {
  if (types_of(restated.outputs) != types_of(original.outputs))
    return message("It gives ", types_of(restated.outputs), ", and not ", types_of(original.outputs));
  Reference reference(original, widened(with_f64_outputs(original)), options_);
  reference.allow_rounding_of(widened(with_f64_outputs(restated)));
  const auto mismatch =
      reference.first_mismatch(evaluate_all(restated.outputs, restated.feed(), plain_options(options_.device)));
  if (!mismatch) return std::nullopt;
  const auto& [k, entry] = *mismatch;
  return message(result, k, " is ", entry.bprop, " at ", entry.index, ", and not ", entry.expected);
}

/// For the site's inputs with their floats in `dtype`.
bool MemberChecks::has_kernel(DType dtype, const Device& device) const {
  Types types = site_.graph.input_types(*site_.node);
  for (Type& type : types) type.dtype = is_floating(type.dtype) ? dtype : type.dtype;
  try {
    site_.op()->setup(types);
    return site_.op()->has_kernel(types, device);
  } catch (const std::exception&) {
    return false;
  }
}

std::optional<Subject> MemberChecks::lowered() const {
  const Subject subject =
      site_.subject_of([&](const Vars& inputs) { return site_.op()->lower(inputs).value_or(Vars()); });
  return subject.outputs.empty() ? std::nullopt : std::optional(subject);
}

std::optional<std::string> MemberChecks::wrong_lower(const Subject& lowered) const {
  const std::optional<std::string> found = difference(site_.whole(), lowered, "Output ");
  if (!found) return std::nullopt;
  return "its lower, which exports use, computes something else than its kernel. " + *found;
}

std::optional<std::string> MemberChecks::wrong_permuted() const {
  const Types outputs = site_.graph.output_types(*site_.node);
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

/// Without an answer from the op, `vmap` loops.
bool MemberChecks::has_batched(const Varying& varying) const {
  const Graph scratch(site_.graph.phase());
  const Types types = site_.graph.input_types(*site_.node);
  const Types outputs = site_.graph.output_types(*site_.node);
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

std::optional<std::string> MemberChecks::wrong_batched(const Varying& varying, Index samples,
                                                       bool with_gradients) const {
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

std::optional<std::string> MemberChecks::wrong_batched(bool with_gradients) const {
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
          return message("its batched, which vmap uses, disagrees with a loop over ", samples, " samples", where, ". ",
                         *found);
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

std::optional<std::string> MemberChecks::wrong_has_dy() const {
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

void MemberChecks::note_unchecked() const {
  const Types types = site_.graph.input_types(*site_.node);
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

}  // namespace cotan::detail
