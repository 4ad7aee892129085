// A layer wraps parameters and state round some ops. To write one, write a struct:
//
//   struct Gated {
//     Layer body;
//     Parameter gain;
//     void members(Members& list) { list("body", body); list("gain", gain); }
//     Var forward(Var x) const { return x + x.graph().parameter(gain, {x.dtype(), {}}, init::constant(1)) * body(x); }
//   };
//   Layer block = Gated{Linear(8)};
//
// `forward` takes one or more Vars, or `const Vars&`, and returns a Var or Vars. A plain function of Vars is a layer
// too. A Layer is a shared handle: copies use the same parameters, and `clone` makes new ones.
//
// A layer that is called on padded sequences without their lengths is masked, so that the padding does not count. A
// struct with `static constexpr bool takes_lengths = true` instead gets them from a Sequential, as its second input.
#pragma once

#include <cotan/check/gradient_check.hpp>
#include <cotan/ops/random.hpp>
#include <map>
#include <variant>

namespace cotan {

class Layer;
class Members;

namespace detail_ {
/// A clone whose dropout does not repeat the draws of the original, or of a clone with another number.
Layer clone_with_own_draws(const Layer& layer, Index number);
/// Whether it is or holds a layer that declares `takes_lengths`.
bool takes_lengths(const Layer& layer);
/// Lists a layer's members as the owner's own, under their names. An owner can have one such layer.
void list_unnamed(Members& list, Layer& layer);
/// Inputs of these types, named 0, 1 and so on.
Vars add_inputs(const Graph& graph, const Types& types, Line line);
}  // namespace detail_

/// Collects what a layer owns. Listing a member names it, and lets `parameters`, `freeze` and `clone` find it.
class Members {
 public:
  void operator()(const std::string& name, Parameter& parameter);
  void operator()(const std::string& name, Layer& layer);
  /// They are named `name`.0, `name`.1 and so on.
  void operator()(const std::string& name, std::vector<Layer>& layers);
  void operator()(const std::string& name, Random& random);
  void operator()(const std::string& name, Switch& setting);

 private:
  friend class Layer;
  friend std::string summary(const Layer& model, const Types& inputs, Line line);
  friend Layer detail_::clone_with_own_draws(const Layer& layer, Index number);
  friend void detail_::list_unnamed(Members& list, Layer& layer);

  using Member = std::variant<Parameter*, Layer*, Switch*>;

  void claim(const std::string& name, Member member);
  /// The parameter or the layer at a path, or null.
  template <class Kind>
  const Kind* find(std::string_view path) const;

  std::map<std::string, Member, std::less<>> named_;  // a layer that is listed without a name is under ""
  std::vector<Parameter*> parameters_;
  std::vector<Layer*> layers_;
  std::vector<const Random*> randoms_;
  std::vector<std::pair<std::string, Switch*>> switches_;
};

class Layer {
 public:
  /// `kind` is what a summary calls it: the struct's name otherwise.
  template <class Definition>
    requires(!std::is_base_of_v<Layer, Definition> &&
             (requires { &Definition::forward; } || FunctionOfVars<const Definition&>))
  Layer(Definition definition, std::string kind = {})
      : body_(std::make_shared<BodyOf<Definition>>(std::move(definition))) {
    set_kind(std::move(kind), typeid(Definition));
  }

  /// Adds the layer's nodes to the graph of its inputs, in `phase` or else the graph's own. The first call gives the
  /// parameters their shapes, and calls from other threads wait for it. A call that fails creates no parameter and
  /// declares no update.
  Var operator()(const Operand& x, std::optional<Phase> phase = {}) const;
  Var operator()(const Operand& a, const Operand& b, std::optional<Phase> phase = {}) const;
  Var operator()(const Operand& a, const Operand& b, const Operand& c, std::optional<Phase> phase = {}) const;

  /// The same for any number of inputs and outputs.
  Vars call(const Operands& inputs, std::optional<Phase> phase = {}) const;

  /// The trainable parameters, frozen or not, named by their paths, as in "body.0.weight". A shared one is listed
  /// once. It is an error to ask before they have shapes.
  Parameters parameters() const;

  /// Likewise the running state.
  Parameters state() const;

  /// Every parameter of any role under each of its paths, with a value or not, and likewise every listed switch.
  Parameters everything() const;
  std::vector<std::pair<std::string, Switch>> switches() const;
  /// A parameter or a piece of state by its path. It may have no value yet, and can then be given its first.
  Parameter parameter(std::string_view path) const;

