// Where each instruction keeps its elements is written here from the makers' manuals, and not taken from the device's
// MatrixUnit, so that a wrong layout there gives wrong results here.
#include "backends/cpu/matrix_instructions.hpp"

#include <algorithm>
#include <cstring>
#include <limits>

#include "core/element.hpp"

namespace warploom::backends::cpu {
namespace {

using Kind = MatrixUnit::Kind;

struct Position {
  int line;
  int k;
};

/// PTX ISA, "Matrix Fragments for mma.m16n8k16" and its siblings. `run` elements fill a register.
Position ptx_operand(int lane, int slot, int run, int lines) {
  const int word = slot / run, halves = lines / 8;
  return {lane / 4 + 8 * (word % halves), (lane % 4 + 4 * (word / halves)) * run + slot % run};
}

/// Of a or of b, which has `lines` rows or columns.
Position operand_position(const MatrixUnit& unit, int lines, bool transposed, int lane, int slot, int slots) {
  switch (unit.kind) {
    case Kind::mma_sync:
      return ptx_operand(lane, slot, std::max(4 / itemsize(unit.operand_dtype), 1), lines);
    case Kind::mfma:  // CDNA 3's instruction set, "Matrix Arithmetic Instructions"
      return {lane % 16, lane / 16 * slots + slot};
    case Kind::wmma:  // RDNA 3's, "Wave Matrix Multiply Accumulate"
      return {lane % 16, slot};
    default: {
      const int n = lane * slots + slot;
      return transposed ? Position{n % lines, n / lines} : Position{n / unit.depth, n % unit.depth};
    }
  }
}

/// A sum's line of a, and its line of b. AMD's instructions take b first, as the HIP dialect gives it.
std::pair<int, int> sum_position(const MatrixUnit& unit, int lane, int slot) {
  switch (unit.kind) {
    case Kind::mma_sync:
      return {lane / 4 + 8 * (slot / 2), lane % 4 * 2 + slot % 2};
    case Kind::mfma:
      return {lane % 16, 4 * (lane / 16) + slot};
    case Kind::wmma:
      return {lane % 16, 2 * slot + lane / 16};
    default:
      return {(slot * unit.threads + lane) % unit.rows, (slot * unit.threads + lane) / unit.rows};
  }
}

/// A step has four operands and one result, so those of a matrix instruction are passed through here.
struct Exchange {
  static constexpr int most_operands = 24;
  static constexpr int most_results = 8;
  std::array<const std::byte*, most_operands> operands{};
  std::vector<std::byte> results = std::vector<std::byte>(most_results * max_lanes * sizeof(double));

  template <class T>
  T operand(int position, int lane) const {
    T value;
    std::memcpy(&value, operands[position] + lane * sizeof(T), sizeof(T));
    return value;
  }
  std::byte* result(int position) { return &results[position * max_lanes * sizeof(double)]; }
  template <class T>
  void set_result(int position, int lane, T value) {
    std::memcpy(result(position) + lane * sizeof(T), &value, sizeof(T));
  }

