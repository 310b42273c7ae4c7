#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "warploom/dtype.hpp"
#include "warploom/kernel/memory.hpp"

// A kernel as a tree of blocks of instructions, each defining scalar values once.
//
// Values and variables are bool, int32, uint32, int64, float32 or float64. Narrower dtypes exist only in memory, and
// complex numbers are already pairs of reals. There are no vector values: a wide access has several results or
// operands. The language makes uint16 and uint64 out of int16 and int64.
namespace warploom::ir {

using kernel::Atomic;
using kernel::Intrinsic;
using kernel::Location;

/// A position in one of Kernel's tables.
using Id = std::int32_t;
inline constexpr Id none = -1;

/// Unless said, operands and result have one dtype. Integers wrap, and no instruction traps.
enum class Op : std::uint8_t {
  // Pure. ------------------------------------------------------------------------------------------------------------
  constant,     ///< `bits` holds the value's own bits, zero-extended
  parameter,    ///< the scalar parameter `target`, or the int64 address of the descriptor parameter `target`
  local_id,     ///< int32
  group_id,     ///< int32
  group_count,  ///< int32
  add,
  subtract,
  multiply,
  divide,  ///< integers truncate; dividing them by zero gives any value
  modulo,  ///< integers only; has the dividend's sign
  negate,
  min,  ///< either operand if one is NaN
  max,
  fma,
  multiply_high,        ///< uint32
  count_leading_zeros,  ///< uint32
  bit_and,              ///< these four take integers and bool
  bit_or,
  bit_xor,
  bit_not,
  shift_left,   ///< the count is a uint32 below the width
  shift_right,  ///< arithmetic for signed dtypes
  equal,        ///< comparisons give bool, and only `not_equal` holds for NaN; the first two also take bool
  not_equal,
  less,
  less_equal,
  select,       ///< (bool, if true, if false)
  convert,      ///< between numbers, never bool; to an integer it truncates, giving any value if out of range
  bitcast,      ///< between dtypes of one size
  pack_halves,  ///< (float32 low, float32 high) -> uint32, rounding to even; `bits` is the DType, float16 or bfloat16
  unpack_half,  ///< the low 16 bits of a uint32 -> float32; `bits` is the DType
  intrinsic,    ///< `bits` is the Intrinsic; `is_nan` gives bool
  opaque,       ///< its operand, hidden from the driver's optimiser
  assume_uniform,  ///< its operand, promised to be the same across the workgroup
  address,         ///< of memory `target`: int64 for a buffer, uint32 for shared

  // Depend on their place, but change nothing.
  // --------------------------------------------------------------------------
  read,          ///< variable `target`
  load,          ///< (index) -> neighbours from memory `target`, widened to their compute dtype; 16 bytes at most
  shuffle,       ///< (value, int32 lane); the value is not bool
  shuffle_xor,   ///< (value), with the mask in `bits`
  subgroup_any,  ///< (bool)

  // Statements. ------------------------------------------------------------------------------------------------------
  declare,       ///< (first value) starts the life of variable `target`
  assign,        ///< (value) to variable `target`
  store,         ///< (index, neighbours...) to memory `target`; halves round to even, and narrow integers wrap
  atomic,        ///< (index, value) -> the value before, in memory `target`; `bits` is the Atomic. An exchange with
                 ///< a third operand stores only if the element equals that: a strong compare-and-swap
  bind_address,  ///< (int64 address) starts the life of the pointer memory `target`
  barrier,
  branch,     ///< (bool) runs block `body`, else block `otherwise` if there is one
  for_range,  ///< (first, limit, step) -> counter; runs `body` while counter < limit; `bits` is the unroll hint
  loop,       ///< runs `body` until a `break_if`
  break_if,   ///< (bool) leaves the innermost loop, from any depth of branches
  native,     ///< (inputs...) -> results of snippet `target`
  fence,      ///< acquire and release, for buffers, across the device

  // A whole subgroup runs each of these together. Shared memory holds narrow elements packed in uint32, lowest first.
  load_matrices,  ///< (index) -> four words of shared memory `target`, as PTX's ldmatrix.x4; `bits` is 1 to transpose
  mma,            ///< product `target`: (a's registers..., b's registers...), or an opaque unit's indices for either
  load_sums,      ///< (index) fills the sums of the opaque product `target` from its matrix `a`
  store_sums,     ///< (index) the reverse

