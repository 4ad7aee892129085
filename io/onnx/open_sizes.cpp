#include <cotan/io/onnx/open_sizes.hpp>

namespace cotan::detail_ {
namespace {

template <class T>
using PerTrial = std::array<T, trial_count>;
using Series = PerTrial<Index>;

template <class Function>
auto in_each(const Function& function) {
  PerTrial<decltype(function(0))> results;
  for (int k = 0; k < trial_count; ++k) results[k] = function(k);
  return results;
}

bool in_all(const auto& holds) { return std::ranges::count(in_each(holds), false) == 0; }
bool is_steady(const Series& sizes) { return std::ranges::count(sizes, sizes[0]) == trial_count; }

/// What the numbers of a constant are for.
enum class Use : std::uint8_t { new_shape, positions, other };

std::map<std::string, Use> uses_in(const onnx::GraphProto& graph) {
  std::map<std::string, Use> uses;
  for (const onnx::NodeProto& node : graph.node()) {
    if (node.op_type() == "Reshape") uses[node.input(1)] = Use::new_shape;
    if (node.op_type() == "Slice") uses[node.input(1)] = uses[node.input(2)] = Use::positions;
  }
  return uses;
}

/// factor * size + offset, or size / divisor rounded down.
struct Formula {
  Index factor = 1, offset = 0, divisor = 1;

  static std::optional<Formula> between(const Series& size, const Series& wanted) {
    const auto other = std::ranges::find_if(size, [&](Index value) { return value != size[0]; }) - size.begin();
    if (other == trial_count) return std::nullopt;
    const Index factor = (wanted[other] - wanted[0]) / (size[other] - size[0]);
    const Index offset = wanted[0] - factor * size[0];
    if (in_all([&](int k) { return factor * size[k] + offset == wanted[k]; })) return Formula{factor, offset};
    const Index divisor = wanted[0] > 0 ? size[0] / wanted[0] : 0;
    if (divisor > 1 && in_all([&](int k) { return size[k] / divisor == wanted[k]; })) return Formula{1, 0, divisor};
    return std::nullopt;
  }
};

/// Merges one graph, or one loop's body.
class Merger {
 public:
  /// `visible` are the values round it, from the oldest. Its own join them while it works.
  Merger(const Trials& trials, const PerTrial<const onnx::GraphProto*>& graphs, std::vector<std::string>& visible)
      : merged(*graphs[0]), trials_(trials), visible_(visible) {
    const std::size_t outer = visible.size();
    if (!in_all([&](int k) { return graphs[k]->node_size() == merged.node_size(); }))
      refuse_open_size("the model's graph");
    merged.clear_node();
    const std::map<std::string, Use> uses = uses_in(*graphs[0]);
    for (const onnx::ValueInfoProto& input : merged.input()) visible_.push_back(input.name());
    for (int i = 0; i < graphs[0]->node_size(); ++i) {
      const onnx::NodeProto& node = graphs[0]->node(i);
      const auto use = uses.find(node.output(0));
      merge(in_each([&](int k) { return &graphs[k]->node(i); }), use != uses.end() ? use->second : Use::other);
      visible_.insert(visible_.end(), node.output().begin(), node.output().end());
    }
    visible.resize(outer);
  }

  onnx::GraphProto merged;

 private:
  void merge(const PerTrial<const onnx::NodeProto*>& nodes, Use use) {
    PerTrial<onnx::NodeProto> copies = in_each([&](int k) { return *nodes[k]; });
    const onnx::NodeProto& node = copies[0];
    name_ = node.output(0);
    if (!in_all([&](int k) {
          return copies[k].op_type() == node.op_type() && copies[k].attribute_size() == node.attribute_size();
        }))
      refuse_open_size("the model's graph");
    for (int i = 0; i < node.attribute_size(); ++i) {
      if (!node.attribute(i).has_g()) continue;
      const Merger body(trials_, in_each([&](int k) { return &nodes[k]->attribute(i).g(); }), visible_);
      for (onnx::NodeProto& copy : copies) *copy.mutable_attribute(i)->mutable_g() = body.merged;
    }
    const std::string bytes = node.SerializeAsString();
    if (in_all([&](int k) { return copies[k].SerializeAsString() == bytes; })) {
      *merged.add_node() = node;
      return;
    }
    if (node.op_type() != "Constant") refuse_open_size(name_);
    computed(in_each([&](int k) { return from_onnx(copies[k].attribute(0).t()); }), use);
    merged.mutable_node()->rbegin()->set_output(0, name_);
  }

  std::string add(const char* type, const std::vector<std::string>& inputs, const Attributes& attributes = {}) {
    return add_node(merged, type, inputs, {message(name_, "<", merged.node_size(), ">")}, attributes).output(0);
  }
  std::string constant(const Tensor& value) { return add("Constant", {}, {{"value", value}}); }
  std::string list(const std::vector<Index>& values) { return constant(Tensor({std::ssize(values)}, values)); }

