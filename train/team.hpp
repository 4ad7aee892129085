// The processes that train one model together, each on its part of every batch. `Team()` is one process alone, and
// `mpi_world()` gives the ranks of an MPI job. Every rank must make the same calls in the same order.
#pragma once

#include <cotan/engine/graph.hpp>

namespace cotan {

class Team {
 public:
  /// What a team needs of a message-passing library.
  struct Link {
    int rank = 0;
    int ranks = 1;
    /// This rank's share of its host's cores.
    int cores = std::numeric_limits<int>::max();
    /// Replaces f32, f64 or i64 elements by their sums over all ranks. It throws rather than wait for a rank that is
    /// gone.
    std::function<void(void* elements, const Type& type)> sum = [](void*, const Type&) {};
  };

  Team() : Team(Link()) {}
  explicit Team(Link link) : link_(std::make_shared<Data>(std::move(link))) {}

  int rank() const { return link_->rank; }
  int ranks() const { return link_->ranks; }
  int cores() const { return link_->cores; }

  /// Differentiable ops, which take the loss to be the sum of all ranks' losses. The gathered values have a new first
  /// axis that counts the ranks.
  Var all_sum(const Operand& x) const;
  Var all_gather(const Operand& x) const;

  /// The same outside a graph.
  Tensor all_sum(Tensor value) const;
  /// Rank 0's value.
  Tensor broadcast(const Tensor& value) const;
  /// Overwrites those that have a value with rank 0's.
  void broadcast(const Parameters& parameters) const;

  /// This rank's even share of a batch, for GraphOptions. In such a graph batch norm is synchronized, dropout draws as
  /// it would on the whole batch, and `minimize` sums the gradients. Divide the rank's summed loss by `total`.
  Shard shard(Index total) const;

  /// What this rank has contributed to sums so far.
  struct Traffic {
    Index exchanges = 0;
    Index bytes = 0;
  };
  Traffic traffic() const { return link_->traffic; }

 private:
  struct Data : Link {
    explicit Data(Link link) : Link(std::move(link)) {}

    Traffic traffic{};
    std::mutex exchanging;
  };
  struct AllSum;

  void exchange(void* elements, const Type& type) const;

  std::shared_ptr<Data> link_;
};

namespace detail_ {
/// An error on every rank unless they all give the same `description`.
void require_same(const Team& team, const std::string& description, const std::string& what);
/// Whether it is true on any rank.
bool on_any_rank(const Team& team, bool condition);
}  // namespace detail_

}  // namespace cotan
