#include <cotan/engine/counter.hpp>
#include <cotan/engine/detail/access.hpp>
#include <cotan/engine/detail/primitives.hpp>
#include <cotan/engine/detail/system.hpp>
#include <cotan/run/kept.hpp>
#include <unordered_map>
#include <unordered_set>

namespace cotan::detail_ {

/// A step of a prologue, or a parameter or a constant that one reads.
struct Recipe {
  OpPtr op;
  std::vector<Index> inputs;  // the numbers of the values
  Types types;                // of the inputs, and then of the outputs
  Device device;
  const void* family;
  Index first_output = 0;        // the number of that value, which no other ever has
  std::weak_ptr<Kept> result{};  // if it has one output
};

namespace {

std::uint64_t hash_of(const Recipe& recipe) {
  if (const auto* read = op_cast<Read>(recipe.op)) return std::hash<const void*>()(read->parameter.identity());
  if (const auto* constant = op_cast<Constant>(recipe.op)) return hash_of_bytes(constant->value);
  const Op& op = *recipe.op;
  Stream stream(typeid(op).hash_code());
  for (const Index input : recipe.inputs) stream = stream.fork(input);
  return stream.bits(recipe.types.back().size());
}

bool give_the_same(const Recipe& a, const Recipe& b) {
  if (a.inputs != b.inputs || a.types != b.types || a.device != b.device || a.family != b.family) return false;
  const auto* read = op_cast<Read>(a.op);
  const auto* other = op_cast<Read>(b.op);
  return read != nullptr && other != nullptr ? read->parameter == other->parameter : a.op->equals(*b.op);
}

/// Those of all programs, which own them. Only compiling looks here.
struct Recipes {
  std::shared_ptr<Recipe> find_or_add(Recipe wanted, Id outputs) {
    const std::uint64_t hash = hash_of(wanted);
    int budget =
        64;  // an op has no hash, so this keeps many unequal ones on the same inputs from taking quadratic time
    for (auto next = by_hash.find(hash); next != by_hash.end() && next->first == hash && budget-- > 0; ++next) {
      if (std::shared_ptr<Recipe> known = next->second.lock(); known && give_the_same(*known, wanted)) return known;
    }
    wanted.first_output = std::exchange(values, values + outputs);
    auto added = std::make_shared<Recipe>(std::move(wanted));
    by_hash.emplace(hash, added);
    return added;
  }

  std::mutex mutex;
  std::unordered_multimap<std::uint64_t, std::weak_ptr<Recipe>> by_hash;
  Index values = 0;
};

/// A step that has several outputs may run again for one of them, and so rewrite another that is not stale. And a
/// program reads its results after its run, and the inputs of its commit after it may have let a writer go first.
std::vector<bool> private_buffers(const Plan& plan) {
  std::vector<bool> is_private(plan.buffers.size());
  const auto mark = [&](std::span<const Id> buffers) {
    for (const Id buffer : buffers) is_private[buffer] = true;
  };
  for (const Stage stage : all_stages) {
    for (const Plan::Step& step : plan.steps(stage)) {
      if (!step.is_view && (stage != Stage::prologue || step.outputs > 1)) mark(plan.outputs_of(step));
      if (stage == Stage::commit) mark(plan.inputs_of(step));
    }
  }
  mark(plan.outputs);
  mark(plan.gradients);
  return is_private;
}

/// For each buffer, the recipe of the last step of the prologue that writes it. `recipe_of` takes a node and inputs.
std::vector<Recipe*> last_writers(const Plan& plan, const auto& recipe_of) {
  std::vector<Recipe*> writers(plan.buffers.size());
  std::vector<Index> values(plan.buffers.size(), -1);
  for (const Plan::Step& step : plan.steps(Stage::prologue)) {
    if (step.is_view) continue;
    std::vector<Index> inputs;
    for (const Id input : plan.inputs_of(step)) {
      if (values[input] < 0)
        values[input] = recipe_of(plan.graph.var(plan.buffers[input].value).node(), {})->first_output;
      inputs.push_back(values[input]);
    }
    Recipe* const recipe = recipe_of(*step.node, std::move(inputs));
    for (Index value = recipe->first_output; const Id output : plan.outputs_of(step)) {
      writers[output] = recipe;
      values[output] = value++;
    }
  }
  return writers;
}

}  // namespace

KeptValues::KeptValues(const Plan& plan, Machine& machine, const Device& device, const void* family)
    : of_buffer_(plan.buffers.size()) {
  for (Id buffer = 0; buffer < std::ssize(plan.buffers); ++buffer) {
    if (plan.buffers[buffer].place == Plan::Place::kept) buffers_.push_back(buffer);
  }
  if (buffers_.empty()) return;
  locked_.reserve(buffers_.size());

  static Recipes& all = *new Recipes();  // a program may still compile while it exits
  const std::lock_guard lock(all.mutex);
  std::erase_if(all.by_hash, [](const auto& entry) { return entry.second.expired(); });
  const std::vector<Recipe*> writers = last_writers(plan, [&](const Node& node, std::vector<Index> inputs) {
    Types types = plan.graph.input_types(node);
    std::ranges::copy(plan.graph.output_types(node), std::back_inserter(types));
    return recipes_
        .emplace_back(all.find_or_add({node.op, std::move(inputs), types, device, family}, node.output_count))
        .get();
  });
  const std::vector<bool> is_private = private_buffers(plan);
  std::unordered_set<const Recipe*> taken;  // a program's own steps must not write over each other
  for (const Id buffer : buffers_) {
    const bool shares = writers[buffer] != nullptr && !is_private[buffer] && taken.insert(writers[buffer]).second;
    std::shared_ptr<Kept>& kept = of_buffer_[buffer];
    if (shares) kept = writers[buffer]->result.lock();
    if (kept) continue;
    kept = std::make_shared<Kept>();
    kept->memory = machine.allocate(plan.buffers[buffer].bytes);
    if (shares) writers[buffer]->result = kept;
  }
  std::ranges::sort(buffers_, {}, [&](Id buffer) { return of_buffer_[buffer].get(); });
}

void KeptValues::forget_results() const {
  for (const Id buffer : buffers_) of_buffer_[buffer]->stamp = Kept::nothing;
}

Index KeptValues::own_bytes(const Plan& plan) const {
  Index bytes = 0;
  for (const Id buffer : buffers_) bytes += of_buffer_[buffer].use_count() == 1 ? plan.buffers[buffer].bytes : 0;
  return bytes;
}

bool KeptValues::any_stale(const std::vector<std::uint64_t>& stamps) const {
  return std::ranges::any_of(buffers_, [&](Id buffer) { return of_buffer_[buffer]->stamp != stamps[buffer]; });
}

void KeptValues::lock_stale(const std::vector<std::uint64_t>& stamps) {
  for (const Id buffer : buffers_) {
    Kept& kept = *of_buffer_[buffer];
    if (kept.stamp == stamps[buffer]) continue;
    while (kept.is_locked.exchange(1) == 1) system::wait(kept.is_locked, 1);
    locked_.push_back(buffer);
    if (kept.stamp != stamps[buffer]) kept.stamp = Kept::nothing;
  }
}

void KeptValues::unlock() {
  for (const Id buffer : locked_) {
    Kept& kept = *of_buffer_[buffer];
    kept.is_locked = 0;
    system::notify_all(kept.is_locked);
  }
  locked_.clear();
}

}  // namespace cotan::detail_
