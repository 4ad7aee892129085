// A model's graph for a whole sequence, from which a stream is made. It is traced on placeholders in the graph that
// streams, as the body of a `scan` is, so that captured Vars and layers need no special case.
#pragma once

#include <cotan/engine/apply.hpp>
#include <cotan/engine/detail/scope.hpp>
#include <cotan/engine/function.hpp>

namespace cotan::detail_ {

/// Gives a variable a value while it lasts.
template <class T>
class Setting {
 public:
  Setting(T& variable, T value) : variable_(variable), outer_(std::exchange(variable, value)) {}
  Setting(const Setting&) = delete;
  Setting& operator=(const Setting&) = delete;
  ~Setting() { variable_ = outer_; }

 private:
  T& variable_;
  T outer_;
};

struct Trial {
  /// The inputs of `block` that have a type among `longer` get a placeholder of it. It declares no update.
  Trial(const Function& model, const Vars& block, const std::vector<std::optional<Type>>& longer);

  /// What the outputs and the updates are.
  Vars roots() const;

  Id first_node;
  Vars inputs, outputs;
  std::vector<Graph::Body::State> updates;
};

/// In a trial, it stands for the call of a layer that has asked for `stream_state`.
struct OwnStream {
  Function forward;
  Phase phase;
  Types outputs;

  static std::string name() { return "a layer with a stream_state"; }
  Types setup(const Types&) const { return outputs; }
};

/// The error for a node that cannot stream. It leaves out the types, which have a trial's length.
[[noreturn]] void refuse_stream(const Node& node, std::string_view reason);

/// Refuses the node at which two lists of values are computed differently, if there is one. Both are made of trials.
void require_same_stream(const Vars& one, const Vars& other);

}  // namespace cotan::detail_
