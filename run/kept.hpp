// The results of prologues, such as folded and packed weights. Most do not depend on the batch, so the programs that
// share an arena keep one copy: two values are the same if equal ops compute them from the same values.
#pragma once

#include <cotan/compiler/plan.hpp>
#include <cotan/run/machine.hpp>
#include <unordered_map>

namespace cotan::detail {

struct Kept {
  std::shared_ptr<std::byte> memory;
  /// Of the parameters that it was computed from. There is none while it holds no result.
  std::optional<std::uint64_t> stamp{};
};

/// A step of a prologue, or a parameter or a constant that one reads.
struct Recipe {
  /// An output of another recipe, which every program that has this one has too.
  using Value = std::pair<Recipe*, Id>;

  OpPtr op;
  std::vector<Value> inputs;
  Types types;  ///< of the inputs, and then of the outputs
  std::vector<std::weak_ptr<Kept>> outputs;
};

/// By their hashes.
using Recipes = std::unordered_multimap<std::uint64_t, std::weak_ptr<Recipe>>;

/// One program's share.
class KeptValues {
 public:
  /// It takes what it can from the programs that have left recipes in `shared`, and allocates the rest.
  KeptValues(const Plan& plan, Machine& machine, Recipes* shared);

  /// Null for a buffer of another place.
  Kept* operator[](Id buffer) const { return of_buffer_[buffer].get(); }
  void forget_results() const;

 private:
  std::vector<Recipe::Value> find_recipes(const Plan& plan, Recipes& shared);
  Recipe* find_or_add(Recipe wanted, Recipes& shared);

  std::vector<std::shared_ptr<Kept>> of_buffer_;
  std::vector<std::shared_ptr<Recipe>> recipes_;
};

}  // namespace cotan::detail
