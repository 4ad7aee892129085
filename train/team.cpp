#include <cotan/engine/apply.hpp>
#include <cotan/engine/counter.hpp>
#include <cotan/ops/nodes/shard.hpp>
#include <cotan/train/team.hpp>

namespace cotan {
namespace {

void require_summable(const Type& type) { require(type.dtype != DType::boolean, "masks cannot be summed: cast them"); }

}  // namespace

/// It has no ==, so it is never merged or skipped, and every rank runs it equally often.
struct Team::AllSum {
  Team team;

  static std::string name() { return "all_sum"; }
  static Types setup(const Types& inputs) {
    require_summable(inputs[0]);
    return inputs;
  }
  Kernel prepare(Preparation& node) const {
    node.in_place = 1;
    return [this, type = node.inputs[0]](const Call& call) {
      if (call.inputs[0] != call.outputs[0]) std::copy_n(call.in<std::byte>(0), type.bytes(), call.out<std::byte>());
      team.exchange(call.outputs[0], type);
    };
  }
  Kernel prepare_cuda(Preparation& node) const { return cuda::on_host(prepare(node), node); }
  Vars bprop(const Adjoint& g) const { return {team.all_sum(g.dy())}; }
};

void Team::exchange(void* elements, const Type& type) const {
  if (ranks() == 1) return;
  const std::unique_lock alone(link_->exchanging, std::try_to_lock);
  require(alone.owns_lock(),
          "two threads are using one team, whose ranks could then add up different values: let them take turns in a "
          "fixed order");
  link_->sum(elements, type);
  ++link_->traffic.exchanges;
  link_->traffic.bytes += type.bytes();
}

Var Team::all_sum(const Operand& x) const { return ranks() == 1 ? Var(x) : apply(AllSum{*this}, x); }

Var Team::all_gather(const Operand& x) const { return detail_::gather_shards(shard(0), x); }

Tensor Team::all_sum(Tensor value) const {
  require_summable(value.type());
  if (is_half(value.dtype())) return all_sum(value.to(DType::f32)).to(value.dtype());
  exchange(value.data(), value.type());
  return value;
}

// Adding zeros to the bits, seen as integers, changes none of them.
Tensor Team::broadcast(const Tensor& value) const {
  const Index bytes = value.type().bytes();
  Tensor words = zeros({detail_::round_up(bytes, 8) / 8}, DType::i64);
  if (rank() == 0) std::copy_n(value.data(), bytes, words.data());
  words = all_sum(std::move(words));
  Tensor result(value.type());
  std::copy_n(words.data(), bytes, result.data());
  return result;
}

void Team::broadcast(const Parameters& parameters) const {
  std::string types;
  for (const Parameter& parameter : parameters)
    types += parameter.has_value() ? message(parameter.name(), parameter.value().type()) : "";
  detail_::require_same(*this, types, "parameters");
  for (const Parameter& parameter : parameters) {
    if (parameter.has_value()) parameter.set(broadcast(parameter.value()));
  }
}

void detail_::require_same(const Team& team, const std::string& description, const std::string& what) {
  Tensor digests = zeros({team.ranks()}, DType::i64);
  digests.view<Index>()[team.rank()] = static_cast<Index>(Stream(0).fork(description).bits(0));
  const std::vector<Index> all = team.all_sum(digests).to_vector<Index>();
  for (int other = 1; other < team.ranks(); ++other)
    require(all[other] == all[0], "ranks 0 and ", other, " have different ", what);
}

bool detail_::on_any_rank(const Team& team, bool condition) {
  return team.ranks() == 1 ? condition : team.all_sum(Tensor({}, {condition ? 1 : 0})).item() > 0;
}

Shard Team::shard(Index total) const {
  require(total >= 0, "a batch cannot have ", total, " samples");
  const auto start = [&](Index part) { return total / ranks() * part + std::min(part, total % ranks()); };
  return {rank(),        ranks(),
          start(rank()), start(rank() + 1) - start(rank()),
          total,         [team = *this](const Var& x) { return team.all_sum(x); }};
}

}  // namespace cotan
