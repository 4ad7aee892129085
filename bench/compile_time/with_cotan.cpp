// The program whose compile time bench/compare measures. with_libtorch.cpp takes the same steps.
#include <cotan/cotan.hpp>
#include <iostream>

using namespace cotan;

int main() {
  const Dataset batch(randn({64, 8}, /*seed=*/1), rand_integers({64}, 2, /*seed=*/2));
  const Sequential net{Linear(32), BatchNorm(), ReLU(), Linear(2)};
  Trainer trainer(net, SoftmaxCrossEntropy(), Adam({.rate = 1e-2}));
  double loss = 0;
  for (int step = 0; step < 100; ++step) loss = trainer.step(batch);
  std::cout << "loss " << loss << '\n';
}