  /// Each `computed` adds nodes that give what the trials have as constants, and returns the name of the last. A tensor
  /// may be a short list of numbers, be one number everywhere, or count from 0.
  std::string computed(const PerTrial<Tensor>& values, Use use) {
    const Tensor& first = values[0];
    const auto typed = [&](const std::string& integers) {
      return first.dtype() == DType::i64 ? integers
                                         : add("Cast", {integers}, {{"to", Index{dtype_to_onnx(first.dtype())}}});
    };
    const auto holds = [&](const auto& element) {
      return in_all(
          [&](int k) { return values[k].rank() == first.rank() && values[k] == generate(values[k].type(), element); });
    };
    if (in_all([&](int k) { return values[k].type() == first.type(); })) {
      if (first.size() > Index{2} * max_rank) refuse_open_size(name_);
      const std::string flat = computed(in_each([&](int k) { return whole_numbers(values[k]); }), use);
      return typed(first.rank() == 1 ? flat
                                     : add("Reshape", {flat, list({first.shape().begin(), first.shape().end()})}));
    }
    const auto shapes = in_each([&](int k) { return std::vector(values[k].shape().begin(), values[k].shape().end()); });
    if (first.size() > 0 && holds([&](Index) { return first.at(0); }))
      return add("Expand", {constant(full({}, first.at(0), first.dtype())), computed(shapes, Use::other)});
    if (first.rank() != 1 || !holds(std::identity())) refuse_open_size(name_);
    const std::string count = add("Reshape", {computed(shapes, Use::other), list({})});
    return typed(add("Range", {constant(zeros({}, DType::i64)), count, constant(ones({}, DType::i64))}));
  }

  std::vector<Index> whole_numbers(const Tensor& value) const {
    if (value.to(DType::i64).to(value.dtype()) != value) refuse_open_size(name_);
    return value.to_vector<Index>();
  }

  std::string computed(const PerTrial<std::vector<Index>>& lists, Use use) {
    std::vector<Series> entries;
    for (std::size_t i = 0; i < lists[0].size(); ++i) entries.push_back(in_each([&](int k) { return lists[k].at(i); }));
    if (use == Use::new_shape && std::ranges::count_if(entries, std::not_fn(is_steady)) == 1 &&
        std::ranges::min(lists[0]) > 0) {
      std::vector<Index> shape(entries.size());
      std::ranges::transform(entries, shape.begin(),
                             [](const Series& entry) { return is_steady(entry) ? entry[0] : -1; });
      return list(shape);
    }
    std::vector<std::string> parts;
    parts.reserve(entries.size());
    for (const Series& entry : entries) {
      parts.push_back(is_steady(entry) ? list({entry[0]}) : computed(entry));
      // On a short axis the formula of a position may be negative, which Slice would count from the end.
      if (use == Use::positions && !is_steady(entry)) parts.back() = add("Max", {parts.back(), list({0})});
    }
    return add("Concat", parts, {{"axis", Index{0}}});
  }

  /// One number, as a list of one. It tries the shapes of the graph's inputs first, and then those of the latest
  /// values.
  std::string computed(const Series& wanted) {
    if (const auto known = sizes_.find(wanted); known != sizes_.end()) return known->second;
    const std::size_t inputs = trials_[0].graph.input_size();
    for (std::size_t i = 0; i < visible_.size(); ++i) {
      const std::string& source = visible_[i < inputs ? i : visible_.size() - 1 - (i - inputs)];
      if (const auto size = from_shape_of(source, wanted)) return sizes_[wanted] = *size;
    }
    refuse_open_size(name_);
  }

  /// By a formula of the product of some of its open sizes.
  std::optional<std::string> from_shape_of(const std::string& source, const Series& wanted) {
    const auto shapes = in_each([&](int k) { return trials_[k].shapes.at(source); });
    Axes open;
    for (const Index axis : all_axes(shapes[0].size())) {
      if (!is_steady(in_each([&](int k) { return shapes[k][axis]; }))) open.push_back(axis);
    }
    for (int subset = 1; subset < 1 << open.size(); ++subset) {
      Axes axes;
      for (int i = 0; i < open.size(); ++i) {
        if ((subset >> i & 1) != 0) axes.push_back(open[i]);
      }
      const Series product = in_each([&](int k) {
        return element_count(shapes[k]) / std::max<Index>(element_count(reduced_shape(shapes[k], axes)), 1);
      });
      if (const auto formula = Formula::between(product, wanted)) return applied(*formula, source, axes);
    }
    return std::nullopt;
  }

  std::string applied(const Formula& formula, const std::string& source, const Axes& axes) {
    std::string size;
    for (const Index axis : axes) {
      const std::string own = add("Shape", {source}, {{"start", axis}, {"end", axis + 1}});
      size = size.empty() ? own : add("Mul", {size, own});
    }
    if (formula.divisor != 1) size = add("Div", {size, list({formula.divisor})});
    if (formula.factor != 1) size = add("Mul", {size, list({formula.factor})});
    return formula.offset != 0 ? add("Add", {size, list({formula.offset})}) : size;
  }

  const Trials& trials_;
  std::vector<std::string>& visible_;
  std::map<Series, std::string> sizes_;
  std::string name_;  // of the node at hand
};

}  // namespace

void refuse_open_size(const std::string& what) {
  fail(what,
       " depends on the batch size, or on another open size, in a way that cannot be exported. "
       "Export with .any_batch = false, or open fewer axes");
}

onnx::GraphProto for_any_size(const Trials& trials) {
  std::vector<std::string> visible;
  return Merger(trials, in_each([&](int k) { return &trials[k].graph; }), visible).merged;
}

}  // namespace cotan::detail_
