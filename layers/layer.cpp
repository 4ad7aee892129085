#include <cotan/engine/apply.hpp>
#include <cotan/engine/counter.hpp>
#include <cotan/engine/detail/access.hpp>
#include <cotan/engine/detail/scope.hpp>
#include <cotan/layers/layer.hpp>
#include <cotan/layers/padding/layer_call.hpp>
#include <cotan/layers/stream/stream.hpp>
#include <unordered_map>
#include <unordered_set>

namespace cotan {
namespace {

Var only_output(const Vars& outputs, const Graph& graph) {
  graph.require(outputs.size() == 1, "the layer has ", outputs.size(), " outputs: use call()");
  return outputs[0];
}

/// Those that `wanted` picks, each once. All must have a value.
template <class Wanted>
Parameters distinct(Parameters all, const Wanted& wanted) {
  std::unordered_set<const void*> seen;
  std::erase_if(all, [&](const Parameter& one) { return !wanted(one) || !seen.insert(one.identity()).second; });
  for (const Parameter& parameter : all) parameter.value();
  return all;
}

std::unordered_set<const void*> identities_of(const Parameters& parameters) {
  std::unordered_set<const void*> identities;
  for (const Parameter& parameter : parameters) identities.insert(parameter.identity());
  return identities;
}

/// A parameter that is not listed would never be trained or saved.
void require_listed(const Parameters& own, const Parameters& used, const Graph& graph) {
  const auto listed = identities_of(own);
  for (const Parameter& parameter : used) {
    if (listed.contains(parameter.identity())) continue;
    fail(graph.describe(graph.find(parameter).value_or(Var()).node()), ": a layer uses it, but its members() does not ",
         "list it or the layer that owns it. A lambda has no members, so it cannot capture either: LambdaLayer gives "
         "it some");
  }
}

}  // namespace

void Members::claim(const std::string& name, Member member) {
  require(!name.empty(), "a member of a layer needs a name");
  require(named_.emplace(name, member).second, "a layer has two members named '", name, "'");
}

template <class Kind>
const Kind* Members::find(std::string_view path) const {
  const auto named = [this]<class Wanted>(std::string_view name, Wanted*) -> const Wanted* {
    const auto found = named_.find(name);
    return found != named_.end() && std::holds_alternative<Wanted*>(found->second) ? std::get<Wanted*>(found->second)
                                                                                   : nullptr;
  };
  const auto inside = [&](std::string_view name, std::string_view rest) {
    const Layer* inner = named(name, static_cast<Layer*>(nullptr));
    return inner != nullptr ? inner->body_->members.find<Kind>(rest) : nullptr;
  };
  const Kind* found = named(path, static_cast<Kind*>(nullptr));
  // A name may have dots of its own.
  for (auto dot = path.find('.'); found == nullptr && dot != std::string_view::npos; dot = path.find('.', dot + 1))
    found = inside(path.substr(0, dot), path.substr(dot + 1));
  return found != nullptr ? found : inside("", path);
}

void Members::operator()(const std::string& name, Parameter& parameter) {
  claim(name, &parameter);
  parameter = parameter.named(name);
  parameters_.push_back(&parameter);
}

void Members::operator()(const std::string& name, Layer& layer) {
  claim(name, &layer);
  layer.name_ = name;
  layers_.push_back(&layer);
}

void Members::operator()(const std::string& name, std::vector<Layer>& layers) {
  for (std::size_t i = 0; i < layers.size(); ++i) (*this)(join_path(name, std::to_string(i)), layers[i]);
}

void Members::operator()(const std::string& name, Random& random) {
  (*this)(name, random.state());
  randoms_.push_back(&random);
}

void Members::operator()(const std::string& name, Switch& setting) {
  claim(name, &setting);
  switches_.emplace_back(name, &setting);
}

void detail_::list_unnamed(Members& list, Layer& layer) {
  layer.name_.clear();
  list.named_.emplace("", &layer);
  list.layers_.push_back(&layer);
}

Var Layer::operator()(const Operand& x, std::optional<Phase> phase) const {
  return only_output(call(x, phase), x.graph());
}

Var Layer::operator()(const Operand& a, const Operand& b, std::optional<Phase> phase) const {
  return only_output(call({a, b}, phase), a.graph());
}

Var Layer::operator()(const Operand& a, const Operand& b, const Operand& c, std::optional<Phase> phase) const {
  return only_output(call({a, b, c}, phase), a.graph());
}

Vars Layer::call(const Operands& inputs, std::optional<Phase> phase) const {
  const Graph& graph = inputs.graph();
  const Origin& outer = graph.origin();
  const bool outermost = !outer.path;
  // Layers ask whether their parameters have values, so a model that lacks some is called by one thread at a time.
  auto alone = outermost ? detail_::lock_first_values() : std::unique_lock<std::recursive_mutex>();
  const Parameters listed = outermost ? everything() : Parameters();
  if (alone && std::ranges::all_of(listed, &Parameter::has_value)) alone.unlock();
  Graph::Transaction transaction(graph);
  const Graph::Scope scope(
      graph, {outer.line, std::make_shared<std::string>(outer.path ? join_path(*outer.path, name_) : name_)}, phase);
  const auto forward = [layer = *this, outermost](const Vars& x) {
    const Body& body = *layer.body_;
    const Function own = [&](const Vars& given) { return body.watcher ? body.watcher(given) : body.forward(given); };
    const Vars y = detail_::call_with_padding(layer, body.takes_lengths, own, x);
    return outermost ? detail_::cleared_of_padding(x, y) : y;
  };
  Vars outputs = graph.streams() ? detail_::call_in_stream(forward, inputs) : forward(inputs);
  if (!body_->original.expired()) require_independent(transaction.used(), graph);
  if (outermost) require_listed(listed, transaction.newcomers(), graph);
  transaction.commit();
  return outputs;
}

void Layer::require_independent(Parameters used, const Graph& graph) const {
  const auto own = identities_of(everything());
  std::erase_if(used, [&](const Parameter& parameter) { return own.contains(parameter.identity()); });
  Layer original = *this;
  original.body_ = body_->original.lock();
  if (used.empty() || !original.body_) return;
  const auto foreign = identities_of(used);
  for (const Parameter& parameter : original.everything()) {
    graph.require(!foreign.contains(parameter.identity()),
                  "this is a clone or an average of a model, but it uses the '", parameter.name(),
                  "' of that model, which a function has captured. List the shared layer in each "
                  "place that uses it, or give it to a LambdaLayer");
  }
}

void Layer::walk(const std::function<void(const std::string&, const Layer&)>& visit, const std::string& path) const {
  visit(path, *this);
  for (const Layer* inner : body_->members.layers_) inner->walk(visit, join_path(path, inner->name_));
}

Parameters Layer::everything() const {
  Parameters all;
  walk([&](const std::string& path, const Layer& layer) {
    for (const Parameter* own : layer.body_->members.parameters_)
      all.push_back(own->named(join_path(path, own->name())));
  });
  return all;
}

std::vector<std::pair<std::string, Switch>> Layer::switches() const {
  std::vector<std::pair<std::string, Switch>> all;
  walk([&](const std::string& path, const Layer& layer) {
    for (const auto& [name, own] : layer.body_->members.switches_) all.emplace_back(join_path(path, name), *own);
  });
  return all;
}

void Layer::set_kind(std::string kind, const std::type_info& type) const {
  if (kind.empty()) kind = detail_::short_name(type);
  body_->kind = kind.find_first_of("(){}$") == std::string::npos ? std::move(kind) : "function";
}

Parameters Layer::parameters() const { return distinct(everything(), std::mem_fn(&Parameter::trainable)); }

Parameters Layer::state() const {
  return distinct(everything(), [](const Parameter& parameter) { return parameter.role() == Role::state; });
}

Parameter Layer::parameter(std::string_view path) const {
  if (const auto* found = body_->members.find<Parameter>(path)) return found->named(std::string(path));
  std::string known;
  for (const Parameter& parameter : everything()) known += " " + parameter.name();
  fail("there is no parameter '", path, "'. The layer has:", known.empty() ? " none" : known);
}

Layer Layer::layer(std::string_view path) const {
  if (path.empty()) return *this;
  if (const auto* found = body_->members.find<Layer>(path)) return *found;
  std::string known;
  walk([&](const std::string& own_path, const Layer&) {
    if (!own_path.empty()) known += " " + own_path;
  });
  fail("there is no layer '", path, "'. The layer has:", known.empty() ? " none" : known);
}

std::vector<Layer> Layer::layers() const {
  std::vector<Layer> all;
  std::unordered_set<const Body*> seen;
  walk([&](const std::string&, const Layer& inner) {
    if (seen.insert(inner.body_.get()).second) all.push_back(inner);
  });
  return all;
}

void Layer::freeze(bool frozen) const {
  for (const Parameter& parameter : everything()) {
    if (parameter.role() != Role::setting) parameter.frozen().set(frozen);
  }
  for (const Layer& inner : layers()) inner.body_->freeze(frozen);
}

/// Copies each body and each parameter once, however many handles lead to it.
class Layer::Cloner {
 public:
  /// What a function has captured is of the first model in a line of clones.
  explicit Cloner(const Layer& model)
      : original_(model.body_->original.expired() ? model.body_ : model.body_->original) {}

