#include <cotan/engine/detail/context.hpp>
#include <cotan/layers/summary.hpp>
#include <iomanip>
#include <set>

namespace cotan {
namespace {

/// Adds a parameter to the totals unless it has been counted, and returns how many trainable numbers that adds.
Index count_once(const Parameter& parameter, std::set<const void*>& counted, std::array<Index, 3>& totals) {
  if (!parameter.has_value() || parameter.role() == Role::setting || !counted.insert(parameter.identity()).second)
    return 0;
  totals.at(parameter.trainable() ? static_cast<int>(parameter.frozen().on()) : 2) += parameter.value().size();
  return parameter.trainable() ? parameter.value().size() : 0;
}

}  // namespace

std::string summary(const Layer& model, const Types& inputs, Line line) {
  using Row = std::array<std::string, 4>;
  std::vector<Row> rows{{"layer", "kind", "output", "parameters"}};
  std::set<const void*> counted;
  std::array<Index, 3> totals{};  // trainable, frozen, state

  const Layer copy = model.clone();
  for (const Layer& layer : copy.layers()) {
    layer.body_->watcher = [&, &body = *layer.body_](const Vars& arguments) {
      const Graph& graph = arguments[0].graph();
      const auto place = std::ssize(rows);  // before those of the layers inside it
      Vars outputs = body.forward(arguments);
      if (detail_::context_of(graph).is_rehearsal) return outputs;
      Index own = 0;
      for (const Parameter* parameter : body.members.parameters_) own += count_once(*parameter, counted, totals);
      rows.insert(rows.begin() + place,
                  {*graph.origin().path, body.kind, message(types_of(outputs)), own > 0 ? std::to_string(own) : ""});
      return outputs;
    };
  }
  const Graph graph(Phase::inference);
  copy.call(Operands(detail_::add_inputs(graph, inputs, line), line));

  std::array<int, 4> widths{};
  for (const Row& row : rows)
    std::ranges::transform(row, widths, widths.begin(), [](const std::string& cell, int width) {
      return std::max(width, static_cast<int>(cell.size()));
    });
  std::string table;
  for (const Row& row : rows) {
    for (std::size_t i = 0; i < 3; ++i) table += message(std::left, std::setw(widths.at(i) + 2), row.at(i));
    table += message(std::setw(widths[3]), row[3]);
    table.erase(table.find_last_not_of(' ') + 1);
    table += '\n';
  }
  return message(table, totals[0], " trainable parameters, ", totals[1], " frozen, ", totals[2], " of running state\n");
}

}  // namespace cotan
