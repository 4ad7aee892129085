#include <cotan/check/subject.hpp>
#include <cotan/engine/detail/primitives.hpp>
#include <cotan/engine/detail/transform.hpp>
#include <cotan/ops/nodes/elementwise.hpp>
#include <cotan/ops/nodes/movement.hpp>
#include <cotan/ops/scan/node.hpp>
#include <cotan/run/targets.hpp>
#include <map>

namespace cotan::detail_ {
namespace {

DType to_f64(DType dtype) { return is_floating(dtype) ? DType::f64 : dtype; }

/// Whether the op can run on these inputs, by a kernel or a lowering. Its `setup` may refuse them.
bool accepts(const OpPtr& op, const Vars& inputs) {
  try {
    op->setup(types_of(inputs));
    return has_kernel(op, types_of(inputs), {}) || op->lower(inputs);
  } catch (const std::exception&) {
    return false;
  }
}

bool is_held(const Node& node) { return op_cast<StopGradient>(node.op) != nullptr && !node.origin.differentiated; }

/// Rounds x * scale to `bits` significant bits, and divides by the scale again. Like real rounding it keeps zeros and
/// ties, and doing it twice changes nothing. It goes up or down at random, so that a few runs show the rare case in
/// which two nearly equal values round apart.
struct Round {
  int bits;
  double least;
  /// For exponents and positions, which must not become 2.9999.
  bool keeps_whole;

  static Types setup(const Types& inputs) { return {inputs[0]}; }

