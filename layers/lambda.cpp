#include <cotan/engine/detail/primitives.hpp>
#include <cotan/layers/lambda.hpp>
#include <unordered_set>

namespace cotan {
namespace {

struct OnlyParts {
  NamedParts parts;

  void members(Members& list) { parts.members(list); }
  static Vars forward(const Vars& inputs) { return inputs; }
};

struct PartsAndFunction {
  NamedParts parts;
  std::function<Vars(const NamedParts&, const Vars&)> function;

  void members(Members& list) { parts.members(list); }

  Vars forward(const Vars& inputs) const {
    const Id first = inputs[0].graph().node_count();
    Vars outputs = function(parts, inputs);
    refuse_captured_weights(inputs, first);
    return outputs;
  }

  /// A clone would go on using the original's, without a word if they are in one graph.
  void refuse_captured_weights(const Vars& inputs, Id first) const {
    const Graph& graph = inputs[0].graph();
    std::unordered_set<const void*> own;
    for (const Parameter& parameter : detail_::holder_of(parts).everything()) own.insert(parameter.identity());
    for (Id id = first; id < graph.node_count(); ++id) {
      for (Var value : graph.inputs_of(graph.node(id))) {
        const auto is_input = [&] { return std::ranges::count(inputs, value.id(), &Var::id) > 0; };
        while (made_by<detail_::Identity>(value) != nullptr && !is_input()) value = value.input(0);
        const auto* read = made_by<detail_::Read>(value);
        if (read == nullptr || is_input() || !read->parameter.trainable() || own.contains(read->parameter.identity()))
          continue;
        fail(graph.origin(), "the function uses ", read->name(),
             ", which is not among its parts. It must take each layer from its first argument, and capture none");
      }
    }
  }
};

}  // namespace

NamedParts::NamedParts(std::vector<Part> parts) : parts_(std::move(parts)) {
  for (std::size_t i = 0; i < parts_.size(); ++i) positions_.emplace(parts_[i].name, i);
}

template <class Kind>
const Kind& NamedParts::find(std::string_view name, const char* kind) const {
  if (const auto position = positions_.find(name); position != positions_.end()) {
    if (const auto* found = std::get_if<Kind>(&parts_[position->second].value)) return *found;
  }
  std::string known;
  for (const Part& part : parts_) known += std::holds_alternative<Kind>(part.value) ? " " + part.name : "";
  fail("there is no ", kind, " '", name, "' among the parts. They have:", known.empty() ? " none" : known);
}

const Layer& NamedParts::operator[](std::string_view name) const { return find<Layer>(name, "layer"); }
const Parameter& NamedParts::parameter(std::string_view name) const { return find<Parameter>(name, "parameter"); }
const Random& NamedParts::random(std::string_view name) const { return find<Random>(name, "random stream"); }

void NamedParts::members(Members& list) {
  for (Part& part : parts_) std::visit([&](auto& value) { list(part.name, value); }, part.value);
}

Layer detail_::holder_of(NamedParts parts) { return OnlyParts{std::move(parts)}; }

Layer LambdaLayer::make(NamedParts parts, std::function<Vars(const NamedParts&, const Vars&)> function) {
  return {PartsAndFunction{std::move(parts), std::move(function)}, "LambdaLayer"};
}

}  // namespace cotan
