#include <cotan/engine/counter.hpp>
#include <cotan/engine/detail/access.hpp>
#include <cotan/engine/detail/primitives.hpp>
#include <cotan/run/kept.hpp>
#include <unordered_set>

namespace cotan::detail {
namespace {

std::uint64_t hash_of(const Recipe& recipe) {
  if (const auto* read = op_cast<Read>(recipe.op)) return std::hash<const void*>()(read->parameter.identity());
  if (const auto* constant = op_cast<Constant>(recipe.op)) return hash_of_bytes(constant->value);
  const Op& op = *recipe.op;
  Stream stream(typeid(op).hash_code());
  for (const auto& [maker, output] : recipe.inputs) stream = stream.fork(std::hash<Recipe*>()(maker) + output);
  return stream.bits(recipe.types.back().size());
}

bool give_the_same(const Recipe& a, const Recipe& b) {
  if (a.inputs != b.inputs || a.types != b.types) return false;
  const auto* read = op_cast<Read>(a.op);
  const auto* other = op_cast<Read>(b.op);
  return read != nullptr && other != nullptr ? read->parameter == other->parameter : a.op->equals(*b.op);
}

}  // namespace

KeptValues::KeptValues(const Plan& plan, Machine& machine, Recipes* shared) : of_buffer_(plan.buffers.size()) {
  std::vector<Recipe::Value> values(plan.buffers.size());
  if (shared != nullptr) values = find_recipes(plan, *shared);
  std::unordered_set<const Kept*> taken;  // a program's own steps must not write over each other
  std::vector<std::pair<Kept*, Index>> offsets;
  Index bytes = 0;
  for (std::size_t i = 0; i < plan.buffers.size(); ++i) {
    if (plan.buffers[i].place != Plan::Place::kept) continue;
    std::weak_ptr<Kept> unshared;
    std::weak_ptr<Kept>& known = values[i].first != nullptr ? values[i].first->outputs[values[i].second] : unshared;
    of_buffer_[i] = known.lock();
    if (!of_buffer_[i] || taken.contains(of_buffer_[i].get())) {
      known = of_buffer_[i] = std::make_shared<Kept>();
      offsets.emplace_back(of_buffer_[i].get(),
                           std::exchange(bytes, bytes + round_up(plan.buffers[i].bytes, cache_line)));
    }
    taken.insert(of_buffer_[i].get());
  }
  const std::shared_ptr<std::byte> block = machine.allocate(bytes);
  for (const auto& [kept, offset] : offsets) kept->memory = {block, block.get() + offset};
}

void KeptValues::forget_results() const {
  for (const std::shared_ptr<Kept>& kept : of_buffer_) {
    if (kept) kept->stamp.reset();
  }
}

// What each buffer holds when the prologue has ended.
std::vector<Recipe::Value> KeptValues::find_recipes(const Plan& plan, Recipes& shared) {
  std::erase_if(shared, [](const auto& entry) { return entry.second.expired(); });
  std::vector<Recipe::Value> values(plan.buffers.size());
  const auto recipe_of = [&](const Node& node, std::vector<Recipe::Value> inputs) {
    Types types = plan.graph.input_types(node);
    std::ranges::copy(plan.graph.output_types(node), std::back_inserter(types));
    return find_or_add({node.op, std::move(inputs), types, std::vector<std::weak_ptr<Kept>>(node.output_count)},
                       shared);
  };
  for (const Plan::Step& step : plan.steps(Stage::prologue)) {
    if (step.is_view) continue;
    std::vector<Recipe::Value> inputs;
    for (const Id input : plan.inputs_of(step)) {
      if (values[input].first == nullptr)
        values[input].first = recipe_of(plan.graph.var(plan.buffers[input].value).node(), {});
      inputs.push_back(values[input]);
    }
    Recipe* const recipe = recipe_of(*step.node, std::move(inputs));
    for (Id i = 0; i < step.outputs; ++i) values[plan.outputs_of(step)[i]] = {recipe, i};
  }
  return values;
}

Recipe* KeptValues::find_or_add(Recipe wanted, Recipes& shared) {
  const std::uint64_t hash = hash_of(wanted);
  int budget = 64;  // an op has no hash, so this keeps many unequal ones on the same inputs from taking quadratic time
  for (auto next = shared.find(hash); next != shared.end() && next->first == hash && budget-- > 0; ++next) {
    if (std::shared_ptr<Recipe> known = next->second.lock(); give_the_same(*known, wanted))
      return recipes_.emplace_back(std::move(known)).get();
  }
  shared.emplace(hash, recipes_.emplace_back(std::make_shared<Recipe>(std::move(wanted))));
  return recipes_.back().get();
}

}  // namespace cotan::detail
