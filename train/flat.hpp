// Parameters as one vector of doubles, for solvers from elsewhere. They follow each other in the order of the list,
// each in row-major order.
#pragma once

#include <cotan/ops/gradient.hpp>

namespace cotan {

std::vector<double> parameters_to_vector(const Parameters& parameters);

/// It allocates nothing. A vector of another length is an error, and changes nothing.
void vector_to_parameters(std::span<const double> vector, const Parameters& parameters);

/// The gradient of the loss in the same order, as one f64 Var.
Var flat_gradient(const Operand& loss, const Parameters& parameters, const GradientOptions& options = {});

}  // namespace cotan
