#include "ops/ode/traced.hpp"

#include <algorithm>
#include <map>
#include <utility>

#include "warploom/kernel/control.hpp"

namespace warploom::ops::ode {
namespace {

using namespace kernel;
using ir::Id;
using ir::Op;
using lang::Outline;

/// A call of at least this cost is worth a turn of a loop.
constexpr int costly = 15;
/// With fewer such calls, a function is inlined as it stands.
constexpr int fewest_looped_calls = 48;
constexpr std::size_t shortest_loop = 4;
constexpr std::size_t longest_loop = 128;

int cost_of(std::string_view function) {
  const auto is_among = [&](std::initializer_list<std::string_view> names) {
    return std::ranges::count(names, function) > 0;
  };
  if (is_among({"sin", "cos", "tan", "pow", "pow_by_number", "atan2", "fmod", "remainder"})) return 50;
  if (is_among({"sqrt", "rsqrt", "reciprocal"})) return 8;
  const bool is_plain = is_among({"abs", "floor", "ceil", "trunc", "round", "is_nan", "sign", "copysign", "maximum",
                                  "minimum", "relu", "clip_below", "clip_above"});
  return is_plain ? 1 : costly;
}

int cost_of(const Outline& outline, const ir::Instruction& instruction) {
  if (const lang::Primitive* primitive = outline.called(instruction)) return cost_of(primitive->name);
  if (instruction.op == Op::intrinsic) return cost_of(ir::to_string(static_cast<Intrinsic>(instruction.bits)));
  if (instruction.op <= Op::group_count) return 0;
  return instruction.op == Op::divide ? 8 : 1;
}

/// Null unless the instruction is a costly call on real numbers of one dtype.
const lang::Primitive* loopable(const Outline& outline, const ir::Instruction& instruction) {
  const lang::Primitive* primitive = outline.called(instruction);
  if (primitive == nullptr || instruction.results.size() != 1 || cost_of(primitive->name) < costly) return nullptr;
  const DType dtype = primitive->results[0];
  const bool is_alike = std::ranges::all_of(primitive->operands, [&](DType each) { return each == dtype; });
  return is_alike && is_floating(dtype) ? primitive : nullptr;
}

/// 0 if the outline is inlined as it stands.
int count_looped_calls(const Outline& outline) {
  int calls = 0;
  for (const ir::Instruction& instruction : outline.code.blocks[0]) {
    if (ir::is_statement(instruction.op) && outline.called(instruction) == nullptr) return 0;
    calls += static_cast<int>(loopable(outline, instruction) != nullptr);
  }
  return calls >= fewest_looped_calls ? calls : 0;
}

/// Copies straight code in order, but holds costly calls back until enough of one kind are ready to fill a loop.
class CallLoops {
 public:
  CallLoops(const Outline& outline, lang::Inliner& inliner, const lang::Inliner::Visitor& after)
      : outline_(outline), inliner_(inliner), after_(after) {}

  void copy_all() {
    for (const ir::Instruction& instruction : outline_.code.blocks[0]) {
      if (place(instruction) == longest_loop) flush();
    }
    while (!ready_.empty()) flush();
  }

 private:
  using Instructions = std::vector<const ir::Instruction*>;

  /// Returns how many calls of its kind are now ready.
  std::size_t place(const ir::Instruction& instruction) {
    if (!std::ranges::all_of(instruction.operands, [&](Id operand) { return inliner_.knows(operand); })) {
      waiting_.push_back(&instruction);
    } else if (const lang::Primitive* primitive = loopable(outline_, instruction)) {
      Instructions& calls = ready_[{primitive->name, primitive->variant}];
      calls.push_back(&instruction);
      return calls.size();
    } else {
      inliner_.copy(instruction);
      after_(instruction);
    }
    return 0;
  }

  void flush() {
    for (const auto& [kind, calls] : std::exchange(ready_, {})) {
      for (std::size_t first = 0; first < calls.size(); first += longest_loop) {
        make(std::span(calls).subspan(first, std::min(longest_loop, calls.size() - first)));
      }
    }
    for (const ir::Instruction* instruction : std::exchange(waiting_, {})) place(*instruction);
  }

