#include <cxxabi.h>

#include <cotan/engine/apply.hpp>
#include <cotan/engine/detail/shapes.hpp>
#include <cotan/engine/primitives.hpp>

namespace cotan {

Index Adjoint::checked(Index i, const Vars& list, const char* what) const {
  if (i < 0 || i >= std::ssize(list))
    fail(y_[0].graph().describe(y_[0].node()), ": bprop asks for ", what, " ", i, ", and there is none");
  return i;
}

Var Adjoint::dy(Index i) const { return has_dy(i) ? dy_[i] : full_like(y(i), 0); }

Shape Stacks::stacked(const Shape& shape) const { return prepended(samples_, shape); }

Var Stacks::x(Index i) const { return broadcast_to(given(i), stacked(x_type(i).shape)); }

Vars Stacks::inputs() const {
  Vars all;
  for (Index i = 0; i < std::ssize(given_); ++i) all.push_back(x(i));
  return all;
}

}  // namespace cotan

namespace cotan::detail_ {

std::string full_name(const std::type_info& type) {
  const std::unique_ptr<char, void (*)(void*)> readable(abi::__cxa_demangle(type.name(), nullptr, nullptr, nullptr),
                                                        std::free);
  return readable ? readable.get() : type.name();
}

std::string short_name(const std::type_info& type) {
  const std::string name = full_name(type);
  const std::size_t scope = name.rfind("::", name.find('<'));
  return scope == std::string::npos ? name : name.substr(scope + 2);
}

DType element_dtype(const Types& inputs, const Types& outputs) {
  for (const Types* types : {&inputs, &outputs}) {
    for (const Type& type : *types) {
      if (is_floating(type.dtype)) return type.dtype;
    }
  }
  return DType::f32;
}

bool any_half(const Types& types) { return std::ranges::any_of(types, is_half, &Type::dtype); }

void cannot_call(const char* member) { fail("its member must be declared as: ", member, " const"); }

}  // namespace cotan::detail_
