#include <cotan/engine/counter.hpp>
#include <cotan/engine/detail/context.hpp>
#include <cotan/engine/detail/own_files.hpp>
#include <cotan/engine/detail/primitives.hpp>
#include <cotan/engine/detail/scope.hpp>
#include <cotan/engine/detail/stable_list.hpp>
#include <cotan/engine/detail/stream_slots.hpp>
#include <deque>
#include <memory_resource>
#include <unordered_map>
#include <unordered_set>

namespace cotan {
namespace {

Id checked(Id id, Id count) {
  if (id < 0 || id >= count) fail("the graph has no id ", id);
  return id;
}

}  // namespace

struct Graph::Data {
  struct Value {
    const Type* type;
    Id node;
  };

  /// One thing that happened to a parameter. A transaction undoes these in reverse.
  struct Event {
    enum Kind : std::uint8_t { created, read, read_again, updated } kind;
    Parameter parameter;
    /// Of a creation: the first seed of its name, and the one that the name had before, if any.
    std::uint64_t first_seed = 0;
    std::optional<std::uint64_t> last_seed{};
  };

  Phase phase = Phase::train;
  GraphOptions options;
  detail_::GraphContext context;
  Origin origin;
  std::recursive_mutex compiling;
  std::pmr::monotonic_buffer_resource memory;  // so that neighbouring nodes are neighbours in memory
  detail_::StableList<Node> nodes;
  std::pmr::deque<Type> types{&memory};  // a value shares an input's where it can
  detail_::StableList<Value> values;
  std::vector<Event> events;
  using Histories = std::unordered_map<const void*, std::vector<Id>>;  // a parameter's first value, then its updates
  Histories histories;
  std::vector<Histories> bodies;  // the same within each loop that is being traced, from the outermost
  std::unordered_map<std::uint64_t, std::uint64_t> seeds;  // of each name, the latest that was given out
  std::vector<std::pair<Switch, bool>> switches;
  int transactions = 0;
  std::unique_lock<std::recursive_mutex> first_values;

  Histories& innermost() { return bodies.empty() ? histories : bodies.back(); }