  comment,  ///< comment `target`
};

constexpr bool is_pure(Op op) { return op < Op::read; }
constexpr bool is_statement(Op op) { return op >= Op::declare; }

struct Instruction {
  Op op = Op::constant;
  std::vector<Id> results{};
  /// Indices are int32 or int64, count elements, and in a buffer may be negative.
  std::vector<Id> operands{};
  Id target = none;
  std::uint64_t bits = 0;
  Id body = none;
  Id otherwise = none;
  /// Set on accesses, barriers and control flow.
  Location where{};
};

using Block = std::vector<Instruction>;

struct Variable {
  DType dtype = float32;
  std::string name;
};

enum class Space : std::uint8_t { buffer, pointer, shared, local };

struct Memory {
  Space space = Space::buffer;
  /// Never complex. A bool takes a byte, and any but 0 is true. Shared and local memory hold value dtypes but bool.
  DType dtype = float32;
  std::string name;
  /// Of shared and local memory.
  int length = 0;
  int alignment = 16;
  bool writable = true;
  bool streaming = false;
};

struct Parameter {
  enum class Kind : std::uint8_t { buffer, scalar, descriptor };
  Kind kind = Kind::scalar;
  /// A scalar is int32, uint32, int64, float32 or float64.
  DType dtype = int32;
  std::string name;
  /// Of a buffer.
  Id memory = none;
};

struct Snippet {
  std::string text;
  /// Variables changed in place.
  std::vector<Id> updated;
  bool pure = false;
  bool touches_memory = true;
};

/// Blocks in shared memory, for an opaque matrix unit. An instruction gives the int32 index of each one's first
/// element. Indices and the stride count the memory's own elements, and are multiples of 16 bytes, or of a block's row
/// if less.
struct SharedMatrix {
  Id memory = none;
  /// From one row to the next: that is, from one line of a or b to the next, with neighbours along k.
  int stride = 0;
  /// Neighbours lie down a column instead, and the stride goes from one column, or one k, to the next.
  bool transposed = false;
};

/// What a matrix instruction works on. A known layout takes one block at a time, with operands in registers: uint32 for
/// packed elements and for the bits of tf32, or float64. An opaque unit loads `row_blocks` blocks of a and any number
/// of b from shared memory, and multiplies each pair. In SPIR-V, an a that has no memory is given in packed words.
struct Product {
  /// A position in the device's `matrix_units`.
  int unit = 0;
  /// The variables that are updated in place: each block's slots in order, and the blocks in row-major order. With an
  /// opaque unit, a variable always has the same slot and the same companions, so that each block can be one matrix.
  std::vector<Id> sums{};
  int row_blocks = 1;
  SharedMatrix a{};
  SharedMatrix b{};
};

/// Names are whatever their author typed: printers make identifiers of them.
struct Kernel {
  std::string name;
  int workgroup_size = 256;
  int cluster_size = 1;
  /// 0 leaves it to the compiler.
  int resident_workgroups = 0;
  std::vector<Parameter> parameters;
  std::vector<DType> values;
  std::vector<Variable> variables;
  std::vector<Memory> memories;
  std::vector<Snippet> snippets;
  std::vector<Product> products;
  std::vector<std::string> comments;
  /// Block 0 is the kernel's body. A value may be used in its own block and those inside it.
  std::vector<Block> blocks{1};
  /// A user's own source, which stands in for the instructions.
  std::optional<std::string> hand_written;

  Id add_value(DType dtype) {
    values.push_back(dtype);
    return static_cast<Id>(values.size()) - 1;
  }
};

/// Calls `visit(instruction)` in program order, on a branch or loop before what it contains.
template <class AnyKernel, class Visitor>
void for_each_instruction(AnyKernel& kernel, Visitor&& visit, Id block = 0) {
  for (auto& instruction : kernel.blocks[block]) {
    visit(instruction);
    if (instruction.body != none) for_each_instruction(kernel, visit, instruction.body);
    if (instruction.otherwise != none) for_each_instruction(kernel, visit, instruction.otherwise);
  }
}

struct SharedLayout {
  /// In bytes, for each of the kernel's memories; 0 for those that are not shared.
  std::vector<int> offsets;
  int bytes = 0;
};
SharedLayout shared_layout(const Kernel& kernel);

std::string_view to_string(Op op);
std::string_view to_string(Intrinsic function);
/// A listing that is the same exactly when two kernels are, source locations apart.
std::string to_string(const Kernel& kernel);

}  // namespace warploom::ir
