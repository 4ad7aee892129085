// A graph is an append-only list of nodes that name their inputs by index, so creation order is a topological order
// and nothing recurses. Nodes hold no buffers: `compile` turns a graph into a program that does. Graph and Var are
// shared handles that keep the graph alive. One thread builds a graph at a time, but several may compile it.
#pragma once

#include <cotan/engine/parameter.hpp>
#include <cotan/engine/stream_state.hpp>
#include <mutex>
#include <optional>
#include <source_location>

namespace cotan {

class Op;
class Var;
using OpPtr = std::shared_ptr<const Op>;
using Vars = std::vector<Var>;
using Line = std::source_location;

enum class Phase : std::uint8_t { train, inference };

/// Where a node comes from: the user's line, and the path of the layer that made it, if one did.
struct Origin {
  Line line{};
  std::shared_ptr<const std::string> path{};
  /// For a node of a backward pass, the user's op that it is part of a gradient of.
  OpPtr differentiated{};
};

/// As in "main.cpp:12: layer body.0: ", ready to start a message.
std::ostream& operator<<(std::ostream& stream, const Origin& origin);

/// Values and nodes are each numbered from 0 in the order of their creation.
using Id = std::int32_t;

struct Node {
  OpPtr op;
  std::span<const Id> inputs;
  Id first_output = 0;
  Id output_count = 0;
  Origin origin;
};

/// One process's part of a batch that several share. Team::shard makes it.
struct Shard {
  int rank = 0;
  int ranks = 1;
  /// The graph sees `count` samples from number `first`, of `total`.
  Index first = 0;
  Index count = 0;
  Index total = 0;
  /// Adds up a value over all processes.
  std::function<Var(const Var&)> sum{};
  /// For each random draw in turn, its shape for the whole batch. A trainer supplies this. Without it, the samples are
  /// taken to lie along the first axis of size `count`, or else along axis 0 if `count` divides that.
  std::function<Shape(const Shape& own)> next_draw{};
};

struct GraphOptions {
  /// Decides the initial values of the parameters that get their shapes in this graph.
  std::uint64_t seed = 0;
  Id max_nodes = 20'000'000;
  std::optional<Shard> shard{};
  /// With this, a layer's inputs are the next block of a stream, and it goes on from where the last block ended.
  std::optional<StreamState> stream{};
};

class Graph;
namespace detail_ {
/// Compiling adds the nodes of the gradients, and holds this meanwhile.
std::unique_lock<std::recursive_mutex> lock(const Graph& graph);
struct GraphContext;
GraphContext& context_of(const Graph& graph);
}  // namespace detail_

class Graph {
 public:
  explicit Graph(Phase phase = Phase::train, const GraphOptions& options = {});

  Phase phase() const;
  const GraphOptions& options() const;

  /// A value that is set before each run.
  Var input(std::string name, const Shape& shape, DType dtype = DType::f32, Line line = Line::current()) const;

  Var constant(Tensor value) const;
  Var constant(double value, DType dtype) const;

  /// The parameter's value, after the updates declared so far.
  Var parameter(const Parameter& parameter, Line line = Line::current()) const;

  /// The same, creating the value if there is none. A value of another type is an error that gives both.
  Var parameter(const Parameter& parameter, const Type& type, const Initializer& initializer,
                Line line = Line::current()) const;

  /// Declares that each run of a program of this graph ends by storing `value` in `state`, unless that is frozen.
  void update(const Parameter& state, const Var& value, Line line = Line::current()) const;

  /// Whether layers are to go on from the last block. Inside the body of a `scan` they are not: their steps are others.
  bool streams() const;

  /// For a layer that streams by its own means, and whose ops then see only the block: state that is zeros when the
  /// stream starts, to read with `parameter` and to write with `update`. Each call gives another. It is not among the
  /// layer's members, and no gradient passes it.
  Parameter stream_state(const Type& type) const;

  /// The switch's position. Programs of this graph go stale when it changes.
  bool read(const Switch& setting) const;

  /// Runs the op's `setup` and appends a node. Most code calls `apply` instead.
  Vars add(const OpPtr& op, const Vars& inputs) const;