  /// A layer inside this one, by its path.
  Layer layer(std::string_view path) const;

  /// This layer and all inside it, each once.
  std::vector<Layer> layers() const;

  /// Fixes all parameters and state, and has batch norm use its running statistics in training too. A trainer picks
  /// this up at its next step; a program compiled by hand refuses to run until it is compiled again.
  void freeze(bool frozen = true) const;

  /// An independent copy. What is shared inside the layer is shared inside the copy. A function that has captured a
  /// part of the layer would go on with the original's, so calling such a copy is an error.
  Layer clone() const;

  /// The struct that the layer was made from, or null if that has another type.
  template <class Definition>
  const Definition* as() const {
    const auto* body = dynamic_cast<const BodyOf<Definition>*>(body_.get());
    return body != nullptr ? &body->definition : nullptr;
  }

 private:
  friend class Members;
  friend std::string summary(const Layer& model, const Types& inputs, Line line);
  friend Layer detail_::clone_with_own_draws(const Layer& layer, Index number);
  friend bool detail_::takes_lengths(const Layer& layer);
  friend void detail_::list_unnamed(Members& list, Layer& layer);
  class Cloner;

  struct Body {
    Body() = default;
    Body(const Body&) = delete;
    Body& operator=(const Body&) = delete;
    virtual ~Body() = default;
    virtual Vars forward(const Vars& inputs) const = 0;
    virtual void freeze(bool frozen) const = 0;
    virtual std::shared_ptr<Body> copy() const = 0;

    Members members;
    std::string kind;
    bool takes_lengths = false;
    std::weak_ptr<Body> original;  // in a clone: the model that it stems from
    Function watcher;              // stands in for `forward`, in a summary's own copy
  };

  template <class Definition>
  struct BodyOf final : Body {
    explicit BodyOf(Definition given) : definition(std::move(given)) {
      if constexpr (requires { std::bool_constant<Definition::takes_lengths>(); })
        takes_lengths = Definition::takes_lengths;
      if constexpr (
          requires { &Definition::members; } || requires { definition.members(members); })
        definition.members(members);
    }

    Vars forward(const Vars& inputs) const override {
      if constexpr (requires { &Definition::forward; }) {
        static_assert(FunctionOfVars<Forwarder>, "a layer's forward must be const, and take Vars or const Vars&");
        return detail_::call_with(Forwarder{definition}, inputs, kind);
      } else {
        return detail_::call_with(definition, inputs, kind);
      }
    }

    void freeze([[maybe_unused]] bool frozen) const override {
      if constexpr (requires { definition.freeze(frozen); }) definition.freeze(frozen);
    }

    std::shared_ptr<Body> copy() const override { return std::make_shared<BodyOf>(definition); }

    struct Forwarder {
      const Definition& target;

      template <class... Arguments>
      auto operator()(const Arguments&... arguments) const -> decltype(target.forward(arguments...)) {
        return target.forward(arguments...);
      }
    };

    Definition definition;
  };

  /// Calls `visit(path, layer)` on this layer and on all inside it, a shared one under each of its paths.
  void walk(const std::function<void(const std::string&, const Layer&)>& visit, const std::string& path = {}) const;

  /// For a clone, with the parameters that its call has read.
  void require_independent(Parameters used, const Graph& graph) const;

  void set_kind(std::string kind, const std::type_info& type) const;

  std::shared_ptr<Body> body_;
  std::string name_;  // in the layer that holds this handle
};

/// Checks a struct with `forward` as the layer that it makes.
inline GradientReport check_gradients(const Layer& layer, const std::vector<Tensor>& inputs,
                                      const CheckOptions& options = {}, Line line = Line::current()) {
  return detail_::check_function([&](const Vars& vars) { return layer.call(vars); }, inputs, options, line);
}

/// Applies layers one after another. They are named 0, 1, and so on.
///
/// A second input of i64[samples] is the lengths of the first, unless only the first layer takes it. They follow
/// strides and pools, and go to each layer that is or holds one with `takes_lengths`. The others are masked.
struct Sequential : Layer {
  Sequential(std::initializer_list<Layer> layers) : Sequential(std::vector(layers)) {}
  explicit Sequential(std::vector<Layer> layers);

  /// With names, as those of a PyTorch module's attributes.
  static Sequential named(const std::vector<std::pair<std::string, Layer>>& layers);

  Layer operator[](Index position) const { return layer(std::to_string(position)); }

 private:
  Sequential(std::vector<Layer> layers, std::vector<std::string> names);
};

}  // namespace cotan
