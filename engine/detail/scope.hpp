// What layers and the engine's passes put round the nodes that they add.
#pragma once

#include <cotan/engine/graph.hpp>

namespace cotan {

/// "body" and "0" give "body.0". Either may be empty.
std::string join_path(const std::string& path, const std::string& name);

namespace detail_ {
/// Keeps other threads from giving parameters their first values, or taking those back. A transaction that gives one
/// holds it until no transaction of its graph is left, so no other thread builds on a value that may still go.
std::unique_lock<std::recursive_mutex> lock_first_values();
}  // namespace detail_

/// Sets the origin and the phase of the nodes that are added during its lifetime.
class Graph::Scope {
 public:
  Scope(const Graph& graph, Origin origin, std::optional<Phase> phase = {});
  Scope(const Scope&) = delete;
  Scope& operator=(const Scope&) = delete;
  ~Scope();

 private:
  Graph graph_;
  Origin outer_origin_;
  Phase outer_phase_;
};

/// Unless it is committed, takes back the parameters created and the updates declared during its lifetime.
class Graph::Transaction {
 public:
  explicit Transaction(const Graph& graph);
  Transaction(const Transaction&) = delete;
  Transaction& operator=(const Transaction&) = delete;
  ~Transaction();

  /// The parameters that the graph has first read since the start, except settings that it found with a value.
  Parameters newcomers() const;
  /// Those that layers have read since the start, for the first time or not.
  Parameters used() const;

  void commit() { committed_ = true; }

 private:
  Graph graph_;
  std::size_t start_;
  bool committed_ = false;
};

/// Lasts while a loop's body is traced. The body reads each parameter through a node of its own, which the loop can
/// replace by a carried value, and its updates do not reach the graph round it.
class Graph::Body {
 public:
  explicit Body(const Graph& graph);
  Body(const Body&) = delete;
  Body& operator=(const Body&) = delete;
  ~Body();

  struct State {
    Parameter parameter;
    Var before, after;
  };
  /// What the body has updated.
  std::vector<State> states() const;

 private:
  Graph graph_;
  std::size_t start_;
};

}  // namespace cotan
