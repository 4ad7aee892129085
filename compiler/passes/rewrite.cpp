// Applies rules: a walk copies the graph, and offers each node on the way to them. The nodes of a replacement are
// offered at once, so a rule crosses a chain of any length in that one walk.
#include <bit>
#include <cotan/compiler/passes.hpp>
#include <cotan/compiler/rules/rules.hpp>
#include <cotan/engine/counter.hpp>
#include <cotan/engine/detail/primitives.hpp>
#include <cotan/engine/detail/scope.hpp>
#include <cotan/engine/detail/transform.hpp>
#include <cotan/ops/nodes/movement.hpp>
#include <cotan/ops/scan/node.hpp>
#include <cstring>

namespace cotan::detail_ {
namespace {

/// Finds an earlier node with an equal op and the same inputs, in a hash table with linear probing. Of the nodes with
/// one hash it keeps the last few, so a lookup takes constant time even among many unequal ops on the same inputs.
class Merger {
 public:
  explicit Merger(Id nodes) : slots_(std::bit_ceil(2 * static_cast<std::size_t>(nodes) + 2)) {}

  /// The number of such a node, or else `own`, which is remembered.
  Id find(const Graph& graph, const Match& match, Id own) {
    if (2 * ++lookups_ > slots_.size()) grow();
    Entry moving{own, hash(match)};
    std::size_t alike = 0;
    for (std::size_t i = moving.hash; alike < most_alike; ++i) {
      Entry& entry = slot(i);
      if (entry.node >= 0 && entry.hash != moving.hash) continue;
      std::swap(entry, moving);  // the newest come first, and the oldest drops out
      if (moving.node < 0) break;
      const Node& node = graph.node(moving.node);
      if (std::ranges::equal(node.inputs, match.inputs, {}, {}, &Var::id) && match.op->equals(*node.op))
        return first_of(moving.hash).node = moving.node;
      ++alike;
    }
    return own;
  }

 private:
  static constexpr std::size_t most_alike = 4;

  struct Entry {
    Id node = -1;
    std::uint32_t hash = 0;
  };

  static std::uint32_t hash(const Match& match) {
    Stream stream = Stream(0).fork(match.op->type_hash + match.outputs[0].size());
    for (const Var& input : match.inputs) stream = stream.fork(input.id());
    std::uint64_t first_bytes = 0;
    if (const auto* constant = op_cast<Constant>(match.op); constant != nullptr && constant->value.size() > 0) {
      std::memcpy(&first_bytes, constant->value.data(), size_of(constant->value.dtype()));
    }
    return static_cast<std::uint32_t>(stream.bits(first_bytes));
  }

  Entry& slot(std::size_t i) { return slots_[i & (slots_.size() - 1)]; }

  Entry& first_of(std::uint32_t hash) {
    std::size_t i = hash;
    while (slot(i).hash != hash) ++i;
    return slot(i);
  }

  /// Lowerings add nodes.
  void grow() {
    for (const Entry& entry : std::exchange(slots_, std::vector<Entry>(2 * slots_.size()))) {
      std::size_t i = entry.hash;
      while (entry.node >= 0 && slot(i).node >= 0) ++i;
      if (entry.node >= 0) slot(i) = entry;
    }
  }

  std::vector<Entry> slots_;
  std::size_t lookups_ = 0;
};

class Rewriter {
 public:
  Rewriter(RulePhase phase, const Vars& roots, const Compilation& how)
      : phase_(phase),
        roots_(roots),
        how_(how),
        source_(roots[0].graph()),
        rebuilt_(empty_like(source_)),
        source_uses_(source_.value_count()),
        rules_(how.rewrites.rules),
        merge_(how.runs("merge")),
        merger_(source_.node_count()) {
    std::erase_if(rules_, [&](const Rewrite& rule) { return std::ranges::count(how.rewrites.skip, rule.name) > 0; });
    for (const auto& [first_phase, rule] : built_in_rules(how.target)) {
      if (first_phase <= phase && how.runs(rule.name)) built_in_.push_back(rule);
    }
    for (const Var& root : roots) ++source_uses_[root.id()];
    for_each_live(roots, [&](const Node& node) {
      for (const Id input : node.inputs) ++source_uses_[input];
    });
  }

  Vars run() {
    if (phase_ != RulePhase::simplify && !changes_anything()) return roots_;
    return transform(roots_, rebuilt_, [&](const Node& node, const Vars& inputs) {
      return emit(source_, node, inputs, std::span(source_uses_).subspan(node.first_output, node.output_count), 0);
    });
  }

 private:
  /// Replacements within replacements. A built-in rule gives up early, so that it does a bounded amount of work for a
  /// node even where it could move an op back through the whole graph.
  static constexpr int deepest_built_in = 12;
  static constexpr int deepest = 100;

  struct Replacement {
    Vars outputs;
    const char* rule;
  };

  /// Asking is cheaper than copying. The source is an earlier pass's copy, so it does no harm if a rule adds to it.
  bool changes_anything() {
    uses_ = source_uses_;
    bool changes = false;
    for_each_live(roots_, [&](const Node& node) {
      if (changes) return;
      const Graph::Scope scope(source_, node.origin);
      changes = replace(source_, node,
                        {node.op, source_.inputs_of(node), source_.output_types(node), used_once_, how_.device}, 0)
                    .has_value();
    });
    uses_.clear();
    return changes;
  }

