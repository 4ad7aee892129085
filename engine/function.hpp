// One form for all the functions of Vars that users hand to cotan.
#pragma once

#include <cotan/engine/graph.hpp>

namespace cotan {

using Function = std::function<Vars(const Vars&)>;

namespace detail_ {

inline constexpr std::size_t most_arguments = 8;

template <std::size_t>
struct VarArgument {  // not an alias, which nvcc expands too early
  using Type = const Var&;
};

template <class F, std::size_t... I>
constexpr bool takes_vars(std::index_sequence<I...>) {
  return std::is_invocable_v<F, typename VarArgument<I>::Type...>;
}

template <class F, std::size_t... Counts>
constexpr bool takes_any_count(std::index_sequence<Counts...>) {
  return (takes_vars<F>(std::make_index_sequence<Counts>()) || ...);
}

template <class F>
concept TakesSeparateVars = takes_any_count<F>(std::make_index_sequence<most_arguments + 1>());

inline Vars as_vars(const Var& var) { return {var}; }
inline Vars as_vars(Vars vars) { return vars; }

}  // namespace detail_

/// Takes up to eight Vars, or any number as `const Vars&`, and returns a Var or Vars.
template <class F>
concept FunctionOfVars = detail_::TakesSeparateVars<F> || std::is_invocable_v<F, const Vars&>;

namespace detail_ {

/// Calls `function` with `inputs`, separately if it takes that many, or else as one list.
template <std::size_t Count = 0, FunctionOfVars F>
Vars call_with(F&& function, const Vars& inputs, std::string_view name = "the function") {
  if constexpr (requires { function.call(inputs); }) {  // a layer
    return function.call(inputs);
  } else if constexpr (Count <= most_arguments) {
    if constexpr (takes_vars<F>(std::make_index_sequence<Count>())) {
      const auto call = [&]<std::size_t... I>(std::index_sequence<I...>) { return function(inputs[I]...); };
      if (inputs.size() == Count) return as_vars(call(std::make_index_sequence<Count>()));
    }
    return call_with<Count + 1>(function, inputs, name);
  } else if constexpr (!TakesSeparateVars<F>) {
    return as_vars(function(inputs));
  } else {
    fail(inputs.empty() ? Origin{} : inputs[0].graph().origin(), name, " does not take ", inputs.size(),
         inputs.size() == 1 ? " input" : " inputs");
  }
}

}  // namespace detail_
}  // namespace cotan