  void make(std::span<const ir::Instruction* const> calls) {
    if (calls.size() < shortest_loop) {
      for (const ir::Instruction* call : calls) inliner_.copy(*call);
    } else {
      make_loop(calls);
    }
    for (const ir::Instruction* call : calls) after_(*call);
  }

  void make_loop(std::span<const ir::Instruction* const> calls) {
    const lang::Primitive& primitive = *outline_.called(*calls[0]);
    const int count = static_cast<int>(calls.size());
    std::vector<Memory> columns;
    for (std::size_t operand = 0; operand < primitive.operands.size(); ++operand) {
      const auto [column, is_new] = memories_.try_emplace({primitive.results[0], operand});
      if (is_new) column->second = local_memory(primitive.results[0], longest_loop, "operands");
      columns.push_back(column->second);
      for (int i = 0; i < count; ++i) columns.back().store(i, inliner_.value(calls[i]->operands[operand]));
    }
    for (const Expr i : loop(0, count, 1, {.unroll = 1})) {
      Exprs operands;
      for (const Memory& column : columns) operands.push_back(column.load(i));
      columns[0].store(i, lang::call(primitive, operands)[0]);
    }
    for (int i = 0; i < count; ++i) inliner_.set(calls[i]->results, Exprs{columns[0].load(i)});
  }

  const Outline& outline_;
  lang::Inliner& inliner_;
  const lang::Inliner::Visitor& after_;
  std::map<std::pair<std::string, int>, Instructions> ready_;
  /// What needs the result of a call that is held back.
  Instructions waiting_;
  std::map<std::pair<DType, std::size_t>, Memory> memories_;
};

}  // namespace

Traced::Traced(Outline outline, const DeviceInfo& device)
    : outline_(std::make_shared<const Outline>(std::move(outline))),
      identity_(outline_->identity),
      iterations_(count_looped_calls(*outline_)) {
  ir::for_each_instruction(outline_->code, [&](const ir::Instruction& instruction) {
    const int cost = cost_of(*outline_, instruction);
    // Our own exp and sin are several times as long as a driver's.
    cost_ += cost >= costly && !device.capabilities.accurate_math ? 4 * cost : cost;
    is_polynomial_ &= cost <= 1 && instruction.op != Op::native;
    reads_time_ |= instruction.op == Op::parameter && instruction.target == 0;
  });
}

std::vector<std::uint64_t> Traced::dependence(int equations) const {
  std::vector<std::uint64_t> values(outline_->code.values.size());
  std::vector<std::uint64_t> variables(outline_->code.variables.size());
  ir::for_each_instruction(outline_->code, [&](const ir::Instruction& instruction) {
    const Id target = instruction.target;
    std::uint64_t bits = instruction.op == Op::read ? variables[target] : 0;
    if (instruction.op == Op::parameter && target >= 1 && target <= equations) bits = std::uint64_t{1} << (target - 1);
    for (const Id operand : instruction.operands) bits |= values[operand];
    for (const Id result : instruction.results) values[result] = bits;
    if (instruction.op == Op::declare || instruction.op == Op::assign) variables[target] |= bits;
  });
  std::vector<std::uint64_t> results;
  for (const Id result : outline_->result_parts) results.push_back(values[result]);
  return results;
}

void inline_compactly(const Outline& outline, std::span<const Expr> arguments, const Buffer& tables,
                      const ResultSink& sink) {
  std::multimap<Id, std::size_t> positions;
  for (std::size_t i = 0; i < outline.result_parts.size(); ++i) positions.emplace(outline.result_parts[i], i);
  lang::Inliner inliner(outline, arguments, std::span(&tables, 1));
  const lang::Inliner::Visitor after = [&](const ir::Instruction& instruction) {
    for (const Id result : instruction.results) {
      for (auto [at, end] = positions.equal_range(result); at != end; ++at) sink(at->second, inliner.value(result));
    }
  };
  if (count_looped_calls(outline) == 0) return inliner.copy_all(after);
  CallLoops(outline, inliner, after).copy_all();
}

Exprs inline_compactly(const Outline& outline, std::span<const Expr> arguments, const Buffer& tables) {
  Exprs results(outline.result_parts.size());
  inline_compactly(outline, arguments, tables, [&](std::size_t position, const Expr& x) { results[position] = x; });
  return results;
}

}  // namespace warploom::ops::ode
