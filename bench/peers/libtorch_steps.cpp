// Times one workload in LibTorch, where Python's overhead would matter: libtorch_steps WORKLOAD THREADS
#include <torch/torch.h>

#include <algorithm>
#include <chrono>
#include <cstdio>
#include <cstdlib>
#include <iostream>
#include <map>
#include <numbers>

namespace nn = torch::nn;

namespace {

struct Workload {
  std::vector<std::int64_t> shape, channels, widths;
};

/// For inference, batch norm is folded: the layers before it have a bias instead.
nn::Sequential network(const Workload& workload, bool folded) {
  nn::Sequential net;
  std::int64_t inputs = workload.shape[1];
  for (const std::int64_t channels : workload.channels) {
    net->push_back(nn::Conv2d(nn::Conv2dOptions(std::exchange(inputs, channels), channels, 3).padding(1).bias(folded)));
    if (!folded) net->push_back(nn::BatchNorm2d(channels));
    net->push_back(nn::ReLU());
    net->push_back(nn::MaxPool2d(2));
  }
  if (!workload.channels.empty()) {
    net->push_back(nn::Flatten());
    inputs *= 49;
  }
  for (const std::int64_t width : workload.widths) {
    net->push_back(nn::Linear(nn::LinearOptions(std::exchange(inputs, width), width).bias(folded)));
    if (!folded) net->push_back(nn::BatchNorm1d(width));
    net->push_back(nn::ReLU());
  }
  net->push_back(nn::Linear(inputs, 10));
  return net;
}

void report(const std::string& name, const std::function<void()>& step) {
  using Clock = std::chrono::steady_clock;
  for (int i = 0; i < 5; ++i) step();
  std::vector<double> times;
  for (const auto end = Clock::now() + std::chrono::milliseconds(1500); Clock::now() < end;) {
    const auto start = Clock::now();
    step();
    times.push_back(std::chrono::duration<double, std::micro>(Clock::now() - start).count());
  }
  std::ranges::sort(times);
  std::cout << R"({"workload": ")" << name << R"(", "step_us": )" << times[times.size() / 2] << R"(, "p99_us": )"
            << times[times.size() * 99 / 100] << "}\n";
  if (std::cout.flush()) return;
  std::perror("error: cannot write to standard output");
  std::exit(1);
}

/// The update of examples/sac_agent.hpp.
class SoftActorCritic {
 public:
  void learn(const torch::Tensor& rows) {
    const std::vector<torch::Tensor> column = rows.split({3, 1, 1, 3}, 1);
    torch::Tensor goal;
    {
      const torch::NoGradGuard fixed;
      const auto [action, log_probability] = choose(column[3]);
      goal = column[2] + 0.98 * (lower_value(targets_, column[3], action) - log_temperature_.exp() * log_probability);
    }
    const torch::Tensor both = torch::cat({column[0], column[1]}, 1);
    critic_adam_.zero_grad();
    (torch::mse_loss(critics_[0]->forward(both), goal) + torch::mse_loss(critics_[1]->forward(both), goal)).backward();
    critic_adam_.step();

    const auto [action, log_probability] = choose(column[0]);
    const torch::Tensor losses = log_temperature_.exp().detach() * log_probability -
                                 lower_value(critics_, column[0], action) -
                                 log_temperature_ * (log_probability - 1).detach();
    actor_adam_.zero_grad();
    losses.mean().backward({}, {}, false, of_policy_);
    actor_adam_.step();

    const torch::NoGradGuard fixed;
    torch::_foreach_lerp_(of_targets_, of_critics_, 0.02);
  }

 private:
  using Twins = std::array<nn::Sequential, 2>;
  using Tensors = std::vector<torch::Tensor>;

  static nn::Sequential mlp(std::int64_t inputs, std::int64_t outputs) {
    nn::Sequential net(nn::Linear(inputs, 64), nn::ReLU(), nn::Linear(64, 64), nn::ReLU(), nn::Linear(64, outputs));
    return net;
  }

