#include <cotan/compiler/fusion/groups.hpp>
#include <cotan/ops/nodes/elementwise.hpp>
#include <cotan/ops/nodes/indexing.hpp>
#include <cotan/ops/nodes/reduce.hpp>
#include <list>
#include <map>

namespace cotan::detail_ {
namespace {

/// What a loop does for one node, or for one piece of an insertion.
struct Member {
  Index order;
  const Node* node;
  NodeKind kind;
  std::vector<Views::Source> operands;
  Access result;
};

struct Group {
  Stage stage;
  Index size;
  Shape axes;
  std::size_t loads = 0;
  std::list<Member> members{};
};

/// Turns a group into a step.
class LoopBuilder {
 public:
  /// `started` tells the insertions of which some step has written a part.
  LoopBuilder(const Graph& graph, const Views& views, Group& group, std::vector<bool>& started)
      : step{nullptr, Fused{.invariant = group.stage == Stage::prologue}, {}, {}, group.stage}, graph_(graph) {
    group.members.sort([](const Member& a, const Member& b) { return a.order < b.order; });
    std::vector<std::array<Loop::Value, 3>> operands;  // an instruction's is negative until the loads are counted
    for (const Member& member : group.members) {
      operands.emplace_back();
      std::ranges::transform(member.operands, operands.back().begin(),
                             [&](const auto& source) { return read(source); });
      if (member.kind == NodeKind::map) computed_.push_back({member.node->first_output});
    }

    auto own = operands.begin();
    for (const Member& member : group.members) {
      for (Loop::Value& value : *own) value = value < 0 ? static_cast<int>(loop_.loads.size()) - 1 - value : value;
      add(member, *own++, views, started);
      step.fused->parts.push_back({member.node->op, member.node->origin});
    }
    for (const Id output : step.outputs) started[output] = true;
  }

  FusedStep step;

 private:
  struct Computed {
    Id tensor;
    Id reads = 0;
  };

  static int place_in(std::vector<Id>& list, Id value) {
    const auto place = static_cast<int>(std::ranges::find(list, value) - list.begin());
    if (place == std::ssize(list)) list.push_back(value);
    return place;
  }

  Loop::Value read(const Views::Source& source) {
    if (const auto found = std::ranges::find(computed_, source.tensor, &Computed::tensor); found != computed_.end()) {
      ++found->reads;
      return static_cast<Loop::Value>(computed_.begin() - found) - 1;
    }
    const int input = place_in(step.inputs, source.tensor);
    const auto same = [&](const Loop::Load& load) { return load.buffer == input && load.access == source.access; };
    const auto place = static_cast<Loop::Value>(std::ranges::find_if(loop_.loads, same) - loop_.loads.begin());
    if (place == std::ssize(loop_.loads))
      loop_.loads.push_back({input, graph_.type(source.tensor).dtype, source.access});
    return place;
  }

  void add(const Member& member, const std::array<Loop::Value, 3>& operands, const Views& views,
           const std::vector<bool>& started) {
    const Node& node = *member.node;
    Loop::Value value = operands[0];
    if (member.kind == NodeKind::map) {
      const Id inner_reads = computed_[loop_.instructions.size()].reads;
      value = static_cast<Loop::Value>(loop_.loads.size() + loop_.instructions.size());
      loop_.instructions.push_back({op_cast<Map>(node.op)->functor, graph_.type(node.inputs.back()).dtype,
                                    graph_.type(node.first_output).dtype, operands,
                                    static_cast<int>(node.inputs.size())});
      if (inner_reads == views.reads(node.first_output)) return;
    }
    const int output = place_in(step.outputs, node.first_output);
    Fused& fused = *step.fused;
    if (output == std::ssize(fused.outputs)) {
      fused.outputs.push_back(graph_.type(node.first_output));
      if (started[node.first_output])
        fused.continued.push_back({output, place_in(step.inputs, node.first_output), true});
    }
    const Loop::Combine reduction = op_cast<Sum>(node.op) != nullptr ? Loop::Combine::sum : Loop::Combine::max;
    loop_.stores.push_back(
        {output, value, member.result, member.kind == NodeKind::reduction ? reduction : Loop::Combine::assign});
  }