  /// Of the operand whose words start at `first`.
  double element(DType dtype, int first, int lane, int slot) const {
    const int size = itemsize(dtype), run = std::max(4 / size, 1);
    // The unit drops the bits that tf32 does not have.
    if (dtype == float32) return std::bit_cast<float>(operand<std::uint32_t>(first + slot, lane) & 0xffffe000U);
    return read_element(operands[first + slot / run] + (lane * run + slot % run) * size, dtype).real();
  }
};
thread_local Exchange exchange;

const Step* pass_operand(const Step& step, Frame& frame) {
  exchange.operands[step.detail] = frame.slots[step.in[0]].array<const std::byte>();
  return step.next();
}

const Step* take_result(const Step& step, Frame& frame) {
  std::memcpy(frame.slots[step.result].array<std::byte>(), exchange.result(step.detail),
              frame.extent * (step.wide ? 8 : 4));
  return step.next();
}

/// PTX ISA, "ldmatrix". `detail` says whether it transposes.
const Step* load_matrices(const Step& step, Frame& frame) {
  for (int thread = 0; thread < frame.extent; ++thread) {
    const int lane = thread % 32;
    for (int matrix = 0; matrix < 4; ++matrix) {
      const auto element = [&](int row, int column) {
        if (step.detail != 0) std::swap(row, column);
        return (exchange.operand<std::uint32_t>(column / 2, thread - lane + 8 * matrix + row) >> (column % 2 * 16)) &
               0xffffU;
      };
      exchange.set_result(matrix, thread, element(lane / 4, lane % 4 * 2) | element(lane / 4, lane % 4 * 2 + 1) << 16);
    }
  }
  return step.next();
}

template <class Sum>
void multiply(const MatrixUnit& unit, bool a_transposed, bool b_transposed, int threads) {
  constexpr int longest = 32;
  const int copies = unit.kind == Kind::wmma ? 2 : 1;
  for (int first_thread = 0; first_thread < threads; first_thread += unit.threads) {
    int next_operand = 0;
    const auto gather = [&](int lines, bool transposed) {
      std::array<std::array<double, longest>, longest> block;
      const int slots = copies * lines * unit.depth / unit.threads;
      for (int lane = 0; lane < unit.threads; ++lane) {
        for (int slot = 0; slot < slots; ++slot) {
          const auto [line, k] = operand_position(unit, lines, transposed, lane, slot, slots);
          const double value = exchange.element(unit.operand_dtype, next_operand, first_thread + lane, slot);
          const bool disagrees = lane >= unit.threads / copies && value != block[line][k];
          block[line][k] = disagrees ? std::numeric_limits<double>::quiet_NaN() : value;
        }
      }
      next_operand += slots * std::min(itemsize(unit.operand_dtype), 4) / 4;
      return block;
    };
    const auto a = gather(unit.rows, a_transposed);
    const auto b = gather(unit.columns, b_transposed);
    for (int lane = 0; lane < unit.threads; ++lane) {
      for (int slot = 0; slot < unit.rows * unit.columns / unit.threads; ++slot) {
        const auto [row, column] = sum_position(unit, lane, slot);
        double total = exchange.operand<Sum>(next_operand + slot, first_thread + lane);
        for (int k = 0; k < unit.depth; ++k) total += a[row][k] * b[column][k];
        using Wide = std::conditional_t<std::is_integral_v<Sum>, std::int64_t, double>;
        exchange.set_result(slot, first_thread + lane, static_cast<Sum>(static_cast<Wide>(total)));
      }
    }
  }
}

/// (the MatrixUnit's address), with a bit in `detail` for each operand that is transposed.
const Step* mma(const Step& step, Frame& frame) {
  const MatrixUnit& unit = *frame.slots[step.in[0]].array<const MatrixUnit>();
  const auto run = unit.sum_dtype == int32     ? multiply<std::int32_t>
                   : unit.sum_dtype == float32 ? multiply<float>
                                               : multiply<double>;
  run(unit, (step.detail & 1) != 0, (step.detail & 2) != 0, frame.extent);
  return step.next();
}

}  // namespace

void lower_matrix_instruction(const ir::Kernel& kernel, const DeviceInfo& device, const ir::Instruction& instruction,
                              Values& values, Listing& listing) {
  // Operands are passed by address, so no step that writes a lane array may come between them and their use.
  std::vector<Register> operands;
  for (std::size_t i = 0; i < instruction.operands.size(); ++i)
    operands.push_back(values.operand_lanes(instruction, i));
  for (int i = 0; i < std::ssize(operands); ++i)
    listing.append({.run = pass_operand, .in = {operands[i]}, .detail = i});
  if (instruction.op == ir::Op::mma) {
    const ir::Product& product = kernel.products[instruction.target];
    listing.append({.run = mma,
                    .in = {listing.constant(Slot::of(&device.matrix_units[product.unit]).bits)},
                    .detail = (product.a.transposed ? 1 : 0) | (product.b.transposed ? 2 : 0)});
  } else {
    listing.append({.run = load_matrices, .detail = static_cast<int>(instruction.bits)});
  }
  for (int i = 0; i < std::ssize(instruction.results); ++i) {
    const int bytes = lane_bytes(kernel.values[instruction.results[i]]);
    const Register result = listing.add({.bytes = bytes});
    listing.append({.run = take_result, .result = result, .detail = i, .wide = bytes == 8});
    values.set_result(instruction, result, i);
  }
}

}  // namespace warploom::backends::cpu
