#include <cotan/engine/debug.hpp>
#include <cotan/engine/detail/transform.hpp>
#include <iomanip>
#include <numeric>

namespace cotan {
namespace {

/// Graphviz gives a meaning to quotes, backslashes and HTML entities.
std::string escaped(std::string_view text) {
  std::string result;
  for (const char letter : text) {
    if (letter == '&') {
      result += "&amp;";
    } else {
      if (letter == '"' || letter == '\\') result += '\\';
      result += static_cast<unsigned char>(letter) < ' ' ? ' ' : letter;
    }
  }
  return result;
}

}  // namespace

std::string to_dot(const Operands& roots) {
  const Graph& graph = roots.graph();
  std::ostringstream dot;
  dot << "digraph {\n  node [shape=box, style=\"rounded,filled\", fontname=\"sans-serif\", fontsize=10];\n";
  detail_::for_each_live(roots, [&](const Node& node) {
    const Id id = graph.producer(node.first_output);
    std::string origin = message(node.origin);
    origin.erase(origin.find_last_not_of(": ") + 1);
    const char* inner_colour = node.origin.differentiated ? "#fde5cc" : "#dbe9f6";
    dot << "  n" << id << " [label=\"" << escaped(node.op->name()) << "\\n"
        << graph.output_types(node) << "\\n"
        << escaped(origin) << "\", fillcolor=\"" << (node.inputs.empty() ? "#eeeeee" : inner_colour) << "\"];\n";
    for (const Id input : node.inputs) {
      const Node& source = graph.node(graph.producer(input));
      dot << "  n" << graph.producer(input) << " -> n" << id;
      if (source.output_count > 1) dot << " [label=" << input - source.first_output << "]";
      dot << ";\n";
    }
  });
  for (const Var& root : roots) dot << "  n" << graph.producer(root.id()) << " [penwidth=3];\n";
  return dot.str() + "}\n";
}

std::ostream& operator<<(std::ostream& stream, const Profile& profile) {
  const double total =
      std::transform_reduce(profile.begin(), profile.end(), 0.0, std::plus(), std::mem_fn(&OpTime::seconds));
  stream << " share  us a call    calls  op\n";
  for (const OpTime& row : profile) {
    stream << message(std::fixed, std::setprecision(1), std::setw(5), 100 * row.seconds / total, '%', std::setw(11),
                      1e6 * row.seconds / static_cast<double>(row.calls), std::setw(9), row.calls, "  ", row.op, '\n');
  }
  return stream;
}

}  // namespace cotan
