#include <cotan/engine/detail/access.hpp>
#include <cotan/ops/indexing.hpp>
#include <cotan/ops/movement.hpp>
#include <cotan/train/flat.hpp>

namespace cotan {

std::vector<double> parameters_to_vector(const Parameters& parameters) {
  const detail_::Claim between_steps(parameters);
  std::vector<double> vector;
  for (const Parameter& parameter : parameters)
    std::ranges::copy(parameter.value().to_vector(), std::back_inserter(vector));
  return vector;
}

void vector_to_parameters(std::span<const double> vector, const Parameters& parameters) {
  Index count = 0;
  for (const Parameter& parameter : parameters) count += parameter.value().size();
  require(std::ssize(vector) == count, "the parameters have ", count, " elements, but the vector has ", vector.size());
  const detail_::Writing writing(parameters);
  auto next = vector.begin();
  for (const Parameter& parameter : parameters) {
    on_dtype(parameter.value().dtype(), [&]<class T>(T) {
      for (T& element : writing.view<T>(parameter)) element = convert<T>(*next++);
    });
  }
}

Var flat_gradient(const Operand& loss, const Parameters& parameters, const GradientOptions& options) {
  Vars parts = gradients(loss, parameters, options);
  for (Var& part : parts) part = cast(reshape(part, {part.size()}), DType::f64);
  return concatenate(parts, 0);
}

}  // namespace cotan