  const Graph& graph_;
  Loop& loop_ = step.fused->loop;
  std::vector<Computed> computed_;  // by each instruction
};

class Grouper {
 public:
  Grouper(const Graph& graph, const std::vector<std::optional<Stage>>& stages, const Views& views)
      : graph_(graph), stages_(stages), views_(views), group_of_(graph.value_count()), started_(graph.value_count()) {
    for (Id id = 0; id < std::ssize(stages); ++id) {
      others_before_.push_back(others_before_.back() + (views.kind(id) == NodeKind::other ? 1 : 0));
      if (views.kind(id) == NodeKind::insertion) find_early_pieces(id);
    }
    for (Id id = 0; id < std::ssize(stages); ++id) add_node(id, graph.node(id));
    close_all();
  }

  std::vector<FusedStep> steps;

 private:
  /// A piece that a loop computes is written to its place by that loop, and not when the user asked for the whole. But
  /// one that is needed on its own too is not held twice for long.
  bool is_early(Id insertion, std::size_t piece) const {
    const Id tensor = views_.tensor(graph_.node(insertion).inputs[piece]);
    const Id producer = graph_.producer(tensor);
    const bool is_soon = others_before_[insertion] - others_before_[producer] <= 2;
    return views_.kind(producer) == NodeKind::map && stages_[producer] == stages_[insertion] &&
           (is_soon || views_.reads(tensor) == 1);
  }

  void find_early_pieces(Id insertion) {
    const std::span<const Id> pieces = graph_.node(insertion).inputs;
    for (std::size_t piece = 0; piece < pieces.size(); ++piece) {
      if (is_early(insertion, piece)) early_pieces_.emplace(views_.tensor(pieces[piece]), std::pair(insertion, piece));
    }
  }

  void add_node(Id id, const Node& node) {
    const NodeKind kind = views_.kind(id);
    const Type& type = graph_.type(node.first_output);
    if (kind == NodeKind::map) {
      std::vector<Views::Source> operands;
      for (const Id input : node.inputs) operands.push_back(views_.source(input, type.shape));
      add_member(id, std::move(operands), Access::dense(type.size()));
      for (auto [next, end] = early_pieces_.equal_range(node.first_output); next != end; ++next)
        add_piece(next->second.first, next->second.second);
    } else if (kind == NodeKind::copy) {
      add_member(id, {views_.source_of_copy(node)}, Access::dense(type.size()));
    } else if (kind == NodeKind::reduction) {
      const Shape& whole = graph_.type(node.inputs[0]).shape;
      add_member(id, {views_.source(node.inputs[0], whole)}, Access::broadcast(type.shape, whole));
    } else if (kind == NodeKind::insertion) {
      for (std::size_t piece = 0; piece < node.inputs.size(); ++piece) {
        if (!is_early(id, piece)) add_piece(id, piece);
      }
    } else if (kind == NodeKind::other) {
      close_all();
      FusedStep& step = steps.emplace_back(FusedStep{&node, {}, {}, {}, *stages_[id]});
      for (const Id input : node.inputs) step.inputs.push_back(views_.tensor(input));
      for (Id i = 0; i < node.output_count; ++i) step.outputs.push_back(node.first_output + i);
    }
  }

  void add_piece(Id insertion, std::size_t piece) {
    const Node& node = graph_.node(insertion);
    const InsertSlices& op = *op_cast<InsertSlices>(node.op);
    if (!started_[node.first_output] && group_of_[node.first_output] == nullptr) fill_gaps(insertion, op);
    const Shape& shape = graph_.type(node.inputs[piece]).shape;
    const auto [first, strides] = op.regions[piece].locate(op.shape);
    add_member(insertion, {views_.source(node.inputs[piece], shape)}, {shape, strides, first});
  }

