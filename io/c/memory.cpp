// Where a schedule's buffers go.
#include <cotan/compiler/arena.hpp>
#include <cotan/io/c/schedule.hpp>
#include <cotan/ops/nodes/history.hpp>

namespace cotan::c {
namespace {

/// The statements that use a buffer.
struct Uses {
  Index first = -1;
  Index last = -1;
  Index last_read = -1;
  Index last_write = -1;
  Index writers = 0;
};

std::vector<Uses> uses_of(const Schedule& schedule) {
  std::vector<Uses> all(schedule.buffers.size());
  for (Index time = 0; time < std::ssize(schedule.statements); ++time) {
    const auto use = [&](const Slot& slot) -> Uses& {
      Uses& uses = all[slot.buffer];
      if (uses.first < 0) uses.first = time;
      uses.last = time;
      return uses;
    };
    for (const Slot& input : schedule.statements[time].inputs) use(input).last_read = time;
    for (const Slot& output : schedule.statements[time].outputs) {
      Uses& uses = use(output);
      uses.last_write = time;
      ++uses.writers;
    }
  }
  return all;
}

bool is_record(const Statement& statement) {
  return statement.kind == Statement::Kind::step && op_cast<detail_::Record>(statement.node->op) != nullptr;
}

/// The last statement that can fail.
Index last_check_of(const Schedule& schedule) {
  Index last = -1;
  for (Index time = 0; time < std::ssize(schedule.statements); ++time) {
    const Statement& statement = schedule.statements[time];
    if (statement.kind != Statement::Kind::step) continue;
    const OpPtr& op = statement.node->op;
    const std::optional<std::string> code = op->c_code(statement.graph->input_types(*statement.node));
    if (code && (op_cast<Verbatim>(op) == nullptr || mentions(*code, "return"))) last = time;
  }
  return last;
}

/// Whether two of a statement's buffers can be one. A printed loop does all of an element's loads before its stores.
bool may_overwrite(const Schedule& schedule, const Statement& statement, std::size_t input, std::size_t output) {
  if (statement.kind == Statement::Kind::straight) {
    const auto count = [](const std::vector<Slot>& slots, std::size_t buffer) {
      return std::ranges::count(slots, buffer, &Slot::buffer);
    };
    return schedule.buffers[input].dtype == schedule.buffers[output].dtype && count(statement.outputs, input) == 0 &&
           schedule.buffers[input].size == schedule.buffers[output].size;
  }
  if (is_record(statement) ||
      (statement.kind == Statement::Kind::step && op_cast<Scatter>(statement.node->op) != nullptr))
    return statement.inputs[0] == Slot{input} && statement.outputs[0] == Slot{output} &&
           statement.inputs[1].buffer != input && schedule.buffers[input].size == schedule.buffers[output].size;
  const detail_::Loop* loop = statement.kind == Statement::Kind::step ? loop_of(statement.node->op) : nullptr;
  const Buffer& from = schedule.buffers[input];
  const Buffer& to = schedule.buffers[output];
  if (loop == nullptr || contraction_of(statement.node->op) != nullptr || from.dtype != to.dtype ||
      from.size != to.size || to.size != loop->size())
    return false;
  const auto loads_in_order = [&](const detail_::Loop::Load& load) {
    return statement.inputs[load.buffer].buffer != input || load.access.is_all_of(to.size);
  };
  const auto writes_it = [&](const detail_::Loop::Store& store) {
    return statement.outputs[store.output].buffer == output;
  };
  const auto store = std::ranges::find_if(loop->stores, writes_it);
  return std::ranges::all_of(loop->loads, loads_in_order) && store != loop->stores.end() &&
         store->combine == detail_::Loop::Combine::assign && store->access.is_all_of(to.size) &&
         std::ranges::count(statement.outputs, input, &Slot::buffer) == 0;
}

/// New state needs no room of its own, if nothing can fail or read the old state once it is written. Nor does an
/// output, which may be the memory of any input.
void write_results_in_place(Schedule& schedule) {
  const std::vector<Uses> uses = uses_of(schedule);
  const Index last_check = last_check_of(schedule);
  Index last_input = -1;
  for (std::size_t i = 0; i < uses.size(); ++i)
    last_input = std::max(last_input, schedule.buffers[i].place == Buffer::Place::argument ? uses[i].last_read : -1);
  std::erase_if(schedule.statements, [&, all = schedule.statements](const Statement& copy) {
    if (copy.kind != Statement::Kind::copy) return false;
    const std::size_t value = copy.inputs[0].buffer;
    const std::size_t home = copy.outputs[0].buffer;
    const Buffer::Place place = schedule.buffers[home].place;
    if (place == Buffer::Place::arena || schedule.buffers[value].place != Buffer::Place::arena) return false;
    const Index time = uses[value].first;
    const bool is_free = place == Buffer::Place::argument
                             ? last_input < time + (all[time].kind == Statement::Kind::straight ? 1 : 0)
                             : uses[value].writers == 1 &&
                                   (uses[home].last_read < time ||
                                    (uses[home].last_read == time && may_overwrite(schedule, all[time], home, value)));
    if (time <= last_check || !is_free) return false;
    schedule.buffers[value] = schedule.buffers[home];
    return true;
  });
}

/// The buffers of one dtype's arena, with those of any other place or dtype empty.
std::vector<detail_::Lifetime> lifetimes_of(const Schedule& schedule, const std::vector<Uses>& uses, DType dtype) {
  std::vector<detail_::Lifetime> lives(uses.size());
  for (std::size_t i = 0; i < lives.size(); ++i) {
    const Buffer& buffer = schedule.buffers[i];
    if (buffer.place == Buffer::Place::arena && buffer.dtype == dtype && uses[i].first >= 0)
      lives[i] = {buffer.size * size_of(dtype), uses[i].first, uses[i].last};
  }
  std::vector<bool> overwritten(lives.size());
  for (std::size_t output = 0; output < lives.size(); ++output) {
    if (lives[output].bytes == 0) continue;
    const Statement& statement = schedule.statements[lives[output].first];
    for (const Slot& slot : statement.inputs) {
      const std::size_t input = slot.buffer;
      if (input >= output || lives[input].bytes == 0 || lives[input].last != lives[output].first ||
          overwritten[input] || lives[output].alias_of >= 0 || !may_overwrite(schedule, statement, input, output))
        continue;
      lives[output].alias_of = static_cast<Index>(input);
      overwritten[input] = true;
    }
  }
  return lives;
}

}  // namespace

void place_records(Schedule& schedule) {
  std::vector<Statement>& statements = schedule.statements;
  const auto [first, last] =
      std::ranges::stable_partition(statements, [&, uses = uses_of(schedule)](const Statement& own) {
        return !is_record(own) || own.graph != &schedule.plan.graph || uses[own.outputs[0].buffer].last_read >= 0;
      });
  const std::vector<Statement> records(first, last);
  statements.erase(first, last);

  const std::vector<Uses> uses = uses_of(schedule);
  const Index last_check = last_check_of(schedule);
  std::multimap<Index, const Statement*> waiting;  // by the statement that each must come after
  for (const Statement& record : records) {
    Index time = std::max(last_check, uses[record.inputs[0].buffer].last_read);
    for (const Slot& input : record.inputs) time = std::max(time, uses[input.buffer].last_write);
    waiting.emplace(time, &record);
  }
  const std::vector<Statement> others = std::exchange(statements, {});
  int open_loops = 0;
  for (Index time = 0; time <= std::ssize(others); ++time) {
    while (open_loops == 0 && !waiting.empty() && waiting.begin()->first < time)
      statements.push_back(*waiting.extract(waiting.begin()).mapped());
    if (time == std::ssize(others)) break;
    const Statement::Kind kind = statements.emplace_back(others[time]).kind;
    open_loops += kind == Statement::Kind::begin_loop ? 1 : kind == Statement::Kind::end_loop ? -1 : 0;
  }
}

void place_buffers(Schedule& schedule) {
  write_results_in_place(schedule);
  const std::vector<Uses> uses = uses_of(schedule);
  for (std::size_t i = 0; i < uses.size(); ++i) {
    Buffer& buffer = schedule.buffers[i];
    buffer.is_read = buffer.place != Buffer::Place::arena || uses[i].last_read >= 0;
    if (buffer.place == Buffer::Place::arena && buffer.size > 0) schedule.arenas[buffer.dtype] = 0;
  }
  for (auto& [dtype, size] : schedule.arenas) {
    const Index scale = size_of(dtype);
    const std::vector<detail_::Lifetime> lives = lifetimes_of(schedule, uses, dtype);
    const detail_::ArenaLayout layout = detail_::lay_out_arena(lives);
    size = layout.bytes / scale;
    for (std::size_t i = 0; i < lives.size(); ++i) {
      if (lives[i].bytes > 0) schedule.buffers[i].offset = layout.offsets[i] / scale;
    }
  }
}

}  // namespace cotan::c
