#include <cotan/engine/detail/primitives.hpp>
#include <cotan/run/cpu/history.hpp>
#include <cotan/run/request.hpp>

namespace cotan::detail_ {
namespace {

/// What an earlier request has added to the graph. Vars would keep their own graph alive.
struct BackwardPass {
  std::vector<Id> outputs, wrt;
  Unreached unreached;
  std::vector<Id> seeds{}, gradients{};  // empty if it failed
};

/// The gradient of an output: an input that only the programs with this backward pass have.
struct Seed : Leaf {
  Seed(const Type& given, std::shared_ptr<const BackwardPass> of) : type(given), pass(std::move(of)) {}

  Type type;
  std::shared_ptr<const BackwardPass> pass;

  static std::string name() { return "output gradient"; }
  Types setup(const Types&) const { return {type}; }
};

std::vector<Id> ids_of(const Vars& vars) {
  std::vector<Id> ids(vars.size());
  std::ranges::transform(vars, ids.begin(), &Var::id);
  return ids;
}

/// Of a history that only gains a block, no other row is written.
Update update_on_cpu(const Parameter& state, const Var& value) {
  if (made_by<Record>(value) == nullptr) return assignment(state, value);
  const Vars inputs = value.graph().inputs_of(value.node());
  const auto* old = made_by<Read>(inputs[0]);
  if (old == nullptr || old->parameter != state) return assignment(state, value);
  return {Record::name(), cpu::prepare_record, {inputs.begin() + 1, inputs.end()}, {state}};
}

}  // namespace

Request::Request(const Vars& outputs, const CompileOptions& options)
    : graph(outputs[0].graph()), wrt(options.wrt.resolve(graph)) {
  validate(options.device);
  computation.outputs = outputs;
  if (!wrt.empty()) differentiate(options.unreached);
  for (Id id = 0; id < graph.node_count(); ++id) {
    const Node& node = graph.node(id);
    if (op_cast<Input>(node.op) != nullptr) inputs.push_back(graph.var(node.first_output));
  }
  computation.inputs = inputs;
  computation.inputs.insert(computation.inputs.end(), seeds.begin(), seeds.end());
  if (!options.commit) return;
  for (const auto& [state, value] : graph.updates()) {
    updates_.kernels.push_back(options.device.cuda ? assignment(state, value) : update_on_cpu(state, value));
    updates_.plain.push_back(assignment(state, value));
  }
}

Computation Request::with(const std::vector<Update>& earlier, const std::vector<Update>& own) const {
  Computation all = computation;
  all.updates = earlier;
  all.updates.insert(all.updates.end(), own.begin(), own.end());
  return all;
}

// A graph never shrinks, so compiling the same again must not add to it.
void Request::differentiate(Unreached unreached) {
  const Vars& outputs = computation.outputs;
  for (const Var& output : outputs) graph.require(output.graph() == graph, "an output is a Var of another graph");
  const auto pass = std::make_shared<BackwardPass>(BackwardPass{ids_of(outputs), ids_of(wrt), unreached});
  for (Id id = graph.producer(outputs[0].id()); id < graph.node_count(); ++id) {
    const Seed* seed = graph.node(id).inputs.empty() ? op_cast<Seed>(graph.node(id).op) : nullptr;
    if (seed == nullptr) continue;
    const BackwardPass& old = *seed->pass;
    if (old.gradients.empty() || old.outputs != pass->outputs || old.wrt != pass->wrt || old.unreached != unreached)
      continue;
    for (const Id value : old.seeds) seeds.push_back(graph.var(value));
    for (const Id value : old.gradients) computation.gradients.push_back(graph.var(value));
    return;
  }
  for (const Var& output : outputs) seeds.push_back(graph.add(make_op(Seed(output.type(), pass)), {})[0]);
  computation.gradients = gradients(outputs, wrt, {.output_gradients = seeds, .unreached = unreached});
  pass->seeds = ids_of(seeds);
  pass->gradients = ids_of(computation.gradients);
}

}  // namespace cotan::detail_
