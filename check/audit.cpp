#include <cotan/check/audit.hpp>
#include <cotan/engine/detail/primitives.hpp>
#include <cotan/engine/detail/shapes.hpp>
#include <cotan/engine/detail/transform.hpp>
#include <cotan/run/machine.hpp>
#include <cotan/run/targets.hpp>
#include <cstring>
#include <deque>

namespace cotan::detail_ {
namespace {

constexpr std::byte zero{0};
constexpr std::byte marker{0x41};  // repeated, it is a finite number in every float format

constexpr Index guard_bytes = 4096;

/// A buffer on a machine, between guard bytes. All of it holds `fill`, but for the elements of an input.
class Guarded {
 public:
  Guarded(Machine& machine, Index bytes, Index guard, std::byte fill, const Tensor* input)
      : machine_(machine),
        guard_(guard),
        before_(bytes + 2 * guard, fill),
        memory_(machine.allocate(std::ssize(before_) + 1)) {
    if (input != nullptr) std::copy_n(input->data(), bytes, before_.begin() + guard);
    machine.write(memory_.get(), before_.data(), std::ssize(before_));
  }

  std::byte* address() const { return memory_.get() + guard_; }
  /// What it holds by now, where the host can see it.
  const std::byte* contents() const { return machine_.read(memory_.get(), std::ssize(before_)) + guard_; }

  bool changed() const { return differs(0, std::ssize(before_)); }
  bool guards_changed() const { return differs(0, guard_) || differs(std::ssize(before_) - guard_, guard_); }

 private:
  bool differs(Index start, Index bytes) const {
    return bytes > 0 && std::memcmp(&before_[start], contents() - guard_ + start, bytes) != 0;
  }

  Machine& machine_;
  Index guard_;
  std::vector<std::byte> before_;
  std::shared_ptr<std::byte> memory_;
};

struct Trial {
  std::vector<Tensor> outputs;
  std::string fault;
};

/// The first output takes the buffer of the input `overwritten`, if that is given.
Trial run_guarded(const Kernel& kernel, const Preparation& node, const std::vector<const Tensor*>& inputs,
                  std::byte fill, std::optional<int> overwritten = {}, Index guard = guard_bytes) {
  const std::unique_ptr<Machine> machine = make_machine(node.device);
  std::vector<Guarded> buffers;
  std::vector<void*> addresses;
  const auto add = [&](Index bytes, const Tensor* input) {
    addresses.push_back(buffers.emplace_back(*machine, bytes, guard, fill, input).address());
  };
  for (const Tensor* input : inputs) add(input->type().bytes(), input);
  for (const Type& output : node.outputs) add(output.bytes(), nullptr);
  add(node.scratch_bytes, nullptr);
  if (overwritten) addresses[inputs.size()] = addresses[*overwritten];
  const auto launch = [&](cuda::Queue queue) {
    queue.reporter = 1;
    kernel({addresses.data(), &addresses[inputs.size()], static_cast<std::byte*>(addresses.back()), &queue});
  };
  machine->run(launch, std::nullopt);
  machine->wait();
  if (const std::optional<cuda::Fault> fault = machine->take_fault()) fail(node.explain(fault->first, fault->second));

  Trial run;
  if (buffers.back().guards_changed()) run.fault = "writes outside its scratch memory";
  for (std::size_t i = 0; i < inputs.size(); ++i) {
    if (buffers[i].changed()) run.fault = message("changes its input ", i);
  }
  for (std::size_t i = 0; i < node.outputs.size(); ++i) {
    const Guarded& buffer = buffers[overwritten && i == 0 ? *overwritten : inputs.size() + i];
    std::copy_n(buffer.contents(), node.outputs[i].bytes(), run.outputs.emplace_back(node.outputs[i]).data());
    if (buffer.guards_changed()) run.fault = message("writes outside its output ", i);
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

/// The kernels that have been prepared for cotan's own ops, of which a loop has the same few at each step.
class OwnKernels {
 public:
  struct Entry {
    OpPtr op;
    StepPreparation node;
    Kernel kernel{};
  };

  const Entry* find(const OpPtr& op, const Types& inputs) const {
    const auto found = std::ranges::find_if(recent_, [&](const Entry& entry) {
      return entry.op->type_hash == op->type_hash && entry.node.inputs == inputs && op->equals(*entry.op);
    });
    return found != recent_.end() ? &*found : nullptr;
  }

  void add(const Entry& entry) {
    constexpr std::size_t most = 256;  // which bounds a search
    if (recent_.size() == most) recent_.pop_back();
    recent_.push_front(entry);
  }

 private:
  std::deque<Entry> recent_;
};

/// A user's kernel is tried on the data of each of its nodes, and one of cotan's own at the first of equal nodes.
Trial audit_node(const OpPtr& op, StepPreparation node, const std::vector<const Tensor*>& inputs, OwnKernels& tried) {
  if (const OwnKernels::Entry* same = tried.find(op, node.inputs))
    return run_guarded(same->kernel, same->node, inputs, zero, {}, /*guard=*/0);
  const Compilation how = compilation_for({.device = node.device});
  const Kernel kernel = how.prepare(op, node);
  if (!kernel) {
    Tensor view(node.outputs[0]);
    std::copy_n(inputs[0]->data(), view.type().bytes(), view.data());
    return {{view}, {}};
  }
  if (const Op& own = *op; how.target.kernels->contains(typeid(own))) tried.add({op, node, kernel});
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
  const Subject rewritten = subject.with_roots(rewrite(subject.roots(), options.rewrites, options.device));
  const Graph& graph = rewritten.graph();
  std::vector<std::optional<Tensor>> values(graph.value_count());
  for (const Subject::Source& source : rewritten.sources) values[source.var.id()] = source.value;
  OwnKernels tried;
  std::optional<std::string> fault;
  for_each_live(rewritten.outputs, [&](const Node& node) {
    if (const auto* constant = op_cast<Constant>(node.op)) values[node.first_output] = constant->value;
    if (fault || values[node.first_output]) return;
    std::vector<const Tensor*> inputs;
    for (const Id input : node.inputs) inputs.push_back(&values[input].value());
    Trial run;
    try {
      run = audit_node(node.op, {{graph.input_types(node), graph.output_types(node), options.device}}, inputs, tried);
    } catch (const std::exception& error) {
      fail(graph.describe(node), ": ", error.what());
    }
    if (!run.fault.empty()) fault = message(graph.describe(node), ": ", run.fault);
    std::ranges::move(run.outputs, values.begin() + node.first_output);
  });
  return fault;
}

}  // namespace cotan::detail_