  /// The outputs of a node of `graph` in the new graph, where it has these inputs and its outputs these counts of uses.
  Vars emit(const Graph& graph, const Node& node, const Vars& inputs, std::span<const Id> uses, int depth) {
    const Id first = rebuilt_.node_count();
    const Types types = graph.output_types(node);
    const Match match{node.op, inputs, types, used_once_, how_.device};
    if (const std::optional<Replacement> found = replace(graph, node, match, depth)) {
      const auto& [outputs, rule] = *found;
      if (types_of(outputs) != types)
        fail(graph.describe(node), ": '", rule, "' gave ", types_of(outputs), ", not ", types);
      for (const Var& var : outputs) require(var.graph() == rebuilt_, "'", rule, "' gave a Var of another graph");
      require(depth < deepest, "rewriting does not end: '", rule, "' still applies after ", depth, " replacements");
      return emit_new_nodes(first, outputs, uses, depth + 1);
    }

    const bool stays = graph == rebuilt_ && std::ranges::equal(node.inputs, inputs, {}, {}, &Var::id);
    Id id = stays ? rebuilt_.producer(node.first_output) : rebuilt_.node_count();
    if (merge_) id = merger_.find(rebuilt_, match, id);
    Vars outputs = id < rebuilt_.node_count() ? rebuilt_.outputs_of(rebuilt_.node(id)) : rebuilt_.add(node.op, inputs);
    uses_.resize(rebuilt_.value_count());
    for (std::size_t i = 0; i < uses.size(); ++i) uses_[outputs[i].id()] += uses[i];
    return outputs;
  }

  std::optional<Replacement> replace(const Graph& graph, const Node& node, const Match& match, int depth) const {
    for (const Rewrite& rule : rules_) {
      if (std::optional<Vars> outputs = rule.replace(match)) return {{std::move(*outputs), rule.name}};
    }
    for (const Rewrite& rule : std::span(built_in_).first(depth < deepest_built_in ? built_in_.size() : 0)) {
      if (std::optional<Vars> outputs = rule.replace(match)) return {{std::move(*outputs), rule.name}};
    }
    if (phase_ == RulePhase::simplify) return std::nullopt;

    const Types types = types_of(match.inputs);
    if (how_.debug.guard_nan && is_scan(node.op))  // which must see the result of each op
      return {{node.op->lower(match.inputs).value(), "lower"}};
    if (how_.has_kernel(node.op, types)) return std::nullopt;
    Types widened = types;
    for (Type& type : widened) type.dtype = compute_dtype(type.dtype);
    if (widened != types && (!how_.target.reads_halves || how_.has_kernel(node.op, widened)))
      return {{cast_each(match.inputs[0].graph().add(node.op, cast_each(match.inputs, compute_dtype)), match.outputs),
               "widen"}};
    if (std::optional<Vars> lowered = node.op->lower(match.inputs)) return {{std::move(*lowered), "lower"}};
    fail(graph.describe(node),
         how_.device.cuda ? ": has no CUDA kernel for these inputs" : ": has no kernel for these dtypes");
  }

  /// Offers the new graph's nodes from number `first`, of which `outputs` are the results.
  Vars emit_new_nodes(Id first, Vars outputs, std::span<const Id> output_uses, int depth) {
    const Id last = rebuilt_.node_count();
    const Id base = first < last ? rebuilt_.node(first).first_output : rebuilt_.value_count();
    std::vector<Id> uses(rebuilt_.value_count() - base);
    const auto uses_of = [&](const Node& node) {
      return std::span(uses).subspan(node.first_output - base, node.output_count);
    };
    const auto is_live = [&](const Node& node) { return std::ranges::max(uses_of(node)) > 0; };
    uses_.resize(rebuilt_.value_count());
    for (std::size_t i = 0; i < outputs.size(); ++i) {
      const Id value = outputs[i].id();
      (value < base ? uses_[value] : uses[value - base]) += output_uses[i];
    }
    for (Id id = last - 1; id >= first; --id) {
      if (!is_live(rebuilt_.node(id))) continue;
      for (const Id input : rebuilt_.node(id).inputs) {
        if (input >= base) ++uses[input - base];
      }
    }

    Vars renamed(uses.size());
    const auto rename = [&](Var& var) {
      var = var.id() < base || !renamed[var.id() - base].has_value() ? var : renamed[var.id() - base];
    };
    for (Id id = first; id < last; ++id) {
      const Node& node = rebuilt_.node(id);
      if (!is_live(node)) continue;
      const Graph::Scope scope(rebuilt_, node.origin);
      Vars inputs = rebuilt_.inputs_of(node);
      std::ranges::for_each(inputs, rename);
      std::ranges::move(emit(rebuilt_, node, inputs, uses_of(node), depth),
                        renamed.begin() + (node.first_output - base));
    }
    std::ranges::for_each(outputs, rename);
    return outputs;
  }

  RulePhase phase_;
  const Vars& roots_;
  const Compilation& how_;
  Graph source_;
  Graph rebuilt_;
  std::vector<Id> source_uses_;
  std::vector<Id> uses_;  // a replacement is taken to read each older value as often as the node that it replaces did
  std::function<bool(const Var&)> used_once_ = [this](const Var& var) {
    return var.id() < std::ssize(uses_) && uses_[var.id()] == 1;
  };
  std::vector<Rewrite> rules_;  // the caller's
  std::vector<Rewrite> built_in_;
  bool merge_;
  Merger merger_;
};

}  // namespace

Vars apply_rules(const Vars& roots, const Compilation& how) {
  auto alone = lock(roots[0].graph());
  Vars current = Rewriter(RulePhase::simplify, roots, how).run();
  alone.unlock();  // the rest works on a copy
  for (const RulePhase phase : {RulePhase::lower, RulePhase::fold}) current = Rewriter(phase, current, how).run();
  return current;
}

}  // namespace cotan::detail_
