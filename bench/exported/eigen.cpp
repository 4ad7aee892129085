#include "eigen.hpp"

// GCC 12 wrongly finds uninitialized values in its own AVX-512 intrinsics.
#if defined(__GNUC__) && !defined(__clang__)
#pragma GCC diagnostic ignored "-Wmaybe-uninitialized"
#pragma GCC diagnostic ignored "-Wuninitialized"
#endif

#include <Eigen/Core>

namespace {

using Weights = std::function<const float*(const std::string&)>;

template <int Size>
using Column = Eigen::Matrix<float, Size, 1>;

template <int Outputs, int Inputs>
struct Dense {
  Dense(const Weights& weights, const std::string& layer, const std::string& suffix = "")
      : weight(
            Eigen::Map<const Eigen::Matrix<float, Inputs, Outputs>>(weights(layer + ".weight" + suffix)).transpose()),
        bias(weights(layer + ".bias" + suffix)) {}

  /// The lazy product is unrolled, and at these sizes faster than the general one.
  Column<Outputs> operator()(const Column<Inputs>& x) const { return weight.lazyProduct(x) + bias; }

  Eigen::Matrix<float, Outputs, Inputs> weight;
  Column<Outputs> bias;
};

constexpr int width = 16;

template <int Gates>
struct Cell {
  explicit Cell(const Weights& weights)
      : input(weights, "0", "_ih_l0"), state(weights, "0", "_hh_l0"), head(weights, "1") {}

  Dense<Gates * width, 1> input;
  Dense<Gates * width, width> state;
  Dense<1, width> head;
  Column<width> h = Column<width>::Zero();
  Column<width> c = Column<width>::Zero();
};

template <class Gates>
auto gate(const Gates& gates, int number) {
  return gates.template segment<width>(number * width).array();
}

}  // namespace

Inference in_eigen(const std::string& name, const Weights& weights) {
  if (name == "tiny") {
    return [a = Dense<32, 16>(weights, "0"), b = Dense<32, 32>(weights, "2"), c = Dense<10, 32>(weights, "4")](
               const float* x, float* y) { Column<10>::Map(y) = c(b(a(Column<16>(x)).cwiseMax(0)).cwiseMax(0)); };
  }
  if (name == "gru") {
    return [cell = Cell<3>(weights)](const float* x, float* y) mutable {
      const Column<3 * width> a = cell.input(Column<1>(*x));
      const Column<3 * width> b = cell.state(cell.h);
      const Column<width> fresh = (gate(a, 2) + (gate(a, 0) + gate(b, 0)).logistic() * gate(b, 2)).tanh();
      cell.h = fresh.array() + (gate(a, 1) + gate(b, 1)).logistic() * (cell.h - fresh).array();
      *y = cell.head(cell.h)[0];
    };
  }
  return [cell = Cell<4>(weights)](const float* x, float* y) mutable {
    const Column<4 * width> gates = cell.input(Column<1>(*x)) + cell.state(cell.h);
    cell.c = gate(gates, 1).logistic() * cell.c.array() + gate(gates, 0).logistic() * gate(gates, 2).tanh();
    cell.h = gate(gates, 3).logistic() * cell.c.array().tanh();
    *y = cell.head(cell.h)[0];
  };
}
