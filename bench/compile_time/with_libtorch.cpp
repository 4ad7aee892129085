// The same steps as with_cotan.cpp, in LibTorch.
#include <torch/torch.h>

#include <iostream>

namespace nn = torch::nn;

int main() {
  const torch::Tensor x = torch::randn({64, 8});
  const torch::Tensor labels = torch::randint(2, {64}, torch::kLong);
  nn::Sequential net(nn::Linear(8, 32), nn::BatchNorm1d(32), nn::ReLU(), nn::Linear(32, 2));
  torch::optim::Adam adam(net->parameters(), 1e-2);
  torch::Tensor loss;
  for (int step = 0; step < 100; ++step) {
    adam.zero_grad();
    loss = nn::functional::cross_entropy(net->forward(x), labels);
    loss.backward();
    adam.step();
  }
  std::cout << "loss " << loss.item<double>() << '\n';
}
