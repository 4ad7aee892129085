#include <cotan/check/audit.hpp>
#include <cotan/engine/detail/primitives.hpp>
#include <cotan/engine/detail/shapes.hpp>
#include <cotan/engine/detail/transform.hpp>
#include <cotan/run/machine.hpp>
#include <cotan/run/targets.hpp>

namespace cotan::detail {
namespace {

constexpr std::byte zero{0};
constexpr std::byte marker{0x41};  // repeated, it is a finite number in every float format

/// A buffer and the guard bytes round it, all filled with one byte.
class Guarded {
 public:
  Guarded(Index bytes, std::byte fill) : bytes_(bytes), fill_(fill), memory_(bytes + 2 * guard) {
    std::fill_n(memory_.data(), bytes + 2 * guard, fill);
  }

  std::byte* data() const { return memory_.data() + guard; }

  /// Where a kernel on that machine finds it, and fetching it back from there.
  std::byte* send(Machine& machine) {
    sent_ = machine.allocate(bytes_ + 2 * guard);
    std::byte* copy = sent_.get();
    machine.write(copy, memory_.data(), bytes_ + 2 * guard);
    return copy + guard;
  }
  void fetch(Machine& machine, const void* sent) const {
    const Index size = bytes_ + 2 * guard;
    std::copy_n(machine.read(static_cast<const std::byte*>(sent) - guard, size), size, memory_.data());
  }

  bool intact() const {
    return std::count(memory_.data(), data(), fill_) + std::count(data() + bytes_, data() + bytes_ + guard, fill_) ==
           2 * guard;
  }

 private:
  static constexpr Index guard = 4096;

  Index bytes_;
  std::byte fill_;
  Memory memory_;
  std::shared_ptr<std::byte> sent_;
};

struct Trial {
  std::vector<Tensor> outputs;
  std::string fault;
};

/// The first output takes the buffer of the input `overwritten`, if that is given.
Trial run_guarded(const Kernel& kernel, const Preparation& node, const std::vector<const Tensor*>& inputs,
                  std::byte fill, std::optional<int> overwritten = {}) {
  std::vector<Guarded> buffers;
  for (const Tensor* input : inputs) {
    std::copy_n(input->data(), input->type().bytes(), buffers.emplace_back(input->type().bytes(), fill).data());
  }
  for (const Type& output : node.outputs) buffers.emplace_back(output.bytes(), fill);
  const Guarded& scratch = buffers.emplace_back(node.scratch_bytes, fill);

  const std::unique_ptr<Machine> machine = make_machine(node.device);
  std::vector<void*> addresses(buffers.size());
  std::ranges::transform(buffers, addresses.begin(), [&](Guarded& buffer) { return buffer.send(*machine); });
  if (overwritten) addresses[inputs.size()] = addresses[*overwritten];
  const auto launch = [&](cuda::Queue queue) {
    queue.reporter = 1;
    kernel({addresses.data(), &addresses[inputs.size()], static_cast<std::byte*>(addresses.back()), &queue});
  };
  machine->run(launch, std::nullopt);
  for (std::size_t i = 0; i < buffers.size(); ++i) buffers[i].fetch(*machine, addresses[i]);
  if (const std::optional<cuda::Fault> fault = machine->take_fault()) fail(node.explain(fault->first, fault->second));

  Trial run;
  if (!scratch.intact()) run.fault = "writes outside its scratch memory";
  for (std::size_t i = 0; i < inputs.size(); ++i) {
    const bool same = std::equal(inputs[i]->data(), inputs[i]->data() + inputs[i]->type().bytes(), buffers[i].data());
    if (!same || !buffers[i].intact()) run.fault = message("changes its input ", i);
  }
  for (std::size_t i = 0; i < node.outputs.size(); ++i) {
    const Guarded& buffer = buffers[inputs.size() + i];
    std::copy_n(buffer.data(), node.outputs[i].bytes(), run.outputs.emplace_back(node.outputs[i]).data());
    if (!buffer.intact()) run.fault = message("writes outside its output ", i);
  }
  return run;
}

/// Says why an output came out differently when its memory held the marker rather than zeros.
std::string leftover_fault(const Tensor& on_zeros, const Tensor& on_marker, std::size_t output) {
  const Index width = size_of(on_zeros.dtype());
  for (Index i = 0; i < on_zeros.size(); ++i) {
    const auto still_holds = [&](const Tensor& tensor, std::byte fill) {
      return std::count(tensor.data() + i * width, tensor.data() + (i + 1) * width, fill) == width;
    };
    if (still_holds(on_zeros, zero) && still_holds(on_marker, marker) && on_zeros != on_marker) {
      return message("never writes element ", unravel(i, on_zeros.shape()), " of its output ", output);
    }
  }
  return message("adds into its output ", output, " instead of overwriting it, or reads memory that holds no input");
}

Trial audit_node(const OpPtr& op, Preparation node, const std::vector<const Tensor*>& inputs) {
  const Kernel kernel = compilation_for({.device = node.device}).prepare(op, node);
  if (!kernel) {
    Tensor view(node.outputs[0]);
    std::copy_n(inputs[0]->data(), view.type().bytes(), view.data());
    return {{view}, {}};
  }
  Trial first = run_guarded(kernel, node, inputs, zero);
  Trial marked = run_guarded(kernel, node, inputs, marker);
  if (first.fault.empty()) first.fault = marked.fault;
  if (!first.fault.empty()) return first;
  if (run_guarded(kernel, node, inputs, zero).outputs != first.outputs)
    return {{}, "gives another result each time it runs"};
  for (std::size_t i = 0; i < first.outputs.size(); ++i) {
    if (first.outputs[i] != marked.outputs[i]) return {{}, leftover_fault(first.outputs[i], marked.outputs[i], i)};
  }
  for (int i = 0; i < node.in_place; ++i) {
    if (node.inputs[i] == node.outputs[0] && run_guarded(kernel, node, inputs, zero, i).outputs != first.outputs)
      return {{}, message("gives another result when it overwrites its input ", i, ", which its in_place allows")};
  }
  return first;
}

}  // namespace

std::optional<std::string> audit_kernels(const Subject& subject, const CompileOptions& options) {
  Vars roots = subject.outputs;
  for (const Subject::Source& source : subject.sources) roots.push_back(source.var);
  roots = rewrite(roots, options.rewrites, options.device);
  const Graph& graph = roots[0].graph();

  std::vector<std::optional<Tensor>> values(graph.value_count());
  for (std::size_t i = 0; i < subject.sources.size(); ++i)
    values[roots[subject.outputs.size() + i].id()] = subject.sources[i].value;
  std::optional<std::string> fault;
  for_each_live(roots, [&](const Node& node) {
    if (const auto* constant = op_cast<Constant>(node.op)) values[node.first_output] = constant->value;
    if (fault || values[node.first_output]) return;
    std::vector<const Tensor*> inputs;
    for (const Id input : node.inputs) inputs.push_back(&values[input].value());
    Trial run;
    try {
      run = audit_node(node.op, {graph.input_types(node), graph.output_types(node), options.device}, inputs);
    } catch (const std::exception& error) {
      fail(graph.describe(node), ": ", error.what());
    }
    if (!run.fault.empty()) fault = message(graph.describe(node), ": ", run.fault);
    std::ranges::move(run.outputs, values.begin() + node.first_output);
  });
  return fault;
}

}  // namespace cotan::detail
