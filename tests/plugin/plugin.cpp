#include <cotan/cotan.hpp>

using namespace cotan;

struct Twice {
  Types setup(const Types& inputs) const { return {inputs[0]}; }
  Vars lower(const Vars& inputs) const { return {inputs[0] + inputs[0]}; }
};

/// Trains for a step on rows of this width, which is an error unless it is 4. Returns whether op_cast knows its op.
extern "C" [[gnu::visibility("default")]] bool use_cotan(int width) {
  const Sequential model{Linear(8), ReLU(), Linear(2)};
  const Var y = apply(Twice{}, model(Graph().input("x", {3, 4})));
  Trainer(model, SquaredError(), Adam()).step({randn({3, width}, 1), randn({3, 2}, 2)});
  return made_by<Twice>(y) != nullptr && made_by<Twice>(y.input(0)) == nullptr;
}