  void replace(Layer& layer) {
    std::shared_ptr<Body>& copy = bodies_[layer.body_.get()];
    if (!copy) {
      copy = layer.body_->copy();
      for (Layer* inner : copy->members.layers_) replace(*inner);
      copy->kind = layer.body_->kind;
      copy->original = original_;
      for (const auto& [name, setting] : copy->members.switches_)
        *setting = switches_.try_emplace(setting->identity(), setting->on()).first->second;
      for (Parameter* own : copy->members.parameters_) {
        if (!parameters_.contains(own->identity())) parameters_.emplace(own->identity(), own->clone());
        *own = parameters_.at(own->identity()).named(own->name());
      }
    }
    layer.body_ = copy;
  }

 private:
  std::weak_ptr<Body> original_;
  std::unordered_map<const Body*, std::shared_ptr<Body>> bodies_;
  std::unordered_map<const void*, Parameter> parameters_;
  std::unordered_map<const void*, Switch> switches_;
};

Layer Layer::clone() const {
  const auto alone = detail_::lock_first_values();
  const Parameters all = everything();
  const detail_::Claim between_steps(all);
  Layer copy = *this;
  Cloner(*this).replace(copy);
  return copy;
}

Layer detail_::clone_with_own_draws(const Layer& layer, Index number) {
  Layer copy = layer.clone();
  for (const Layer& inner : copy.layers()) {
    for (const Random* random : inner.body_->members.randoms_) {
      if (!random->state().has_value()) continue;  // its key will come from its path
      const Parameter& state = random->state();
      const detail_::Writing writing(state);
      Index& key = writing.view<Index>(state)[0];
      key = static_cast<Index>(Stream(key).bits(number));
    }
  }
  return copy;
}

Vars detail_::add_inputs(const Graph& graph, const Types& types, Line line) {
  Vars vars;
  for (const Type& type : types) vars.push_back(graph.input(std::to_string(vars.size()), type.shape, type.dtype, line));
  return vars;
}

bool detail_::takes_lengths(const Layer& layer) {
  return std::ranges::any_of(layer.layers(), [](const Layer& inner) { return inner.body_->takes_lengths; });
}

}  // namespace cotan
