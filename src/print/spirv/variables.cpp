#include "print/spirv/variables.hpp"

#include <fmt/core.h>

namespace warploom::print::spirv {
namespace {

using ir::Id;

int slots_of(const MatrixUnit& unit) { return unit.rows * unit.columns / unit.threads; }

}  // namespace

Variables::Variables(Values& values, Memories& memories)
    : values_(values), memories_(memories), module_(values.module), homes_(values.kernel.variables.size()) {
  for (const ir::Product& product : values.kernel.products) {
    const MatrixUnit& unit = values.device.matrix_units[product.unit];
    Ref matrix;
    for (int i = 0; i < std::ssize(product.sums); ++i) {
      Home& home = homes_[product.sums[i]];
      if (home.variable) continue;
      if (i % slots_of(unit) == 0) matrix = module_.variable("Function", matrix_type(unit, accumulator), "sums");
      home = {matrix, i % slots_of(unit)};
    }
  }
  for (std::size_t i = 0; i < homes_.size(); ++i) {
    const ir::Variable& variable = values.kernel.variables[i];
    if (!homes_[i].variable)
      homes_[i].variable = module_.variable("Function", values.type(variable.dtype), variable.name);
  }
}

/// Integers have signs here, since drivers match these types against those of their units.
Ref Variables::element_type(DType dtype) {
  const int bits = 8 * itemsize(dtype);
  if (dtype == int8) module_.need("Int8");
  if (is_integer(dtype)) return module_.declare(fmt::format("i{}", bits), "OpTypeInt", {}, {bits, 1});
  if (dtype != bfloat16) return module_.float_type(bits);
  module_.need("BFloat16TypeKHR", "SPV_KHR_bfloat16");
  module_.need("BFloat16CooperativeMatrixKHR");
  return module_.declare("bf16", "OpTypeFloat", {}, {bits, "BFloat16KHR"});
}

Ref Variables::matrix_type(const MatrixUnit& unit, Use use) {
  module_.need("CooperativeMatrixKHR", "SPV_KHR_cooperative_matrix");
  const Ref element = element_type(use == accumulator ? unit.sum_dtype : unit.operand_dtype);
  const int rows = use == matrix_b ? unit.depth : unit.rows;
  const int columns = use == matrix_a ? unit.depth : unit.columns;
  return module_.declare(fmt::format("{}_{}_{}x{}", "abc"[use], module_.name_of(element), rows, columns),
                         "OpTypeCooperativeMatrixKHR", {},
                         {element, module_.constant(subgroup_scope), module_.constant(rows), module_.constant(columns),
                          module_.constant(use)});
}

Ref Variables::pointer_to(Id variable) {
  const auto [matrix, slot] = homes_[variable];
  const Ref pointer = module_.pointer_type("Function", element_type(values_.kernel.variables[variable].dtype));
  return module_.compute("OpAccessChain", pointer, {matrix, module_.constant(slot)});
}

Ref Variables::read(Id variable) {
  const DType dtype = values_.kernel.variables[variable].dtype;
  if (homes_[variable].slot < 0) return module_.compute("OpLoad", values_.type(dtype), {homes_[variable].variable});
  const Ref element = module_.compute("OpLoad", element_type(dtype), {pointer_to(variable)});
  return is_integer(dtype) ? module_.compute("OpBitcast", values_.type(dtype), {element}) : element;
}

void Variables::assign(Id variable, Ref value) {
  if (homes_[variable].slot < 0) return module_.perform("OpStore", {homes_[variable].variable, value});
  const DType dtype = values_.kernel.variables[variable].dtype;
  if (is_integer(dtype)) value = module_.compute("OpBitcast", element_type(dtype), {value});
  module_.perform("OpStore", {pointer_to(variable), value});
}

Operands Variables::block_at(const ir::SharedMatrix& matrix, Id index, Use use, Ref object) {
  const auto [pointer, stride] = memories_.matrix_start(matrix, index);
  // Our b has a line for each column of the product, which SPIR-V calls column-major.
  const bool is_column_major = matrix.transposed != (use == matrix_b);
  Operands operands{pointer, module_.constant(is_column_major ? 1 : 0), module_.constant(stride), "NonPrivatePointer"};
  if (object) operands.insert(operands.begin() + 1, object);
  return operands;
}

Ref Variables::join_operand(const MatrixUnit& unit, std::span<const Id> words) {
  const Ref element = element_type(unit.operand_dtype), type = matrix_type(unit, matrix_a);
  // Mesa of early 2025 and before fails on a matrix that is an OpConstantNull.
  const Ref zero = module_.constant(element, 16, 0, "0");
  Ref matrix = module_.declare("zero_" + module_.name_of(type), "OpConstantComposite", type, {zero});
  for (int slot = 0; slot < 2 * std::ssize(words); ++slot) {
    const Ref pair = module_.compute("OpBitcast", module_.vector_type(element, 2), {values_[words[slot / 2]]});
    const Ref value = module_.compute("OpCompositeExtract", element, {pair, slot % 2});
    matrix = module_.compute("OpCompositeInsert", type, {value, matrix, slot});
  }
  return matrix;
}

void Variables::multiply(const ir::Instruction& instruction) {
  const ir::Product& product = values_.kernel.products[instruction.target];
  const MatrixUnit& unit = values_.device.matrix_units[product.unit];
  const auto load = [&](const ir::SharedMatrix& matrix, int operand, Use use) {
    const Ref type = matrix_type(unit, use);
    return module_.compute("OpCooperativeMatrixLoadKHR", type, block_at(matrix, instruction.operands[operand], use));
  };
  const Ref sums_type = matrix_type(unit, accumulator);
  const bool is_held = product.a.memory == ir::none;
  const int per_block = is_held ? unit.rows * unit.depth / unit.threads / 2 : 1;
  const int first_of_b = product.row_blocks * per_block;
  const int column_blocks = static_cast<int>(instruction.operands.size()) - first_of_b;
  std::vector<Ref> a;
  for (int first = 0; first < first_of_b; first += per_block) {
    a.push_back(is_held ? join_operand(unit, std::span(instruction.operands).subspan(first, per_block))
                        : load(product.a, first, matrix_a));
  }
  for (int column = 0; column < column_blocks; ++column) {
    const Ref b = load(product.b, first_of_b + column, matrix_b);
    for (int row = 0; row < product.row_blocks; ++row) {
      const Ref sums = homes_[product.sums[(row * column_blocks + column) * slots_of(unit)]].variable;
      Operands operands{a[row], b, module_.compute("OpLoad", sums_type, {sums})};
      if (is_integer(unit.operand_dtype)) {
        operands.emplace_back(
            "MatrixASignedComponentsKHR|MatrixBSignedComponentsKHR|MatrixCSignedComponentsKHR|"
            "MatrixResultSignedComponentsKHR");
      }
      module_.perform("OpStore", {sums, module_.compute("OpCooperativeMatrixMulAddKHR", sums_type, operands)});
    }
  }
}

void Variables::move_sums(const ir::Instruction& instruction) {
  const ir::Product& product = values_.kernel.products[instruction.target];
  const Ref type = matrix_type(values_.device.matrix_units[product.unit], accumulator);
  const Ref sums = homes_[product.sums[0]].variable;
  const Id index = instruction.operands[0];
  if (instruction.op == ir::Op::load_sums) {
    const Ref loaded = module_.compute("OpCooperativeMatrixLoadKHR", type, block_at(product.a, index, accumulator));
    return module_.perform("OpStore", {sums, loaded});
  }
  const Ref held = module_.compute("OpLoad", type, {sums});
  module_.perform("OpCooperativeMatrixStoreKHR", block_at(product.a, index, accumulator, held));
}

}  // namespace warploom::print::spirv
