#include <cotan/engine/detail/checked.hpp>
#include <cotan/engine/detail/primitives.hpp>
#include <cotan/engine/detail/scope.hpp>
#include <cotan/engine/detail/shapes.hpp>
#include <cotan/ops/indexing.hpp>
#include <cotan/ops/jacobian.hpp>
#include <cotan/ops/logic.hpp>
#include <cotan/ops/movement.hpp>
#include <cotan/ops/nodes/guard.hpp>
#include <cotan/ops/samples/flow.hpp>
#include <cotan/ops/vmap.hpp>

namespace cotan {
namespace {

Index elements_in(const Vars& vars) {
  Index count = 0;
  for (const Var& var : vars) count += var.size();
  return count;
}

/// The rows of an identity matrix over the elements of all the Vars: for each Var, a stack of its part of them.
Vars basis_of(const Vars& vars) {
  const Graph& graph = vars[0].graph();
  const Index count = elements_in(vars);
  Var row = reshape(arange(graph, count), {count, 1});
  Vars parts;
  for (const Var& var : vars) {
    parts.push_back(reshape(cast(equal(row, arange(graph, var.size())), var.dtype()), prepended(count, var.shape())));
    row -= var.size();
  }
  return parts;
}

Vars by_rows(const Var& y, const Vars& xs, const JacobianOptions& options) {
  return vmap([&](const Var& dy) { return gradients(y, xs, {{dy}, options.unreached, options.fixed}); }, basis_of({y}));
}

Vars by_columns(const Var& y, const Vars& xs, const JacobianOptions& options) {
  const Var columns = vmap(
      [&](const Vars& tangents) {
        return jvp(Operands(y), xs, tangents, {options.unreached, options.fixed});
      },
      basis_of(xs))[0];
  std::vector<Index> sizes;
  for (const Var& x : xs) sizes.push_back(x.size());
  return split(transpose(reshape(columns, {columns.size(0), y.size()})), 1, sizes);
}

Vars by_cheaper_way(const Var& y, const Vars& xs, const JacobianOptions& options) {
  if (elements_in(xs) >= y.size()) return by_rows(y, xs, options);
  try {
    return by_columns(y, xs, options);
  } catch (const Error&) {  // a bprop is a kernel. Any other fault comes again.
    return by_rows(y, xs, options);
  }
}

/// A sample alone has the Jacobian that it has in the batch only if the function keeps the samples apart.
Vars unless_mixed(Vars jacobians, const Function& function, const Vars& inputs) {
  const Graph& graph = inputs[0].graph();
  if (inputs[0].size(0) < 2) return jacobians;
  std::array<detail_::TracedBatch, 2> traces;  // for the batch, and for it twice over
  for (const Var& x : inputs) {
    traces[0].inputs.push_back(apply(detail_::Identity{}, x));  // the function may have captured x too
    traces[1].inputs.push_back(concatenate({x, x}, 0));
  }
  try {
    for (detail_::TracedBatch& trace : traces) {
      const Graph::Transaction never_committed(graph);
      trace.outputs = function(trace.inputs);
    }
  } catch (const std::exception&) {
    return jacobians;  // it is written for one sample
  }
  const Var& y = traces[0].outputs.at(0);
  if (y.rank() == 0 || y.size(0) == 1) return jacobians;  // so is one that always gives one result
  const detail_::SampleFlow flow(traces[0]);
  const std::optional<std::string> why = flow.why_mixed(traces[1]);
  graph.require(!why, "batch_jacobian: each output must depend on its own sample alone, but ", why.value_or(""),
                ". Freeze batch norm or use the inference phase, or call jacobian");
  if (flow.unknown().empty()) return jacobians;
  const Var passes = flow.test_of_unknown();
  for (Var& jacobian : jacobians)
    jacobian = detail_::guarded(jacobian, passes, "batch_jacobian", "an op without the member axes mixes the samples");
  return jacobians;
}

}  // namespace

Vars jacobians(const Operand& y, const Wrt& wrt, const JacobianOptions& options) {
  const Vars xs = wrt.resolve(y.graph());
  detail_::checked("jacobian", {y}, [&] {
    require(is_floating(y.dtype()), "it has no derivative");
    require(!xs.empty(), "there is nothing to differentiate with respect to");
    for (const Var& x : xs) require(y.rank() + x.rank() <= max_rank, "with ", x.type(), " it would have too many axes");
  });
  constexpr std::array ways{by_cheaper_way, by_columns, by_rows};
  Vars results = ways.at(static_cast<std::size_t>(options.mode))(y, xs, options);
  for (std::size_t i = 0; i < xs.size(); ++i)
    results[i] = reshape(cast(results[i], xs[i].dtype()), joined(y.shape(), xs[i].shape()));
  return results;
}

Var jacobian(const Operand& y, const Var& x, const JacobianOptions& options) { return jacobians(y, x, options)[0]; }

Var hessian(const Operand& y, const Var& x, const JacobianOptions& options) {
  return jacobian(jacobian(y, x, options), x, {.unreached = Unreached::zeros, .fixed = options.fixed});
}

Vars detail_::batch_jacobians_of(const Function& function, const Operands& inputs, const JacobianOptions& options) {
  const auto of_sample = [&](const Vars& sample) {
    Vars batch;
    for (const Var& x : sample) batch.push_back(reshape(x, prepended(1, x.shape())));
    const Vars y = function(batch);
    inputs.graph().require(
        y.size() == 1 && y[0].rank() > 0 && y[0].size(0) == 1,
        "batch_jacobian: the function must give one output with a first axis of samples, but for one sample it gave (",
        types_of(y), ")");
    return jacobians(select(y[0], 0, 0), sample, options);
  };
  Graph::Transaction transaction(inputs.graph());
  Vars results = unless_mixed(vmap(of_sample, inputs), function, inputs);
  transaction.commit();
  return results;
}

}  // namespace cotan
