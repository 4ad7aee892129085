// A layer from a function and the parts that it names, for when a struct would be too much:
//
//   const LambdaLayer model({{"body", Linear(8)}, {"head", Linear(1)}},
//                           [](const NamedParts& my, Var x) { return my["head"](x + relu(my["body"](x))); });
//
// The function is handed the parts and must not capture them, since a clone has others.
#pragma once

#include <cotan/layers/layer.hpp>
#include <variant>

namespace cotan {

/// Layers, parameters and random streams, each with a name.
class NamedParts {
 public:
  struct Part {
    Part(std::string given_name, Layer layer) : name(std::move(given_name)), value(std::move(layer)) {}
    Part(std::string given_name, Parameter parameter) : name(std::move(given_name)), value(std::move(parameter)) {}
    Part(std::string given_name, Random random) : name(std::move(given_name)), value(std::move(random)) {}

    std::string name;
    std::variant<Layer, Parameter, Random> value;
  };

  NamedParts(std::initializer_list<Part> parts) : NamedParts(std::vector(parts)) {}
  explicit NamedParts(std::vector<Part> parts);

  const Layer& operator[](std::string_view name) const;
  const Parameter& parameter(std::string_view name) const;
  const Random& random(std::string_view name) const;

  void members(Members& list);

 private:
  template <class Kind>
  const Kind& find(std::string_view name, const char* kind) const;

  std::vector<Part> parts_;
  std::map<std::string, std::size_t, std::less<>> positions_;
};

namespace detail_ {
/// A layer that only has these members.
Layer holder_of(NamedParts parts);

/// `function` with its first argument given. Clang 16 crashes on a lambda that does the same.
template <class F>
struct WithParts {
  const F& function;
  const NamedParts& parts;

  template <class... Inputs>
  std::invoke_result_t<const F&, const NamedParts&, const Inputs&...> operator()(const Inputs&... inputs) const {
    return function(parts, inputs...);
  }
};
}  // namespace detail_

class LambdaLayer : public Layer {
 public:
  /// After the parts, `function` takes what a layer's `forward` does.
  template <class F>
  LambdaLayer(NamedParts parts, F function)
      : Layer(make(std::move(parts), [function = std::move(function)](const NamedParts& own, const Vars& inputs) {
          return detail_::call_with(detail_::WithParts<F>{function, own}, inputs);
        })) {
    static_assert(FunctionOfVars<detail_::WithParts<F>>, "the function must take const NamedParts&, and then Vars");
  }

 private:
  static Layer make(NamedParts parts, std::function<Vars(const NamedParts&, const Vars&)> function);
};

}  // namespace cotan