  static Tensors joined(Tensors first, const Tensors& second) {
    first.insert(first.end(), second.begin(), second.end());
    return first;
  }

  static torch::Tensor lower_value(Twins& twins, const torch::Tensor& state, const torch::Tensor& action) {
    const torch::Tensor both = torch::cat({state, action}, 1);
    return torch::minimum(twins[0]->forward(both), twins[1]->forward(both));
  }

  std::pair<torch::Tensor, torch::Tensor> choose(const torch::Tensor& state) {
    const Tensors halves = actor_->forward(state).chunk(2, 1);
    const torch::Tensor log_deviation = halves[1].clamp(-5, 2);
    const torch::Tensor noise = torch::randn_like(log_deviation);
    const torch::Tensor u = halves[0] + log_deviation.exp() * noise;
    const torch::Tensor gaussian = -0.5 * noise.square() - log_deviation - 0.5 * std::log(2 * std::numbers::pi);
    return {u.tanh(), (gaussian - 2 * (std::numbers::ln2 - u - torch::softplus(-2 * u))).sum(1, true)};
  }

  nn::Sequential actor_ = mlp(3, 2);
  Twins critics_{mlp(4, 1), mlp(4, 1)}, targets_{mlp(4, 1), mlp(4, 1)};
  torch::Tensor log_temperature_ = torch::zeros({}, torch::requires_grad());
  Tensors of_policy_ = joined(actor_->parameters(), {log_temperature_});
  Tensors of_critics_ = joined(critics_[0]->parameters(), critics_[1]->parameters());
  Tensors of_targets_ = joined(targets_[0]->parameters(), targets_[1]->parameters());
  torch::optim::Adam critic_adam_{of_critics_}, actor_adam_{of_policy_};
};

}  // namespace

int main(int argc, char** argv) {
  const std::map<std::string, Workload> workloads{{"tiny", {{32, 16}, {}, {32, 32}}},
                                                  {"mlp", {{128, 784}, {}, {256, 128}}},
                                                  {"odd_tiny", {{19, 13}, {}, {17, 17}}},
                                                  {"odd_mlp", {{101, 300}, {}, {100, 50}}},
                                                  {"infer_tiny", {{1, 16}, {}, {32, 32}}},
                                                  {"infer_mlp", {{1, 784}, {}, {256, 128}}},
                                                  {"infer_cnn", {{1, 1, 28, 28}, {32, 64}, {128}}}};
  if (argc != 3) return 2;
  const std::string name = argv[1];
  at::Context::setFlushDenormal(true);  // as cotan does, and before any thread starts, so that all inherit it
  torch::set_num_threads(std::stoi(argv[2]));
  if (name == "sac") {
    SoftActorCritic agent;
    report(name, [&, rows = torch::randn({128, 8})] { agent.learn(rows); });
    return 0;
  }
  if (!workloads.contains(name)) return 2;
  const Workload& workload = workloads.at(name);
  nn::Sequential net = network(workload, name.starts_with("infer_"));
  const torch::Tensor x = torch::randn(workload.shape);
  if (name.starts_with("infer_")) {
    const c10::InferenceMode mode;
    report(name, [&] { net->forward(x); });
    return 0;
  }
  const torch::Tensor labels = torch::randint(10, {workload.shape[0]}, torch::kLong);
  torch::optim::SGD sgd(net->parameters(), torch::optim::SGDOptions(1e-3).momentum(0.9));
  torch::optim::Adam adam(net->parameters());
  torch::optim::Optimizer& optimizer = name.starts_with("odd_") ? static_cast<torch::optim::Optimizer&>(adam) : sgd;
  report(name, [&] {
    optimizer.zero_grad();
    nn::functional::cross_entropy(net->forward(x), labels).backward();
    optimizer.step();
  });
}