  /// Like `cotan::require`, and the message starts with the user's line and the layer.
  template <class... Parts>
  void require(bool condition, const Parts&... parts) const {
    if (!condition) fail(origin(), parts...);
  }

  bool operator==(const Graph& other) const { return data_ == other.data_; }

  // What follows serves the engine, layers, and tools that inspect a graph.

  Id node_count() const;
  Id value_count() const;
  const Node& node(Id id) const;
  Id producer(Id value) const;
  const Type& type(Id value) const;
  Var var(Id value) const;
  Vars inputs_of(const Node& node) const;
  Vars outputs_of(const Node& node) const;
  Types input_types(const Node& node) const;
  Types output_types(const Node& node) const;

  /// As in "main.cpp:12: matmul(f32[32,784], f32[784,10])".
  std::string describe(const Node& node) const;

  /// The value that a parameter has when a run starts, if this graph reads it.
  std::optional<Var> find(const Parameter& parameter) const;

  /// Each updated parameter, with its last value.
  std::vector<std::pair<Parameter, Var>> updates() const;

  /// Whether a switch has changed since this graph read it.
  bool stale() const;

  /// What new nodes are labelled with.
  const Origin& origin() const;

  /// Makes `line` the origin of new nodes, unless it lies inside cotan.
  void visit(const Line& line) const;

  class Scope;
  class Transaction;
  class Body;

 private:
  friend class Var;
  friend std::unique_lock<std::recursive_mutex> detail_::lock(const Graph& graph);
  friend detail_::GraphContext& detail_::context_of(const Graph& graph);
  struct Data;

  explicit Graph(std::nullptr_t) {}

  std::shared_ptr<Data> data_;
};

/// One output of one node.
class Var {
 public:
  /// No value. It stands for an optional operand that is left out, or for a gradient that is zero everywhere.
  Var() = default;
  /// There is no conversion to bool, under which `a > 0 && b > 0` would compile and always be true.
  bool has_value() const { return id_ >= 0; }

  const Graph& graph() const;
  Id id() const { return id_; }
  const Type& type() const { return graph().type(id_); }
  DType dtype() const { return type().dtype; }
  const Shape& shape() const { return type().shape; }
  int rank() const { return type().rank(); }
  Index size() const { return type().size(); }

  /// The size of an axis. A negative one counts from the end.
  Index size(Index axis) const;

  /// A position, and the line that it was written on, which an operator cannot take as a default argument.
  struct Position {
    Position(std::integral auto given, Line caller = Line::current()) : index(given), line(caller) {}

    Index index;
    Line line;
  };

  /// `select(x, 0, position)`. It is defined with that, among the ops.
  const Var operator[](Position position) const;  // NOLINT(readability-const-return-type): x[0] = y must not compile

  /// The node that computes this value, and one of that node's inputs.
  const Node& node() const { return graph().node(graph().producer(id_)); }
  Var input(Index i) const;

  /// Whether both are the same value of the same graph.
  bool is(const Var& other) const { return graph_ == other.graph_ && id_ == other.id_; }

 private:
  friend class Graph;
  Var(Graph graph, Id id) : graph_(std::move(graph)), id_(id) {}

  Graph graph_{nullptr};
  Id id_ = -1;
};

Types types_of(const Vars& vars);

/// Its type and what computes it, as in "Var f32[2] from main.cpp:12: tanh(f32[2])". Only a program has its elements.
std::ostream& operator<<(std::ostream& stream, const Var& var);
std::ostream& operator<<(std::ostream& stream, const Vars& vars);

/// A Var as an argument. The implicit conversion tells the graph the caller's line, which operators cannot take
/// as a default argument.
struct Operand : Var {
  Operand(const Var& var, Line line = Line::current()) : Var(var) { graph().visit(line); }
};

/// The same for one or more Vars.
struct Operands : Vars {
  Operands(Vars vars, Line line = Line::current());
  Operands(std::initializer_list<Var> vars, Line line = Line::current()) : Operands(Vars(vars), line) {}
  Operands(const Var& var, Line line = Line::current()) : Operands(Vars{var}, line) {}

  const Graph& graph() const { return front().graph(); }
};

}  // namespace cotan