  void fprop(const Forward<double>& call) const {
    const double scale = call.x(1)[0];
    const std::uint64_t unit = std::uint64_t{1} << (significant_bits(DType::f64) - bits);
    const double few_units = std::ldexp(1.0, 2 - bits);
    std::ranges::transform(call.x(), call.y().begin(), [&](double x) {
      if (std::abs(x) < least) return 0.0;
      if (!std::isfinite(x)) return x;
      if (keeps_whole && std::abs(x - std::round(x)) <= std::abs(x) * few_units) return std::round(x);
      constexpr std::uint64_t slack = 4;  // for the scaling's own rounding
      const auto word = std::bit_cast<std::uint64_t>(x * scale) + slack;
      const std::uint64_t rest = word & (unit - 1);
      const std::uint64_t up = rest > 2 * slack ? 1 - Stream(word).bits(0) % 2 : 0;
      return std::bit_cast<double>(word - rest + up * unit) / scale;
    });
  }
};

}  // namespace

Vars Subject::checked() const {
  Vars vars;
  for (const Source& source : sources) {
    if (source.checked) vars.push_back(source.var);
  }
  return vars;
}

std::vector<bool> Subject::active_values() const {
  std::vector<bool> active(graph().value_count());
  for (const Var& var : checked()) active[var.id()] = true;
  for_each_live(outputs, [&](const Node& node) {
    if (op_cast<StopGradient>(node.op) != nullptr ||
        std::ranges::none_of(node.inputs, [&](Id input) { return active[input]; }))
      return;
    for (const Var& output : graph().outputs_of(node)) active[output.id()] = is_floating(output.dtype());
  });
  return active;
}

Vars Subject::roots() const {
  Vars all = outputs;
  for (const Source& source : sources) all.push_back(source.var);
  return all;
}

Subject Subject::with_roots(const Vars& roots) const {
  auto next = roots.begin() + std::ssize(outputs);
  Subject copy{Vars(roots.begin(), next), {}};
  for (const Source& source : sources) {
    const Var& var = *next++;
    copy.sources.push_back({source.name, var, source.value.to(var.dtype()), source.checked});
  }
  return copy;
}

Feed Subject::feed() const {
  Feed feed;
  for (const Source& source : sources) {
    if (made_by<Input>(source.var) != nullptr) feed.emplace_back(source.var, source.value);
  }
  return feed;
}

Subject Subject::differentiated(const std::vector<Tensor>& output_gradients, const Vars& wrt) const {
  Vars seeds;
  for (std::size_t i = 0; i < outputs.size(); ++i)
    seeds.push_back(graph().constant(output_gradients[i].to(outputs[i].dtype())));
  const Vars wanted = wrt.empty() ? checked() : wrt;
  return {gradients(outputs, wanted, {.output_gradients = seeds, .unreached = Unreached::zeros}), sources};
}

Subject traced(const Function& function, const std::vector<Tensor>& values, const Graph& graph, Line line) {
  Subject subject;
  Vars inputs;
  for (const Tensor& value : values) {
    const std::string name = message("input ", inputs.size());
    inputs.push_back(graph.input(name, value.shape(), value.dtype(), line));
    subject.sources.push_back({name, inputs.back(), value, is_floating(value.dtype())});
  }
  subject.outputs = function(inputs);
  return subject;
}

std::vector<Tensor> CompiledSubject::run(const Feed& changes) {
  for (const auto& [input, value] : feed_) program_.set(input, value);
  for (const auto& [input, value] : changes) program_.set(input, value);
  program_.fprop();
  std::vector<Tensor> values;
  for (const Var& output : outputs_) values.push_back(program_.value(output));
  return values;
}

Elements raveled(const std::vector<Tensor>& tensors) {
  std::vector<double> all;
  for (const Tensor& tensor : tensors) {
    const std::vector<double> own = tensor.to_vector();
    all.insert(all.end(), own.begin(), own.end());
  }
  return {all.data(), all.size()};
}

std::vector<Tensor> unraveled(const Elements& elements, const Vars& like) {
  std::vector<Tensor> tensors;
  std::size_t next = 0;
  for (const Var& var : like)
    tensors.push_back(generate({DType::f64, var.shape()}, [&](Index) { return elements[next++]; }));
  return tensors;
}

double largest_size(const Tensor& tensor) {
  double size = 0;
  for (const double value : tensor.to_vector()) size = std::isfinite(value) ? std::max(size, std::abs(value)) : size;
  return size;
}

double typical_size(const Tensor& tensor) {
  Length length;
  for (const double value : tensor.to_vector()) length.add(std::isfinite(value) ? value : 0);
  return length.value() / std::sqrt(std::max<double>(1, static_cast<double>(tensor.size())));
}

std::vector<Tensor> draw_output_gradients(const Vars& outputs, Stream stream) {
  std::vector<Tensor> gradients;
  for (const Var& output : outputs)
    gradients.push_back(generate(output.type(), std::bind_front(draw_weight, stream.fork(gradients.size()))));
  return gradients;
}

Vars floating(Vars vars) {
  std::erase_if(vars, [](const Var& var) { return !is_floating(var.dtype()); });
  return vars;
}

bool all_finite(const Tensor& tensor) {
  return std::ranges::all_of(tensor.to_vector(), [](double value) { return std::isfinite(value); });
}

Subject gradient_function(Subject subject, Stream stream) {
  const Vars wrt = subject.checked();
  Vars seeds;
  for (Tensor& value : draw_output_gradients(subject.outputs, stream)) {
    const std::string name = message("gradient of output ", seeds.size());
    seeds.push_back(subject.graph().input(name, value.shape(), value.dtype()));
    subject.sources.push_back({name, seeds.back(), std::move(value), true});
  }
  subject.outputs = gradients(subject.outputs, wrt, {.output_gradients = seeds, .unreached = Unreached::zeros});
  return subject;
}

CompileOptions plain_options(const Device& device) {
  return {
      .device = {.threads = 1, .isa = device.isa, .winograd = false}, .rewrites = {.built_in = false}, .commit = false};
}

bool has_scan(const Subject& subject) {
  bool any = false;
  for_each_live(subject.outputs, [&](const Node& node) { any = any || is_scan(node.op); });
  return any;
}

Subject unrolled(const Subject& subject) {
  Subject flat = subject;
  while (has_scan(flat)) {
    const Graph target = empty_like(flat.graph());
    flat = flat.with_roots(transform(flat.roots(), target, [&](const Node& node, const Vars& inputs) {
      return is_scan(node.op) ? node.op->lower(inputs).value() : target.add(node.op, inputs);
    }));
  }
  return flat;
}

Subject widened(const Subject& subject, std::vector<std::string>* narrow_nodes) {
  if (has_scan(subject)) return widened(unrolled(subject), narrow_nodes);
  const Graph& source = subject.graph();
  const Graph target = empty_like(source);
  return subject.with_roots(transform(subject.roots(), target, [&](const Node& node, const Vars& inputs) -> Vars {
    if (op_cast<Input>(node.op) != nullptr || op_cast<Read>(node.op) != nullptr) {
      const Type& type = source.type(node.first_output);
      return {target.input(node.op->name(), type.shape, to_f64(type.dtype))};
    }
    if (is_cast(node.op)) return {cast(inputs[0], to_f64(source.type(node.first_output).dtype))};
    if (accepts(node.op, inputs)) return cast_each(target.add(node.op, inputs), to_f64);
    if (narrow_nodes != nullptr) narrow_nodes->push_back(source.describe(node));
    Types types = source.input_types(node);
    for (Type& type : types) type.dtype = compute_dtype(type.dtype);
    if (!accepts(node.op, cast_each(inputs, types))) types = source.input_types(node);
    return cast_each(target.add(node.op, cast_each(inputs, types)), to_f64);
  }));
}

Subject with_held_values(const Subject& subject, const Device& device, std::vector<std::string>& held) {
  const Graph& source = subject.graph();
  Vars stopped;
  for_each_live(subject.outputs, [&](const Node& node) {
    if (!is_held(node)) return;
    stopped.push_back(source.var(node.first_output));
    held.push_back(message(node.origin, "stop_gradient of shape ", stopped.back().shape()));
  });
  if (stopped.empty()) return subject;

  const std::vector<Tensor> values = evaluate_all(stopped, subject.feed(), plain_options(device));
  auto next = values.begin();
  const Graph target = empty_like(source);
  return subject.with_roots(transform(subject.roots(), target, [&](const Node& node, const Vars& inputs) {
    return is_held(node) ? Vars{target.constant(*next++)} : target.add(node.op, inputs);
  }));
}

DType least_precise(const Subject& subject) {
  if (has_scan(subject)) return least_precise(unrolled(subject));
  DType least = DType::f64;
  for_each_live(subject.outputs, [&](const Node& node) {
    const bool fixed = std::ranges::none_of(subject.graph().input_types(node), is_floating, &Type::dtype) &&
                       op_cast<Input>(node.op) == nullptr && op_cast<Read>(node.op) == nullptr;
    if (fixed) return;  // a constant or a draw, whose rounding is the same in every run
    for (const Type& type : subject.graph().output_types(node))
      least = std::ranges::min(least, type.dtype, {}, significant_bits);
  });
  return least;
}

Precision precision_of(const Subject& subject, double tolerance) {
  constexpr std::array least{0x1p-126, 0x1p-1022, 0x1p-22, 0x1p-126};  // in the order of DType
  const DType dtype = least_precise(subject);
  // A few bits coarser than the dtype, as a kernel rounds more than once.
  return {std::max(std::ldexp(1.0, 3 - significant_bits(dtype)), tolerance), least.at(static_cast<std::size_t>(dtype))};
}

std::vector<Tensor> rounding_noise(const Subject& wide, const std::vector<Tensor>& outputs, Precision precision,
                                   int runs, const Device& device) {
  // The noise of f64 is too fine to imitate in f64, so it is scaled down from a coarser one.
  const int bits = std::min(1 - std::ilogb(precision.error), 40);
  const Graph target = empty_like(wide.graph());
  const Var scale = target.input("scale", {}, DType::f64);
  std::map<std::pair<Id, bool>, Var> known;
  const auto rounded = [&](const Var& var, bool keeps_whole) {
    if (var.dtype() != DType::f64) return var;
    Var& result = known[{var.id(), keeps_whole}];
    if (!result.has_value()) result = apply(Round{bits, precision.least, keeps_whole}, var, scale);
    return result;
  };
  std::vector<bool> varies(wide.graph().value_count());
  for (const Subject::Source& source : wide.sources) varies[source.var.id()] = true;
  Subject noisy = wide.with_roots(transform(wide.roots(), target, [&](const Node& node, Vars inputs) {
    const bool truncates = wide.graph().type(node.first_output).dtype == DType::i64;
    for (std::size_t i = 0; i < inputs.size(); ++i) {
      inputs[i] = rounded(inputs[i], truncates || !varies[node.inputs[i]]);
      if (varies[node.inputs[i]]) std::fill_n(varies.begin() + node.first_output, node.output_count, true);
    }
    return target.add(node.op, inputs);
  }));
  for (Var& output : noisy.outputs) output = rounded(output, false);

  const Elements exact = raveled(outputs);
  CompiledSubject program(noisy, plain_options(device));
  Elements noise(precision.least, exact.size());
  for (int run = 0; run < runs; ++run) {
    const Elements moved = raveled(program.run({{scale, full({}, std::exp2(-Stream(0).uniform(run)), DType::f64)}}));
    for (std::size_t i = 0; i < exact.size(); ++i) {
      const double change = std::abs(moved[i] - exact[i]) * std::ldexp(precision.error, bits - 1);
      noise[i] = std::fmax(noise[i], std::isnan(change) ? std::abs(exact[i]) * precision.error : change);
    }
  }
  return unraveled(noise, wide.outputs);
}

}  // namespace cotan::detail_
