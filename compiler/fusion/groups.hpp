// Gathers elementwise nodes into loops, in one walk. A group is *open* while nothing outside it has read one of its
// values. Open groups feed nothing, so joining two of them never makes a cycle. Any other node closes all groups, which
// keeps the steps in about the user's order, and so the lifetimes short.
#pragma once

#include <cotan/compiler/fusion/fused.hpp>
#include <cotan/compiler/fusion/views.hpp>

namespace cotan::detail_ {

/// The steps in order. It may add constants to the graph.
std::vector<FusedStep> find_groups(const Graph& graph, const std::vector<std::optional<Stage>>& stages,
                                   const Views& views);

/// Joins each loop to the product, convolution or norm whose result it reads, where `takes_epilogue` allows that.
void attach_epilogues(std::vector<FusedStep>& steps, const Graph& graph, const std::vector<Id>& roots,
                      const std::function<bool(const OpPtr&)>& takes_epilogue);

}  // namespace cotan::detail_
