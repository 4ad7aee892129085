// Learns to guess the next byte of a text with an LSTM, a GRU or a transformer. It trains on short windows, and then
// writes a text of its own as a stream: one byte a call, with the predictor keeping what the model remembers.
#include <cotan/cotan.hpp>
#include <fstream>
#include <iomanip>
#include <iostream>
#include <random>
#include <set>

#include "command_line.hpp"

using namespace cotan;

namespace {

struct Settings {
  std::string file;
  std::string model = "lstm";
  std::string save = "language_model.safetensors";
  Index steps = 2000;
  Index seed = 0;
  Index sample = 400;
};

constexpr Index window = 64;

/// A text, and the different bytes in it. A byte's token is its place among those.
struct Text {
  explicit Text(const std::string& path) {
    std::ifstream file(path, std::ios::binary);
    require(file && !std::filesystem::is_directory(path), "cannot read the text '", path, "'");
    bytes.assign(std::istreambuf_iterator<char>(file), {});
    require(bytes.size() >= 10, path, ": a text needs at least 10 bytes, and this has ", bytes.size());
    const std::set<char> different(bytes.begin(), bytes.end());
    alphabet.assign(different.begin(), different.end());
  }

  Index token(Index place) const { return static_cast<Index>(alphabet.find(bytes[place])); }

  /// A window from each start. Its labels are the bytes that come next, and from `end` on they are to be ignored.
  Dataset windows(const std::vector<Index>& starts, Index end) const {
    const auto tokens = [&](Index ahead, Index padding) {
      return generate({DType::i64, {std::ssize(starts), window}}, [&](Index i) {
        const Index place = starts[i / window] + i % window + ahead;
        return place < end ? token(place) : padding;
      });
    };
    return {tokens(0, 0), tokens(1, padding_label)};
  }

  std::string bytes, alphabet;
};

Layer make_model(const std::string& kind, Index tokens) {
  if (kind == "lstm") return Sequential{Embedding(tokens, 32), LSTM(128), Linear(tokens)};
  if (kind == "gru") return Sequential{Embedding(tokens, 32), GRU(128), Linear(tokens)};
  require(kind == "transformer", "the model must be lstm, gru or transformer, not '", kind, "'");
  // With rotary positions and a window, it can stream for longer than it was trained for.
  const TransformerEncoderLayer block(
      4, 512, {.causal = true, .window = window, .rotary = RotaryOptions(), .dropout = 0, .norm_first = true});
  return Sequential{Embedding(tokens, 128), TransformerStack(block, 2, LayerNorm()), Linear(tokens)};
}

/// Trains on random windows of the text before `split`, and returns the loss on the rest.
double train(const Layer& model, const Text& text, Index split, const Settings& settings) {
  const bool recurrent = settings.model != "transformer";
  const double rate = recurrent ? 1e-2 : 3e-3;
  const Adam optimizer({.rate = rate}, {.clip_norm = 1});
  const Schedule schedule = warm_up(settings.steps / 20, cosine_decay());
  const auto seed = static_cast<std::uint64_t>(settings.seed);
  Trainer trainer(model, SoftmaxCrossEntropy({.ignore = padding_label}), optimizer, {.seed = seed});
  for (Index step = 0; step < settings.steps; ++step) {
    const Tensor starts =
        rand_integers({recurrent ? 32 : 16}, std::max<Index>(split - window, 1), Stream(seed).bits(step));
    optimizer.set_rate(rate * schedule(step, settings.steps));
    const double loss = trainer.step(text.windows(starts.to_vector<Index>(), split));
    if (step % 100 == 0) std::cerr << "step " << step << ", loss " << loss << '\n';
  }
  std::vector<Index> starts;
  for (Index start = split - 1; start < std::ssize(text.bytes) - 1; start += window) starts.push_back(start);
  return trainer.evaluate(text.windows(starts, std::ssize(text.bytes)), 64).loss;
}

std::string write_sample(const Layer& model, const Text& text, const Settings& settings) {
  Predictor predictor(Sequential{model, Softmax()}, {.stream = true});
  std::mt19937_64 random(settings.seed);
  std::array<Index, 1> token{text.token(0)};
  std::vector<float> chances(text.alphabet.size());
  std::string sample;
  while (std::ssize(sample) < settings.sample) {
    sample += text.alphabet[token[0]];
    predictor.run({{{1, 1}, token}}, {chances});  // one sample, one step
    token[0] = std::discrete_distribution<Index>(chances.begin(), chances.end())(random);
  }
  return sample;
}

void learn(const Settings& settings) {
  require(!settings.file.empty(), "name a text file to learn from");
  require(settings.steps > 0, "there must be at least one step, not ", settings.steps);
  const Text text(settings.file);
  const std::filesystem::path save = std::filesystem::absolute(settings.save);
  require(is_directory(save.parent_path()), "cannot save to ", settings.save, ": there is no such folder");
  require(!exists(save) || !equivalent(save, settings.file), "cannot save to ", settings.save, ": that is the text");

  const Layer model = make_model(settings.model, std::ssize(text.alphabet));
  const double loss = train(model, text, std::ssize(text.bytes) * 9 / 10, settings);
  TensorFile weights = weights_of(model);
  for (const unsigned char byte : text.alphabet) weights.metadata["bytes"] += message(int{byte}, " ");
  write_safetensors(save, weights);
  std::cerr << "saved " << settings.save << '\n';
  std::cout << write_sample(model, text, settings) << "\ntest loss " << std::fixed << std::setprecision(4) << loss
            << '\n';
}

}  // namespace

int main(int argc, char** argv) {
  Settings settings;
  return run(argc, argv,
             "Learns the first nine tenths of a text, prints a sample, and then the nats a byte on the rest.",
             {{"file", &settings.file, "The text"},
              {"--model", &settings.model, "lstm, gru or transformer"},
              {"--steps", &settings.steps, "Batches to train on"},
              {"--seed", &settings.seed, "Decides the first weights, the batches and the sample"},
              {"--sample", &settings.sample, "Bytes to write"},
              {"--save", &settings.save, "The safetensors file for the weights"}},
             [&] { learn(settings); });
}