  std::string full_name(const Parameter& parameter) const {
    return origin.path ? join_path(*origin.path, parameter.name()) : parameter.name();
  }
};

std::ostream& operator<<(std::ostream& stream, const Origin& origin) {
  const std::string_view file = origin.line.file_name();
  if (!file.empty()) stream << file.substr(file.rfind('/') + 1) << ':' << origin.line.line() << ": ";
  if (origin.path && !origin.path->empty()) stream << "layer " << *origin.path << ": ";
  if (origin.differentiated) stream << "gradient of " << origin.differentiated->name() << ": ";
  return stream;
}

std::string join_path(const std::string& path, const std::string& name) {
  return path.empty() || name.empty() ? path + name : path + '.' + name;
}

Graph::Graph(Phase phase, const GraphOptions& options) : data_(std::make_shared<Data>()) {
  data_->phase = phase;
  data_->options = options;
}

Phase Graph::phase() const { return data_->phase; }
const GraphOptions& Graph::options() const { return data_->options; }

Vars Graph::add(const OpPtr& op, const Vars& inputs) const {
  Node node{.op = op, .inputs = {}, .first_output = value_count(), .origin = origin()};
  Id* next = std::pmr::polymorphic_allocator<Id>(&data_->memory).allocate(inputs.size());
  node.inputs = {next, inputs.size()};
  for (const Var& input : inputs) {
    if (!input.has_value()) fail(origin(), op->name(), ": an operand is an empty Var");
    if (input.graph() != *this) fail(origin(), op->name(), ": an operand is a Var of another graph");
    *next++ = input.id();
  }
  Types outputs;
  try {
    cotan::require(node_count() < options().max_nodes, "the graph has reached its limit of ", options().max_nodes,
                   " nodes, which max_nodes in its options raises");
    outputs = op->setup(input_types(node));
    cotan::require(!outputs.empty(), "setup gave no output");
    for (const Type& output : outputs) element_count(output.shape);
  } catch (const std::exception& error) {
    fail(describe(node), ": ", error.what());
  }
  node.output_count = static_cast<Id>(outputs.size());
  for (const Type& output : outputs) {
    const bool shared = !inputs.empty() && inputs[0].type() == output;
    data_->values.push_back({shared ? &inputs[0].type() : &data_->types.emplace_back(output), node_count()});
  }
  return outputs_of(data_->nodes.push_back(std::move(node)));
}

Var Graph::input(std::string name, const Shape& shape, DType dtype, Line line) const {
  visit(line);
  return add(make_op(detail_::Input{std::move(name), {dtype, shape}}), {})[0];
}

Var Graph::constant(Tensor value) const { return add(make_op(detail_::Constant{std::move(value)}), {})[0]; }

Var Graph::constant(double value, DType dtype) const {
  Tensor scalar = full({}, value, dtype);
  require(is_floating(dtype) || scalar.item() == value, "the number ", value, " is not a value of ", dtype);
  return constant(std::move(scalar));
}

Var Graph::parameter(const Parameter& parameter, Line line) const {
  visit(line);
  if (!find(parameter)) {
    const Var value = add(make_op(detail_::Read{parameter.named(data_->full_name(parameter))}), {})[0];
    data_->histories[parameter.identity()].push_back(value.id());
    data_->events.push_back({Data::Event::read, parameter});
  } else if (origin().path) {
    data_->events.push_back({Data::Event::read_again, parameter});
  }
  Var value = var(data_->histories.at(parameter.identity()).back());
  for (Data::Histories& body : data_->bodies) {
    std::vector<Id>& history = body[parameter.identity()];
    if (history.empty()) history.push_back(add(make_op(detail_::Identity{}), {value})[0].id());
    value = var(history.back());
  }
  return value;
}

Var Graph::parameter(const Parameter& parameter, const Type& type, const Initializer& initializer, Line line) const {
  visit(line);
  if (auto alone = detail_::lock_first_values(); !parameter.has_value()) {
    require(initializer != nullptr, "the initializer of '", parameter.name(), "' is empty");
    // Layers that are built apart can have equal names, and still must not start from equal values.
    const std::uint64_t first = Stream(options().seed).fork(data_->full_name(parameter)).bits(0);
    const auto last = data_->seeds.contains(first) ? std::optional(data_->seeds.at(first)) : std::nullopt;
    const std::uint64_t seed = last ? Stream(*last).bits(0) : first;
    const Tensor value = initializer(type, seed);
    require(value.type() == type, "the initializer of '", parameter.name(), "' gave ", value.type(), ", not ", type);
    parameter.set(value);
    data_->seeds[first] = seed;
    data_->events.push_back({Data::Event::created, parameter, first, last});
    if (data_->transactions > 0) data_->first_values = std::move(alone);
  }
  require(parameter.value().type() == type, "parameter '", parameter.name(), "' is ", parameter.value().type(),
          ", but this input needs ", type);
  return this->parameter(parameter, line);
}

void Graph::update(const Parameter& state, const Var& value, Line line) const {
  const Var old = parameter(state, line);
  require(value.graph() == *this, "the update of '", state.name(), "' is a Var of another graph");
  require(value.type() == old.type(), "cannot update '", state.name(), "', which is ", old.type(), ", with ",
          value.type());
  if (read(state.frozen())) return;
  data_->innermost().at(state.identity()).push_back(value.id());
  data_->events.push_back({Data::Event::updated, state});
}

std::optional<Var> Graph::find(const Parameter& parameter) const {
  const auto alone = detail_::lock(*this);
  const auto found = data_->histories.find(parameter.identity());
  if (found == data_->histories.end()) return std::nullopt;
  return var(found->second.front());
}

std::vector<std::pair<Parameter, Var>> Graph::updates() const {
  std::vector<std::pair<Parameter, Var>> updates;
  for (const Data::Event& event : data_->events) {
    if (event.kind != Data::Event::read) continue;
    const std::vector<Id>& history = data_->histories.at(event.parameter.identity());
    if (history.size() > 1) updates.emplace_back(event.parameter, var(history.back()));
  }
  return updates;
}

bool Graph::streams() const {
  const std::size_t own_bodies = data_->context.is_trial ? 1 : 0;  // a trial is traced as a body is
  return options().stream && data_->bodies.size() == own_bodies;
}

Parameter Graph::stream_state(const Type& type) const {
  require(streams(), "there is no stream to keep state in: ask streams() first");
  detail_::GraphContext& context = data_->context;
  if (context.is_trial) {
    context.keeps_own_state = true;
    return Parameter(Tensor(type), Role::setting);
  }
  return (context.rehearsal != nullptr ? *context.rehearsal : detail_::slots_of(*options().stream))
      .slot(context.next_slot++, type);
}

bool Graph::read(const Switch& setting) const { return data_->switches.emplace_back(setting, setting.on()).second; }

bool Graph::stale() const {
  return std::ranges::any_of(data_->switches, [](const auto& read) { return read.first.on() != read.second; });
}

Id Graph::node_count() const { return data_->nodes.size(); }
Id Graph::value_count() const { return data_->values.size(); }
const Node& Graph::node(Id id) const { return data_->nodes[checked(id, node_count())]; }
Id Graph::producer(Id value) const { return data_->values[checked(value, value_count())].node; }
const Type& Graph::type(Id value) const { return *data_->values[checked(value, value_count())].type; }
Var Graph::var(Id value) const { return {*this, checked(value, value_count())}; }

Vars Graph::inputs_of(const Node& node) const {
  Vars vars(node.inputs.size());
  std::ranges::transform(node.inputs, vars.begin(), [&](Id value) { return var(value); });
  return vars;
}

Vars Graph::outputs_of(const Node& node) const {
  Vars vars(node.output_count);
  for (Id i = 0; i < node.output_count; ++i) vars[i] = var(node.first_output + i);
  return vars;
}

Types Graph::input_types(const Node& node) const {
  Types types(node.inputs.size());
  std::ranges::transform(node.inputs, types.begin(), [&](Id value) { return type(value); });
  return types;
}

Types Graph::output_types(const Node& node) const {
  Types types(node.output_count);
  for (Id i = 0; i < node.output_count; ++i) types[i] = type(node.first_output + i);
  return types;
}

std::string Graph::describe(const Node& node) const {
  if (node.inputs.empty()) return message(node.origin, node.op->name());
  return message(node.origin, node.op->name(), "(", input_types(node), ")");
}

const Origin& Graph::origin() const { return data_->origin; }

void Graph::visit(const Line& line) const {
  if (detail_::inside_cotan(line.file_name(), __FILE__)) return;
  const auto alone = detail_::lock(*this);  // passing a Var to `compile` comes here
  data_->origin.line = line;
}

std::unique_lock<std::recursive_mutex> detail_::lock(const Graph& graph) {
  return std::unique_lock(graph.data_->compiling);
}

detail_::GraphContext& detail_::context_of(const Graph& graph) { return graph.data_->context; }

std::unique_lock<std::recursive_mutex> detail_::lock_first_values() {
  static std::recursive_mutex mutex;
  return std::unique_lock(mutex);
}

const Graph& Var::graph() const {
  require(id_ >= 0, "this Var is empty: it belongs to no graph");
  return graph_;
}

Var Var::input(Index i) const {
  require(0 <= i && i < std::ssize(node().inputs), "the node has no input ", i);
  return graph().var(node().inputs[i]);
}

Index Var::size(Index axis) const {
  graph().require(-rank() <= axis && axis < rank(), type(), " has no axis ", axis);
  return shape()[axis < 0 ? axis + rank() : axis];
}

std::ostream& operator<<(std::ostream& stream, const Var& var) {
  if (!var.has_value()) return stream << "empty Var";
  return stream << "Var " << var.type() << " from " << var.graph().describe(var.node());
}

std::ostream& operator<<(std::ostream& stream, const Vars& vars) {
  stream << '{';
  for (const Var& var : vars) stream << (&var == vars.data() ? "" : ",\n ") << var;
  return stream << '}';
}

Types types_of(const Vars& vars) {
  Types types(vars.size());
  std::ranges::transform(vars, types.begin(), &Var::type);
  return types;
}

Operands::Operands(Vars vars, Line line) : Vars(std::move(vars)) {
  require(!empty(), Origin{line}, "at least one Var is needed");
  graph().visit(line);
}

Graph::Scope::Scope(const Graph& graph, Origin origin, std::optional<Phase> phase)
    : graph_(graph),
      outer_origin_(std::exchange(graph.data_->origin, std::move(origin))),
      outer_phase_(std::exchange(graph.data_->phase, phase.value_or(graph.phase()))) {}

Graph::Scope::~Scope() {
  graph_.data_->origin = std::move(outer_origin_);
  graph_.data_->phase = outer_phase_;
}

Graph::Transaction::Transaction(const Graph& graph) : graph_(graph), start_(graph.data_->events.size()) {
  ++graph.data_->transactions;
}

Parameters Graph::Transaction::newcomers() const {
  Parameters found;
  for (const Data::Event& event : std::span(graph_.data_->events).subspan(start_)) {
    const bool setting = event.parameter.role() == Role::setting;
    if (event.kind == (setting ? Data::Event::created : Data::Event::read)) found.push_back(event.parameter);
  }
  return found;
}

Parameters Graph::Transaction::used() const {
  Parameters found;
  for (const Data::Event& event : std::span(graph_.data_->events).subspan(start_)) {
    if (event.kind == Data::Event::read || event.kind == Data::Event::read_again) found.push_back(event.parameter);
  }
  return found;
}

Graph::Transaction::~Transaction() {
  Data& data = *graph_.data_;
  for (; !committed_ && data.events.size() > start_; data.events.pop_back()) {
    const Data::Event& event = data.events.back();
    if (event.kind == Data::Event::created) {
      event.parameter.forget_value();
      if (event.last_seed) {
        data.seeds.find(event.first_seed)->second = *event.last_seed;
      } else {
        data.seeds.erase(event.first_seed);
      }
    } else if (event.kind == Data::Event::updated) {
      data.innermost().find(event.parameter.identity())->second.pop_back();
    } else if (event.kind == Data::Event::read) {
      data.histories.erase(event.parameter.identity());
      for (Data::Histories& body : data.bodies) body.erase(event.parameter.identity());
    }
  }
  if (--data.transactions == 0) data.first_values = {};
}

Graph::Body::Body(const Graph& graph) : graph_(graph), start_(graph.data_->events.size()) {
  graph.data_->bodies.emplace_back();
}

std::vector<Graph::Body::State> Graph::Body::states() const {
  std::vector<State> states;
  std::unordered_set<const void*> seen;
  for (const Data::Event& event : std::span(graph_.data_->events).subspan(start_)) {
    if (event.kind != Data::Event::updated || !seen.insert(event.parameter.identity()).second) continue;
    const std::vector<Id>& history = graph_.data_->innermost().at(event.parameter.identity());
    states.push_back({event.parameter, graph_.var(history.front()), graph_.var(history.back())});
  }
  return states;
}

Graph::Body::~Body() {
  std::vector<Data::Event>& events = graph_.data_->events;
  const auto is_update = [](const Data::Event& event) { return event.kind == Data::Event::updated; };
  events.erase(std::remove_if(events.begin() + static_cast<Index>(start_), events.end(), is_update), events.end());
  graph_.data_->bodies.pop_back();
}

}  // namespace cotan
