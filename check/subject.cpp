#include <cotan/check/subject.hpp>
#include <cotan/engine/detail/primitives.hpp>
#include <cotan/engine/detail/transform.hpp>
#include <cotan/ops/nodes/elementwise.hpp>
#include <cotan/ops/nodes/movement.hpp>
#include <cotan/ops/scan/node.hpp>
#include <cotan/run/targets.hpp>

namespace cotan::detail {
namespace {

DType to_f64(DType dtype) { return is_floating(dtype) ? DType::f64 : dtype; }

/// Rebuilds a subject in `target`. The sources keep their values, in whichever dtype `emit` gives them.
Subject copied(const Subject& subject, const Graph& target, const Emit& emit) {
  Vars roots = subject.outputs;
  for (const Subject::Source& source : subject.sources) roots.push_back(source.var);
  const Vars copies = transform(roots, target, emit);
  auto next = copies.begin() + std::ssize(subject.outputs);
  Subject copy{Vars(copies.begin(), next), subject.sources};
  for (Subject::Source& source : copy.sources) {
    source.var = *next++;
    source.value = source.value.to(source.var.dtype());
  }
  return copy;
}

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
    std::ranges::transform(call.x(), call.y().begin(), [&](double x) {
      if (std::abs(x) < least) return 0.0;
      if (!std::isfinite(x)) return x;
      if (keeps_whole && std::abs(x - std::round(x)) <= std::ldexp(std::abs(x), 2 - bits)) return std::round(x);
      constexpr std::uint64_t slack = 4;  // for the scaling's own rounding
      const auto word = std::bit_cast<std::uint64_t>(x * scale) + slack;
      const bool up = word % unit > 2 * slack && Stream(word).bits(0) % 2 == 0;
      return std::bit_cast<double>(word - word % unit + (up ? unit : 0)) / scale;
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

Vars Subject::live_values() const {
  Vars values;
  for_each_live(outputs,
                [&](const Node& node) { std::ranges::copy(graph().outputs_of(node), std::back_inserter(values)); });
  return values;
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
  return {gradients(outputs, wrt, {.output_gradients = seeds, .unreached = Unreached::zeros}), sources};
}

std::vector<Tensor> draw_output_gradients(const Vars& outputs, Stream stream) {
  std::vector<Tensor> gradients;
  for (const Var& output : outputs) {
    gradients.push_back(generate(output.type(), [own = stream.fork(gradients.size())](Index i) {
      const double draw = 2 * own.uniform(i) - 1;
      return draw + std::copysign(0.5, draw);
    }));
  }
  return gradients;
}

Vars floating(Vars vars) {
  std::erase_if(vars, [](const Var& var) { return !is_floating(var.dtype()); });
  return vars;
}

bool all_finite(const Tensor& tensor) {
  const Tensor wide = tensor.to(DType::f64);
  return std::ranges::all_of(wide.view<double>(), [](double value) { return std::isfinite(value); });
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
    flat = copied(flat, target, [&](const Node& node, const Vars& inputs) {
      return is_scan(node.op) ? node.op->lower(inputs).value() : target.add(node.op, inputs);
    });
  }
  return flat;
}

Subject widened(const Subject& subject, std::vector<std::string>* narrow_nodes) {
  if (has_scan(subject)) return widened(unrolled(subject), narrow_nodes);
  const Graph& source = subject.graph();
  const Graph target = empty_like(source);
  return copied(subject, target, [&](const Node& node, const Vars& inputs) -> Vars {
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
  });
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
  return copied(subject, target, [&](const Node& node, const Vars& inputs) {
    return is_held(node) ? Vars{target.constant(*next++)} : target.add(node.op, inputs);
  });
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

std::vector<std::vector<double>> rounding_noise(const Subject& wide, Precision precision, int runs,
                                                const Device& device) {
  // The noise of f64 is too fine to imitate in f64, so it is scaled down from a coarser one.
  const int bits = std::min(1 - std::ilogb(precision.error), 40);
  const Graph target = empty_like(wide.graph());
  const Var scale = target.input("scale", {}, DType::f64);
  const auto rounded = [&](const Var& var, bool keeps_whole) {
    return var.dtype() == DType::f64 ? apply(Round{bits, precision.least, keeps_whole}, var, scale) : var;
  };
  std::vector<bool> varies(wide.graph().value_count());
  for (const Subject::Source& source : wide.sources) varies[source.var.id()] = true;
  Subject noisy = copied(wide, target, [&](const Node& node, Vars inputs) {
    const bool truncates = wide.graph().type(node.first_output).dtype == DType::i64;
    for (std::size_t i = 0; i < inputs.size(); ++i) {
      inputs[i] = rounded(inputs[i], truncates || !varies[node.inputs[i]]);
      if (varies[node.inputs[i]]) std::fill_n(varies.begin() + node.first_output, node.output_count, true);
    }
    return target.add(node.op, inputs);
  });
  for (Var& output : noisy.outputs) output = rounded(output, false);

  const std::vector<Tensor> exact = evaluate_all(wide.outputs, wide.feed(), plain_options(device));
  Program program = compile(noisy.outputs, plain_options(device));
  for (const auto& [input, value] : noisy.feed()) program.set(input, value);
  std::vector<std::vector<double>> noise(exact.size());
  for (int run = 0; run < runs; ++run) {
    program.set(scale, full({}, std::exp2(-Stream(0).uniform(run)), DType::f64));
    program.fprop();
    for (std::size_t k = 0; k < exact.size(); ++k) {
      const View<const double> moved = program.borrow<double>(noisy.outputs[k]);
      const View<const double> still = exact[k].view<double>();
      noise[k].resize(moved.size(), precision.least);
      for (std::size_t i = 0; i < moved.size(); ++i) {
        const double change = std::abs(moved[i] - still[i]) * std::ldexp(precision.error, bits - 1);
        noise[k][i] = std::fmax(noise[k][i], std::isnan(change) ? std::abs(still[i]) * precision.error : change);
      }
    }
  }
  return noise;
}

}  // namespace cotan::detail
