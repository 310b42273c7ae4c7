#include <utility>

#include "backends/cpu/matrix_instructions.hpp"

namespace warploom::backends::cpu {
namespace {

using ir::Id;
using ir::Op;
using Ids = std::vector<Id>;

class Expansion {
 public:
  Expansion(ir::Kernel& kernel, const DeviceInfo& device) : kernel_(kernel), device_(device) {}

  ir::Block run(const ir::Block& block) && {
    for (const ir::Instruction& instruction : block) {
      if (instruction.op == Op::load_matrices) {
        const Ids row = emit({.op = Op::load, .operands = instruction.operands, .target = instruction.target},
                             kernel_.memories[instruction.target].dtype, 4);
        expanded_.emplace_back(instruction).operands = row;
      } else if (instruction.op == Op::mma) {
        multiply(instruction);
      } else if (instruction.op == Op::load_sums || instruction.op == Op::store_sums) {
        move_sums(instruction);
      } else {
        expanded_.push_back(instruction);
      }
    }
    return std::move(expanded_);
  }

 private:
  Ids emit(ir::Instruction instruction, DType dtype = int32, int results = 1) {
    for (int i = 0; i < results; ++i) instruction.results.push_back(kernel_.add_value(dtype));
    return expanded_.emplace_back(std::move(instruction)).results;
  }
  void emit_statement(Op op, Ids operands, Id target) {
    emit({.op = op, .operands = std::move(operands), .target = target}, int32, 0);
  }
  Id compute(Op op, Id a, int b) {
    const Id number = emit({.op = Op::constant, .bits = static_cast<std::uint32_t>(b)})[0];
    return emit({.op = op, .operands = {a, number}})[0];
  }
  Id add(Id a, Id b) { return emit({.op = Op::add, .operands = {a, b}})[0]; }
  Id lane(const MatrixUnit& unit) { return compute(Op::modulo, emit({.op = Op::local_id})[0], unit.threads); }
  Id read(Id variable) { return emit({.op = Op::read, .target = variable}, kernel_.variables[variable].dtype)[0]; }

  /// The index of a block's nth element, counted in the order of memory.
  Id index_of(Id corner, Id n, int row_length, int stride) {
    const Id row_start = compute(Op::multiply, compute(Op::divide, n, row_length), stride);
    return add(corner, add(row_start, compute(Op::modulo, n, row_length)));
  }

  /// The lanes take equal stretches of an opaque unit's operand.
  Ids load_operand(const MatrixUnit& unit, const ir::SharedMatrix& matrix, Id corner, int lines) {
    const int size = itemsize(unit.operand_dtype);
    const int words = lines * unit.depth * size / 4 / unit.threads;
    const int row_words = (matrix.transposed ? lines : unit.depth) * size / 4;
    const Id index = index_of(corner, compute(Op::multiply, lane(unit), words), row_words, matrix.stride);
    return emit({.op = Op::load, .operands = {index}, .target = matrix.memory}, uint32, words);
  }

  void multiply_block(Id product, Ids operands, std::span<const Id> sums) {
    for (const Id sum : sums) operands.push_back(read(sum));
    const Ids results = emit({.op = Op::mma, .operands = std::move(operands), .target = product},
                             kernel_.variables[sums[0]].dtype, static_cast<int>(sums.size()));
    for (std::size_t i = 0; i < sums.size(); ++i) emit_statement(Op::assign, {results[i]}, sums[i]);
  }

  void multiply(const ir::Instruction& instruction) {
    const ir::Product& product = kernel_.products[instruction.target];
    const MatrixUnit& unit = device_.matrix_units[product.unit];
    if (unit.kind != MatrixUnit::Kind::opaque)
      return multiply_block(instruction.target, instruction.operands, product.sums);
    std::vector<Ids> a, b;
    for (const Id corner : instruction.operands) {
      if (std::ssize(a) < product.row_blocks) {
        a.push_back(load_operand(unit, product.a, corner, unit.rows));
      } else {
        b.push_back(load_operand(unit, product.b, corner, unit.columns));
      }
    }
    const std::size_t slots = product.sums.size() / (a.size() * b.size());
    for (std::size_t block = 0; block < a.size() * b.size(); ++block) {
      Ids operands = a[block / b.size()];
      operands.insert(operands.end(), b[block % b.size()].begin(), b[block % b.size()].end());
      multiply_block(instruction.target, operands, std::span(product.sums).subspan(block * slots, slots));
    }
  }

  void move_sums(const ir::Instruction& instruction) {
    const ir::Product& product = kernel_.products[instruction.target];
    const MatrixUnit& unit = device_.matrix_units[product.unit];
    const DType stored = kernel_.memories[product.a.memory].dtype;
    const auto as = [&](DType dtype, Id value) { return emit({.op = Op::bitcast, .operands = {value}}, dtype)[0]; };
    for (int slot = 0; slot < std::ssize(product.sums); ++slot) {
      // The opaque unit deals its sums out down the columns.
      const Id n = compute(Op::add, lane(unit), slot * unit.threads);
      const Id row =
          compute(Op::multiply, compute(Op::modulo, n, unit.rows), product.a.transposed ? 1 : product.a.stride);
      const Id column =
          compute(Op::multiply, compute(Op::divide, n, unit.rows), product.a.transposed ? product.a.stride : 1);
      const Id index = add(instruction.operands[0], add(row, column));
      if (instruction.op == Op::store_sums) {
        emit_statement(Op::store, {index, as(stored, read(product.sums[slot]))}, product.a.memory);
      } else {
        const Id value = emit({.op = Op::load, .operands = {index}, .target = product.a.memory}, stored)[0];
        emit_statement(Op::assign, {as(unit.sum_dtype, value)}, product.sums[slot]);
      }
    }
  }

  ir::Kernel& kernel_;
  const DeviceInfo& device_;
  ir::Block expanded_;
};

}  // namespace

ir::Kernel expand_matrix_instructions(ir::Kernel kernel, const DeviceInfo& device) {
  for (ir::Block& block : kernel.blocks) block = Expansion(kernel, device).run(block);
  return kernel;
}

}  // namespace warploom::backends::cpu
