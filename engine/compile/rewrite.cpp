#include <cotan/engine/compile/layout.hpp>
#include <cotan/engine/counter.hpp>
#include <cotan/engine/detail/primitives.hpp>
#include <cotan/engine/detail/transform.hpp>
#include <cotan/engine/rewrite.hpp>
#include <cstring>

namespace cotan {
namespace {

/// Finds an earlier node with an equal op and the same inputs. It is a cache and not a set: a slot holds the last few
/// nodes that fell into it, so a lookup takes constant time even among many unequal ops on the same inputs.
class Merger {
 public:
  explicit Merger(Id nodes) : slots_(std::min(nodes, 1 << 16) + 1) {}

  Vars add(const Graph& graph, const OpPtr& op, const Vars& inputs) {
    const std::uint64_t key = hash(op, inputs);
    const auto own_tag = static_cast<std::uint32_t>(key >> 32);
    auto& slot = slots_[key % slots_.size()];
    for (const auto [id, tag] : slot) {
      if (id < 0 || tag != own_tag) continue;
      const Node& node = graph.node(id);
      if (std::ranges::equal(node.inputs, inputs, {}, {}, &Var::id) && op->equals(*node.op))
        return graph.outputs_of(node);
    }
    std::shift_right(slot.begin(), slot.end(), 1);
    slot[0] = {graph.node_count(), own_tag};
    return graph.add(op, inputs);
  }

 private:
  static std::uint64_t hash(const OpPtr& op, const Vars& inputs) {
    const Op& held = *op;
    Stream stream = Stream(0).fork(std::hash<std::string_view>()(typeid(held).name()));
    for (const Var& input : inputs) stream = stream.fork(input.id());
    std::uint64_t first_bytes = 0;
    if (const auto* constant = op_cast<detail::Constant>(op); constant != nullptr && constant->value.size() > 0) {
      std::memcpy(&first_bytes, constant->value.data(), size_of(constant->value.dtype()));
    }
    return stream.bits(first_bytes);
  }

  struct Entry {
    Id node = -1;
    std::uint32_t tag = 0;  // more bits of the hash, which spare most visits to the node
  };

  std::vector<std::array<Entry, 4>> slots_;
};

/// One copy of the graph. What a rule or a lowering builds is looked at in the next pass.
class Pass {
 public:
  Pass(const Vars& roots, const RewriteOptions& options, const Device& device)
      : roots_(roots),
        options_(options),
        device_(device),
        source_(roots[0].graph()),
        target_(source_.phase(), source_.options()),
        source_uses_(source_.value_count()),
        rules_(options.rules),
        merge_(enabled("merge")),
        merger_(source_.node_count()) {
    offer(detail::choose_layout);
    for (const Var& root : roots) ++source_uses_[root.id()];
    detail::for_each_live(roots, [&](const Node& node) {
      for (const Id input : node.inputs) ++source_uses_[input];
      for (const Rewrite& rule : node.op->rewrites()) offer(rule);
    });
  }

  Vars run() {
    return detail::transform(roots_, target_, [&](const Node& node, const Vars& inputs) {
      Vars outputs = emit(node, inputs);
      uses_.resize(target_.value_count());
      for (Id i = 0; i < node.output_count; ++i) uses_[outputs[i].id()] += source_uses_[node.first_output + i];
      return outputs;
    });
  }

  /// The name of the last rule that changed something, or null.
  const char* last_change() const { return last_change_; }

 private:
  bool enabled(const char* name) const { return options_.built_in && std::ranges::count(options_.skip, name) == 0; }

  void offer(const Rewrite& rule) {
    if (std::ranges::count(rules_, rule.replace, &Rewrite::replace) == 0 && enabled(rule.name)) rules_.push_back(rule);
  }

  Vars emit(const Node& node, const Vars& inputs) {
    const Types outputs = source_.output_types(node);
    for (const Rewrite& rule : rules_) {
      const std::optional<Vars> replacement = rule.replace({node.op, inputs, outputs, used_once_, device_});
      if (replacement) return checked(*replacement, node, rule.name);
    }
    const Types types = types_of(inputs);
    if (node.op->has_kernel(types, device_))
      return merge_ ? merger_.add(target_, node.op, inputs) : target_.add(node.op, inputs);
    Types widened = types;
    for (Type& type : widened) type.dtype = compute_dtype(type.dtype);
    // On a GPU a lowering comes first where widening does not help, since its parts may read halves themselves.
    if (widened != types && (!device_.cuda || node.op->has_kernel(widened, device_))) {
      const Vars wide = target_.add(node.op, detail::cast_each(inputs, compute_dtype));
      return checked(detail::cast_each(wide, outputs), node, "widen");
    }
    if (const std::optional<Vars> lowered = node.op->lower(inputs)) return checked(*lowered, node, "lower");
    fail(source_.describe(node),
         device_.cuda ? ": has no CUDA kernel for these inputs" : ": has no kernel for these dtypes");
  }

  Vars checked(const Vars& replacement, const Node& node, const char* rule) {
    if (types_of(replacement) != source_.output_types(node)) {
      fail(source_.describe(node), ": '", rule, "' gave ", types_of(replacement), ", not ", source_.output_types(node));
    }
    for (const Var& var : replacement) require(var.graph() == target_, "'", rule, "' gave a Var of another graph");
    last_change_ = rule;
    return replacement;
  }

  const Vars& roots_;
  const RewriteOptions& options_;
  const Device& device_;
  Graph source_;
  Graph target_;
  std::vector<Id> source_uses_;
  std::vector<Id> uses_;  // 0 for a value inside a replacement, whose uses the next pass will count
  std::function<bool(const Var&)> used_once_ = [this](const Var& var) {
    return var.id() < std::ssize(uses_) && uses_[var.id()] == 1;
  };
  std::vector<Rewrite> rules_;
  bool merge_;
  Merger merger_;
  const char* last_change_ = nullptr;
};

}  // namespace

const Rewrite lower_everything{"lower everything", [](const Match& match) { return match.op->lower(match.inputs); }};

Vars rewrite(const Operands& roots, const RewriteOptions& options, const Device& device) {
  constexpr int most_passes = 100;
  Vars current = roots;
  for (int passes = 1;; ++passes) {
    Pass pass(current, options, device);
    Vars next = pass.run();
    if (pass.last_change() == nullptr) return next;
    require(passes < most_passes, "rewriting does not end: '", pass.last_change(), "' still applies after ", passes,
            " passes");
    current = std::move(next);
  }
}

}  // namespace cotan
