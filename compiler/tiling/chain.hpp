// A chain is some nodes that an axis passes through, usually the batch's. So a *tile*, which is a part of that axis,
// can go through all of them on its own.
#pragma once

#include <cotan/compiler/target.hpp>
#include <cotan/engine/detail/follow.hpp>

namespace cotan::detail_ {

struct Link {
  /// There is none if the node cannot work on a tile of this axis.
  static std::optional<Link> along(const Graph& graph, const Node& node, std::size_t input, AxisPlace place,
                                   const Target& target);

  const Node* node;
  Passage passage;
  /// The length of the axis in each operand, or 0 where there is none.
  std::vector<Index> input_lengths, output_lengths;
  /// Whether it has a kernel of its own. The others fuse with their neighbours.
  bool is_kernel;
};

/// Where windows slide along the axis, a tile also takes some of its neighbours' rows. Near its ends it then computes
/// *spoilt* values, for which it has not seen all that they depend on. Those are dropped.
class Chain {
 public:
  void add(const Link& link);

  /// The axis falls into so many equal rows in every operand, and would with one more link. A tile has some of them.
  Index rows() const { return rows_; }
  Index rows_with(const Link& link) const;

  /// How many positions at each end of a link's output are spoilt, and how many rows cover those of all links.
  Index spoilt_in(const Link& link, std::size_t output) const;
  bool reads_spoilt(const Link& link) const {
    return std::ranges::any_of(link.node->inputs, [&](Id input) { return spoilt_.contains(input); });
  }
  Index overlap() const { return (worst_ * rows_ + worst_length_ - 1) / worst_length_; }

  std::vector<Link> links;
  Index tiles = 1;

 private:
  Index rows_ = 0;
  std::unordered_map<Id, Index> spoilt_;
  Index worst_ = 0, worst_length_ = 1;  // of the value that has the largest share spoilt
};

}  // namespace cotan::detail_