  void fill_gaps(Id insertion, const InsertSlices& op) {
    const Node& node = graph_.node(insertion);
    const Type& type = graph_.type(node.first_output);
    Index covered = 0;
    for (const Id piece : node.inputs) covered += graph_.type(piece).size();
    if (covered == type.size()) return;
    const Stage stage = *stages_[insertion];
    Fused fill{Loop::copy(type.dtype, Access::broadcast({}, type.shape), Access::dense(type.size())),
               {type},
               {{node.op, node.origin}},
               stage == Stage::prologue};
    steps.push_back(
        {nullptr, std::move(fill), {graph_.constant(full({}, op.fill, type.dtype)).id()}, {node.first_output}, stage});
    started_[node.first_output] = true;
  }

  void add_member(Id id, std::vector<Views::Source> operands, const Access& result) {
    const Node& node = graph_.node(id);
    Group& own = open_.emplace_back(Group{*stages_[id], element_count(result.shape), result.shape});
    const auto is_at_hand = [&](const Views::Source& source) {
      return views_.kind(graph_.producer(source.tensor)) == NodeKind::map && source.access.is_all_of(own.size) &&
             graph_.type(source.tensor).size() == own.size;
    };
    for (const Views::Source& source : operands) {
      own.axes = common_axes(own.axes, source.access.shape).value();
      if (!is_at_hand(source)) close(group_of_[source.tensor]);
    }
    own.loads = operands.size();
    for (const Views::Source& source : operands) {
      if (join(own, group_of_[source.tensor])) --own.loads;
    }
    join(own, group_of_[node.first_output]);  // the piece before this one
    own.members.push_back({members_++, &node, views_.kind(id), std::move(operands), result});
    group_of_[node.first_output] = &own;

    constexpr std::size_t most_open = 32;  // which bounds the searches in the list
    if (open_.size() > most_open) close(&open_.front());
  }

  /// Moves the members of `other` into `own`, or else closes it. Returns whether they are in `own` now.
  bool join(Group& own, Group* other) {
    if (other == nullptr || other == &own) return other != nullptr;
    const bool fits = other->stage == own.stage && other->size == own.size &&
                      own.loads + other->loads <= Loop::most_loads &&
                      own.members.size() + other->members.size() < Loop::most_instructions;
    const std::optional<Shape> axes = fits ? common_axes(own.axes, other->axes) : std::nullopt;
    if (!axes) {
      close(other);
      return false;
    }
    own.axes = *axes;
    own.loads += other->loads;
    for (const Member& member : other->members) group_of_[member.node->first_output] = &own;
    own.members.splice(own.members.end(), other->members);
    remove(other);
    return true;
  }

  void close(Group* group) {
    if (group == nullptr) return;
    steps.push_back(std::move(LoopBuilder(graph_, views_, *group, started_).step));
    for (const Member& member : group->members) group_of_[member.node->first_output] = nullptr;
    remove(group);
  }

  void remove(const Group* group) {
    open_.remove_if([&](const Group& one) { return &one == group; });
  }

  void close_all() {
    while (!open_.empty()) close(&open_.front());
  }

  const Graph& graph_;
  const std::vector<std::optional<Stage>>& stages_;
  const Views& views_;
  std::multimap<Id, std::pair<Id, std::size_t>> early_pieces_;  // from a value to an insertion and a piece of it
  std::vector<Id> others_before_{0};                            // how many nodes of that kind precede each
  std::list<Group> open_;
  std::vector<Group*> group_of_;  // each value, while its group is open
  std::vector<bool> started_;
  Index members_ = 0;
};

}  // namespace

std::vector<FusedStep> find_groups(const Graph& graph, const std::vector<std::optional<Stage>>& stages,
                                   const Views& views) {
  return std::move(Grouper(graph, stages, views).steps);
}

}  // namespace cotan::detail_
