// A graph network that predicts the energy of molecules, and is trained on forces. A force is the energy's gradient, so
// training takes a second derivative. Molecules of different sizes share a batch as one graph: a list of all atoms,
// and a list of the pairs within each molecule. Both lists have a fixed length, so one program serves every batch.
#include <cotan/cotan.hpp>
#include <iostream>

#include "command_line.hpp"

using namespace cotan;

namespace {

constexpr Index atoms = 96;
constexpr Index largest_molecule = 8;
constexpr Index pairs = atoms * (largest_molecule - 1);
constexpr Index features = 32;

struct Molecules {
  Graph graph;
  Var positions = graph.input("positions", {atoms, 3});
  Var elements = graph.input("elements", {atoms}, DType::i64);
  Var senders = graph.input("senders", {pairs}, DType::i64);
  Var receivers = graph.input("receivers", {pairs}, DType::i64);

  /// [pairs, 1]
  Var distances() const {
    return vector_norm(gather(positions, 0, senders) - gather(positions, 0, receivers), 1, {.keep_axes = true});
  }

  /// What each atom gets from its neighbours. The pairs that only fill the list join atom 0 to itself.
  Var received(const Var& messages) const {
    return segment_sum(where(reshape(equal(senders, receivers), {pairs, 1}), 0, messages), receivers, atoms);
  }

  /// No pair joins two molecules, so the gradient of their total energy is that of each one's own.
  Var forces(const Var& energies) const { return -gradient(sum(energies), positions); }

  /// New molecules of 2 to 8 atoms of two elements, near the corners of a cube.
  void draw(Program& program, std::uint64_t seed) const {
    const Tensor sizes = rand_integers({atoms}, largest_molecule - 1, 3 * seed);
    Tensor places = rand_uniform({atoms, 3}, -0.15, 0.15, 3 * seed + 1);
    std::vector<Index> from;
    std::vector<Index> to;
    for (Index first = 0, size = 0; first < atoms; first += size) {
      size = std::min(2 + static_cast<Index>(sizes(first)), atoms - first);
      for (Index i = 0; i < size; ++i) {
        for (int axis = 0; axis < 3; ++axis) places.view<float>()(first + i, axis) += static_cast<float>(i >> axis & 1);
        for (Index j = 1; j < size; ++j) {
          from.push_back(first + (i + j) % size);
          to.push_back(first + i);
        }
      }
    }
    from.resize(pairs);
    to.resize(pairs);
    program.set(positions, places);
    program.set(elements, rand_integers({atoms}, 2, 3 * seed + 2));
    program.set(senders, from);
    program.set(receivers, to);
  }
};

/// Stands in for quantum chemistry: pairs repel, and each atom binds by the root of the density round it.
Var true_energies(const Molecules& m) {
  const Var weight = reshape(1 + cast(gather(m.elements, 0, m.senders), DType::f32), {pairs, 1});
  const Var near = exp(2 * (1 - m.distances()));
  return m.received(0.25 * square(near)) - sqrt(0.1 + m.received(weight * near));
}

/// As in SchNet, a message is the sender's features times a filter that depends on the distance.
struct Network {
  Embedding start{2, features};
  std::vector<Layer> filters{smooth_layers(features), smooth_layers(features)};
  std::vector<Layer> updates{smooth_layers(features), smooth_layers(features)};
  Layer energy = smooth_layers(1);

  /// With ReLU the forces would jump.
  static Layer smooth_layers(Index outputs) { return Sequential{Linear(features), SiLU(), Linear(outputs)}; }

  Var energies(const Molecules& m) const {
    const Var shells = exp(-square(5 * (m.distances() - arange(m.graph, 0.5, 2.5, 0.125, DType::f32))));
    Var h = start(m.elements);
    for (std::size_t i = 0; i < filters.size(); ++i)
      h += updates[i](m.received(filters[i](shells) * gather(h, 0, m.senders)));
    return energy(h);
  }

  Parameters parameters() const {
    return Sequential{start, Sequential(filters), Sequential(updates), energy}.parameters();
  }
};

void learn_forces(Index steps) {
  const Network network;
  const Molecules molecules;
  const Var truth = molecules.forces(true_energies(molecules));
  const Var loss = squared_error(molecules.forces(network.energies(molecules)), truth) / mean(square(truth));
  const Adam adam;
  Program train =
      adam.minimize(loss, network.parameters(), {.unreached = Unreached::zeros});  // the last bias moves no force
  for (Index step = 0; step < steps; ++step) {
    molecules.draw(train, /*seed=*/step + 1);
    adam.set_rate(5e-3 * cosine_decay()(step, steps));
    train.fprop();
    if (step % 1000 == 0) std::cerr << "step " << step << ", loss " << train.value(loss).item() << '\n';
  }

  Program test = compile(loss);
  molecules.draw(test, /*seed=*/0);
  test.fprop();
  std::cout << "relative error of the forces in new molecules " << std::sqrt(test.value(loss).item()) << '\n';
}

}  // namespace

int main(int argc, char** argv) {
  Index steps = 5000;
  return run(argc, argv, "Trains a graph network on the forces in small molecules, and prints its error.",
             {{"--steps", &steps, "Steps of Adam"}}, [&] { learn_forces(steps); });
}
