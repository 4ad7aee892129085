// Differentiation as graph building. Derivatives are Vars of the same graph, so they can be computed with, compiled,
// and differentiated again.
#pragma once

#include <cotan/engine/graph.hpp>

namespace cotan {

/// What to differentiate with respect to: Vars, parameters, and lists of either, as in `{x, net.parameters()}`.
class Wrt {
 public:
  Wrt() = default;
  Wrt(const Var& var) : items_{{var, {}}} {}
  Wrt(const Parameter& parameter) : items_{{{}, parameter}} {}
  template <std::convertible_to<Wrt> Item>
  Wrt(const std::vector<Item>& list) {
    for (const Item& item : list) append(item);
  }
  Wrt(std::initializer_list<Wrt> parts) {
    for (const Wrt& part : parts) append(part);
  }

  bool empty() const { return items_.empty(); }

  /// The Var that each one has in `graph`. A parameter that the graph has not read yet is read now.
  Vars resolve(const Graph& graph) const;

 private:
  struct Item {
    Var var;
    std::optional<Parameter> parameter;
  };

  void append(const Wrt& part) { items_.insert(items_.end(), part.items_.begin(), part.items_.end()); }

  std::vector<Item> items_;
};

/// What to do about a value that no gradient reaches.
enum class Unreached : std::uint8_t { error, zeros };

struct GradientOptions {
  /// One for each output, of its type. They are all ones otherwise, which differentiates the sum of the outputs.
  Vars output_gradients{};
  Unreached unreached = Unreached::error;
  /// Values that stay as they are, whatever they were computed from. That makes the derivatives partial ones.
  Vars fixed{};
};

/// One gradient for each of `wrt`, of its type. An op on the way that has no derivative is an error that names it.
Vars gradients(const Operands& outputs, const Wrt& wrt, const GradientOptions& options = {});

/// The same for one Var.
Var gradient(const Operand& output, const Var& wrt, const GradientOptions& options = {});

struct JvpOptions {
  Unreached unreached = Unreached::error;
  /// As for `gradients`.
  Vars fixed{};
};

/// Forward mode: how fast each output changes while `wrt` move along `tangents`, which have their types. It comes from
/// the ops' `bprop`s, and one that is a kernel is an error that names it.
Vars jvp(const Operands& outputs, const Wrt& wrt, const Vars& tangents, const JvpOptions& options = {});

/// The same for one Var.
Var jvp(const Var& output, const Var& wrt, const Var& tangent, const JvpOptions& options = {},
        Line line = Line::current());

}  // namespace cotan
