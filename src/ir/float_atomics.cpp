#include "ir/float_atomics.hpp"

#include <algorithm>
#include <span>

#include "ir/accesses.hpp"

namespace warploom::ir {
namespace {

class Lowering {
 public:
  explicit Lowering(Kernel& kernel) : kernel_(kernel), as_words_(kernel.memories.size()) {}

  void run() {
    for_each_instruction(kernel_, [&](const Instruction& instruction) {
      if (instruction.op == Op::atomic && kernel_.memories[instruction.target].dtype == float32)
        as_words_[instruction.target] = true;
    });
    if (std::ranges::count(as_words_, true) == 0) return;
    for (std::size_t id = 0; id < as_words_.size(); ++id) {
      if (as_words_[id]) kernel_.memories[id].dtype = uint32;
    }
    for (Parameter& parameter : kernel_.parameters) {
      if (parameter.memory != none) parameter.dtype = kernel_.memories[parameter.memory].dtype;
    }
    for (std::size_t id = 0, count = kernel_.blocks.size(); id < count; ++id) {
      Block rewritten;
      for (const Instruction& instruction : Block(std::move(kernel_.blocks[id]))) rewrite(rewritten, instruction);
      kernel_.blocks[id] = std::move(rewritten);
    }
  }

 private:
  Id define(Block& block, DType dtype, Instruction instruction) {
    instruction.results = {kernel_.add_value(dtype)};
    return block.emplace_back(std::move(instruction)).results[0];
  }
  Id bitcast(Block& block, DType dtype, Id value) {
    return define(block, dtype, {.op = Op::bitcast, .operands = {value}});
  }

  void rewrite(Block& block, Instruction access) {
    if (!is_access(access.op) || !as_words_[access.target]) return block.push_back(std::move(access));
    const std::vector<Id> results = access.results;
    std::vector<Id> words;
    if (access.op == Op::atomic) {
      words = {add_by_swapping(block, access)};
    } else {
      for (Id& value : std::span(access.operands).subspan(1)) value = bitcast(block, uint32, value);
      for (Id& result : access.results) result = kernel_.add_value(uint32);
      words = block.emplace_back(std::move(access)).results;
    }
    for (std::size_t i = 0; i < words.size(); ++i)
      block.push_back({.op = Op::bitcast, .results = {results[i]}, .operands = {words[i]}});
  }

  /// Gives the bits that the sum replaced. The first turn guesses zero, and so reads the element.
  Id add_by_swapping(Block& block, Instruction swap) {
    const auto seen = static_cast<Id>(kernel_.variables.size());
    kernel_.variables.push_back({uint32, "seen"});
    const Id zero = define(block, uint32, {.op = Op::constant});
    block.push_back({.op = Op::declare, .operands = {zero}, .target = seen});

    Block turn;
    const Id expected = define(turn, uint32, {.op = Op::read, .target = seen});
    const Id sum =
        define(turn, float32, {.op = Op::add, .operands = {bitcast(turn, float32, expected), swap.operands[1]}});
    swap.operands = {swap.operands[0], bitcast(turn, uint32, sum), expected};
    swap.bits = static_cast<std::uint64_t>(Atomic::exchange);
    const Id found = define(turn, uint32, swap);
    turn.push_back({.op = Op::assign, .operands = {found}, .target = seen});
    const Id swapped = define(turn, bool_, {.op = Op::equal, .operands = {found, expected}});
    turn.push_back({.op = Op::break_if, .operands = {swapped}, .where = swap.where});

    block.push_back({.op = Op::loop, .body = static_cast<Id>(kernel_.blocks.size()), .where = swap.where});
    kernel_.blocks.push_back(std::move(turn));
    return define(block, uint32, {.op = Op::read, .target = seen});
  }

  Kernel& kernel_;
  std::vector<bool> as_words_;
};

}  // namespace

void lower_float_atomics(Kernel& kernel) { Lowering(kernel).run(); }

}  // namespace warploom::ir
