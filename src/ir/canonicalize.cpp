#include <algorithm>
#include <utility>

#include "ir/passes.hpp"

namespace warploom::ir {
namespace {

class Canonicalizer {
 public:
  explicit Canonicalizer(Kernel& kernel)
      : kernel_(kernel),
        definitions_(kernel.values.size()),
        ranks_(kernel.values.size(), unused),
        feeds_load_(kernel.values.size()) {}

  void run(std::span<Id> outputs) {
    for_each_instruction(kernel_, [&](const Instruction& instruction) {
      if (!is_anchored(instruction)) {
        for (const Id result : instruction.results) definitions_[result] = &instruction;
        return;
      }
      for (const Id operand : instruction.operands) rank(operand);
    });
    for (const Id output : outputs) rank(output);
    for (Block& block : kernel_.blocks) reorder(block);
    renumber(outputs);
  }

 private:
  static constexpr int unused = -1;

  bool is_anchored(const Instruction& instruction) const {
    return is_statement(instruction.op) && !(instruction.op == Op::native && kernel_.snippets[instruction.target].pure);
  }

  int& rank_of(const Instruction& instruction) { return ranks_[instruction.results[0]]; }

  /// Ranks what a value is made from, depth first. Chains can be too long to recurse over.
  void rank(Id value) {
    std::vector<std::pair<const Instruction*, std::size_t>> path;
    const auto enter = [&](Id id) {
      if (definitions_[id] != nullptr && rank_of(*definitions_[id]) == unused) path.emplace_back(definitions_[id], 0);
    };
    enter(value);
    while (!path.empty()) {
      auto& [instruction, next] = path.back();
      if (next < instruction->operands.size()) {
        enter(instruction->operands[next++]);
      } else {
        rank_of(*instruction) = next_rank_++;
        path.pop_back();
      }
    }
  }

  void reorder(Block& block) {
    std::erase_if(block, [&](const Instruction& instruction) {
      return !is_anchored(instruction) && rank_of(instruction) == unused;
    });
    for (auto start = block.begin(); start != block.end();) {
      const auto stop = std::find_if(start, block.end(), [&](const Instruction& next) { return is_anchored(next); });
      reorder_run(std::span(start, stop));
      start = stop == block.end() ? stop : stop + 1;
    }
  }

  /// Loads go first, so that they are all in flight before the first is waited for.
  void reorder_run(std::span<Instruction> run) {
    const auto is_early = [&](const Instruction& instruction) { return feeds_load_[instruction.results[0]]; };
    for (auto instruction = run.rbegin(); instruction != run.rend(); ++instruction) {
      if (instruction->op == Op::load) feeds_load_[instruction->results[0]] = true;
      const auto feeds = [&](Id result) { return feeds_load_[result]; };
      if (std::none_of(instruction->results.begin(), instruction->results.end(), feeds)) continue;
      feeds_load_[instruction->results[0]] = true;
      for (const Id operand : instruction->operands) feeds_load_[operand] = true;
    }
    std::sort(run.begin(), run.end(), [&](const Instruction& a, const Instruction& b) {
      return is_early(a) != is_early(b) ? is_early(a) : rank_of(a) < rank_of(b);
    });
  }

  void renumber(std::span<Id> outputs) {
    std::vector<Id> numbers(kernel_.values.size(), none);
    const std::vector<DType> dtypes = std::exchange(kernel_.values, {});
    const std::vector<Snippet> snippets = std::exchange(kernel_.snippets, {});
    for_each_instruction(kernel_, [&](Instruction& instruction) {
      for (Id& operand : instruction.operands) operand = numbers[operand];
      for (Id& result : instruction.results) result = numbers[result] = kernel_.add_value(dtypes[result]);
      if (instruction.op != Op::native) return;
      kernel_.snippets.push_back(snippets[instruction.target]);
      instruction.target = static_cast<Id>(kernel_.snippets.size()) - 1;
    });
    for (Id& output : outputs) output = numbers[output];
  }

  Kernel& kernel_;
  /// Null for the results of statements.
  std::vector<const Instruction*> definitions_;
  std::vector<int> ranks_;
  std::vector<bool> feeds_load_;
  int next_rank_ = 0;
};

}  // namespace

void canonicalize(Kernel& kernel, std::span<Id> outputs) { Canonicalizer(kernel).run(outputs); }

}  // namespace warploom::ir
