#include "lang/matrix.hpp"

#include "lang/access.hpp"

namespace warploom::lang {
namespace {

ir::SharedMatrix describe(const SharedBlocks& blocks) {
  return {Access::id(blocks.memory), blocks.stride, blocks.transposed};
}

void append(Op op, ir::Product product, Sums sums, std::span<const Expr> a, std::span<const Expr> b = {}) {
  Trace& trace = Trace::current();
  ir::Instruction instruction{.op = op, .target = static_cast<Id>(trace.kernel().products.size())};
  for (const std::span<const Expr> operands : {a, b}) {
    for (const Expr& operand : operands) instruction.operands.push_back(lower(operand));
  }
  for (const kernel::Var<>& sum : sums) product.sums.push_back(Access::parts(sum).real);
  trace.kernel().products.push_back(std::move(product));
  trace.append(std::move(instruction));
}

}  // namespace

kernel::Exprs load_matrices(const kernel::Memory& words, const Expr& index, bool transposed) {
  const ir::Instruction instruction{
      .op = Op::load_matrices, .operands = {lower(index, int32)}, .target = Access::id(words), .bits = transposed};
  kernel::Exprs results;
  for (const Id result : Trace::current().append(instruction, std::vector<DType>(4, uint32))) {
    results.push_back(Access::make(uint32, result));
  }
  return results;
}

void mma(int unit, Sums sums, std::span<const Expr> a, std::span<const Expr> b) {
  append(Op::mma, {.unit = unit}, sums, a, b);
}

void mma(int unit, Sums sums, const SharedBlocks& a, const SharedBlocks& b) {
  append(Op::mma, {unit, {}, static_cast<int>(a.indices.size()), describe(a), describe(b)}, sums, a.indices, b.indices);
}

void mma(int unit, Sums sums, const std::vector<kernel::Exprs>& a, const SharedBlocks& b) {
  kernel::Exprs words;
  for (const kernel::Exprs& block : a) words.insert(words.end(), block.begin(), block.end());
  append(Op::mma, {unit, {}, static_cast<int>(a.size()), {}, describe(b)}, sums, words, b.indices);
}

void load_sums(int unit, Sums sums, const SharedBlocks& source) {
  append(Op::load_sums, {.unit = unit, .a = describe(source)}, sums, source.indices);
}

void store_sums(int unit, Sums sums, const SharedBlocks& destination) {
  append(Op::store_sums, {.unit = unit, .a = describe(destination)}, sums, destination.indices);
}

}  // namespace warploom::lang
