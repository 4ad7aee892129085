#include <cotan/layers/activations.hpp>
#include <cotan/layers/initializers.hpp>
#include <cotan/ops/movement.hpp>

namespace cotan {
namespace {

struct PReLUBody {
  PReLUOptions options;
  Parameter slope{};

  void members(Members& list) { list("weight", slope); }
  Var forward(const Var& x) const {
    const Index count = options.axis ? x.size(*options.axis) : 1;
    Shape along = Shape::filled(x.rank(), 1);
    if (options.axis) along[resolve_axes({*options.axis}, x.rank())[0]] = count;
    return leaky_relu(
        x, reshape(x.graph().parameter(slope, {x.dtype(), {count}}, init::constant(options.initial_slope)), along));
  }
};

}  // namespace

ReLU::ReLU() : Layer([](const Var& x) { return relu(x); }, "ReLU") {}
LeakyReLU::LeakyReLU(double slope) : Layer([=](const Var& x) { return leaky_relu(x, slope); }, "LeakyReLU") {}
ELU::ELU(double alpha) : Layer([=](const Var& x) { return elu(x, alpha); }, "ELU") {}
GELU::GELU(Gelu form) : Layer([=](const Var& x) { return gelu(x, form); }, "GELU") {}
SiLU::SiLU() : Layer([](const Var& x) { return silu(x); }, "SiLU") {}
Softplus::Softplus() : Layer([](const Var& x) { return softplus(x); }, "Softplus") {}
Tanh::Tanh() : Layer([](const Var& x) { return tanh(x); }, "Tanh") {}
Sigmoid::Sigmoid() : Layer([](const Var& x) { return sigmoid(x); }, "Sigmoid") {}
Softmax::Softmax(Index axis) : Layer([=](const Var& x) { return softmax(x, axis); }, "Softmax") {}
LogSoftmax::LogSoftmax(Index axis) : Layer([=](const Var& x) { return log_softmax(x, axis); }, "LogSoftmax") {}
PReLU::PReLU(const PReLUOptions& options) : Layer(PReLUBody{options}, "PReLU") {}

}  // namespace cotan
