#include <cotan/engine/detail/primitives.hpp>
#include <cotan/io/onnx/operators/families.hpp>

namespace cotan::detail_ {
namespace {

using Attribute = onnx::AttributeProto;

const Attribute* typed(const OnnxNode& node, std::string_view name, Attribute::AttributeType type) {
  const Attribute* found = node.attribute(name);
  require(found == nullptr || found->type() == type, "its attribute ", name, " must be of the type ",
          Attribute::AttributeType_Name(type));
  return found;
}

}  // namespace

const Var& OnnxNode::x(int i) const {
  require(optional(i).has_value(), "its input ", i, " is missing");
  return inputs[i];
}

std::optional<Tensor> OnnxNode::known(int i) const {
  if (i < 0 || !optional(i).has_value()) return std::nullopt;
  const auto* constant = made_by<Constant>(x(i));
  if (constant == nullptr)
    fail("its input '", proto.input(i), "' decides a shape or an attribute, but is known only when the model runs");
  return constant->value;
}

Index OnnxNode::whole_number(int i) const {
  require(x(i).size() == 1, "its input ", i, " must be a single number, not ", x(i).type());
  return known(i).value_or(Tensor()).to_vector<Index>()[0];
}

const Attribute* OnnxNode::attribute(std::string_view name) const {
  const auto found = std::ranges::find(proto.attribute(), name, &Attribute::name);
  return found == proto.attribute().end() ? nullptr : &*found;
}

Index OnnxNode::integer(std::string_view name, std::optional<Index> fallback) const {
  if (const Attribute* found = typed(*this, name, Attribute::INT)) return found->i();
  if (!fallback) fail("its attribute ", name, " is missing");
  return *fallback;
}

double OnnxNode::number(std::string_view name, double fallback) const {
  const Attribute* found = typed(*this, name, Attribute::FLOAT);
  return found != nullptr ? found->f() : fallback;
}

std::string OnnxNode::text(std::string_view name, const std::string& fallback) const {
  const Attribute* found = typed(*this, name, Attribute::STRING);
  return found != nullptr ? found->s() : fallback;
}

std::optional<std::vector<Index>> OnnxNode::integers(std::string_view name, int input) const {
  if (const Attribute* found = typed(*this, name, Attribute::INTS))
    return std::vector(found->ints().begin(), found->ints().end());
  const std::optional<Tensor> value = known(input);
  return value ? std::optional(value->to_vector<Index>()) : std::nullopt;
}

Dims OnnxNode::dims(std::string_view name, int input, const std::optional<Dims>& fallback) const {
  if (const auto values = integers(name, input)) return Dims(*values);
  if (!fallback) fail("its ", name, " are missing");
  return *fallback;
}

const OnnxOperators& onnx_operators() {
  static const OnnxOperators all = [] {
    using namespace operators;
    OnnxOperators table;
    for (const auto family :
         {elementwise, reductions, shapes, indexing, layers, einsum, resize, signals, recurrent, control})
      table.merge(family());
    return table;
  }();
  return all;
}

}  // namespace cotan::detail_
