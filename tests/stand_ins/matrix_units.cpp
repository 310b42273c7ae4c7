// The matrix instructions. Where AMD's keep each element is written here as its Matrix Instruction Calculator gives
// it, from element to register. The library's own tables go the other way, and neither is derived from the other.
#include <immintrin.h>

#include <bit>
#include <cstdint>
#include <cstring>

#include "gpu.hpp"

namespace stand_in {
namespace {

/// `slot` counts elements through a lane's registers, lowest bits first.
struct Location {
  int lane, slot;
};

struct Instruction {
  Unit unit;
  Element element;
  int depth;
  const void *a, *b;
  void* sums;
};

/// Metal leaves this unspecified. It is not what Apple's GPUs do, so that a kernel which counts on theirs fails.
Location in_simdgroup_matrix(int row, int column) { return {4 * column + row / 2, row % 2}; }

/// Of A[line][k], and on AMD's units also of B[k][line].
Location in_operand(const Instruction& instruction, int line, int k) {
  switch (instruction.unit) {
    case Unit::mfma:
      return instruction.depth == 32 ? Location{16 * (k / 8) + line, k % 8} : Location{16 * (k / 4) + line, k % 4};
    case Unit::wmma_gfx11:
      return {line, k};
    case Unit::wmma_gfx12:
      if (instruction.element == Element::int8) return {16 * (k / 8) + line, k % 8};
      return {16 * (k / 4 % 2) + line, 4 * (k / 8) + k % 4};
    default:
      return in_simdgroup_matrix(line, k);
  }
}

/// Of C[i][j] and D[i][j].
Location in_sums(Unit unit, int i, int j) {
  switch (unit) {
    case Unit::mfma:
      return {16 * (i / 4) + j, i % 4};
    case Unit::wmma_gfx11:
      return {16 * i % 32 + j, i / 2};
    case Unit::wmma_gfx12:
      return {16 * (i / 8) + j, i % 8};
    default:
      return in_simdgroup_matrix(i, j);
  }
}

float read(Element element, const void* registers, int slot, bool flushes) {
  if (element == Element::int8) return static_cast<const std::int8_t*>(registers)[slot];
  std::uint16_t bits = 0;
  std::memcpy(&bits, static_cast<const char*>(registers) + 2 * slot, sizeof(bits));
  if (flushes && (bits & (element == Element::float16 ? 0x7c00 : 0x7f80)) == 0) return 0;
  return element == Element::float16 ? _cvtsh_ss(bits) : std::bit_cast<float>(std::uint32_t{bits} << 16);
}

template <Unit unit>
void execute(std::span<void* const> records) {
  for (void* record : records) enforce(record != nullptr, "a matrix instruction needs every lane of its subgroup");
  const auto lane = [&](int number) -> const Instruction& { return *static_cast<const Instruction*>(records[number]); };
  Instruction first = lane(0);
  first.unit = unit;
  constexpr int side = unit == Unit::simdgroup ? 8 : 16, deepest = 32;
  const bool flushes = current_launch().flushes_matrix_operands;

  float a[side][deepest], b[deepest][side];
  for (int line = 0; line < side; ++line) {
    for (int k = 0; k < first.depth; ++k) {
      const Location in_a = in_operand(first, line, k),
                     in_b = unit == Unit::simdgroup ? in_simdgroup_matrix(k, line) : in_a;
      a[line][k] = read(first.element, lane(in_a.lane).a, in_a.slot, flushes);
      b[k][line] = read(first.element, lane(in_b.lane).b, in_b.slot, flushes);
    }
    if (unit != Unit::wmma_gfx11) continue;
    const std::size_t bytes = first.element == Element::int8 ? 16 : 32;
    enforce(std::memcmp(lane(line).a, lane(line + 16).a, bytes) == 0 &&
                std::memcmp(lane(line).b, lane(line + 16).b, bytes) == 0,
            "on gfx11, lanes 16 to 31 of a WMMA must hold the same operands as lanes 0 to 15");
  }

  static const bool is_transposed = has_fault("layout");
  for (int i = 0; i < side; ++i) {
    // Products of int8 add up to less than 2^24, so they are exact too.
    float products[side] = {};
    for (int k = 0; k < first.depth; ++k) {
      for (int j = 0; j < side; ++j) products[j] += a[i][k] * b[k][j];
    }
    for (int j = 0; j < side; ++j) {
      const auto [holder, slot] = is_transposed ? in_sums(unit, j, i) : in_sums(unit, i, j);
      if (first.element == Element::int8) {
        static_cast<std::uint32_t*>(lane(holder).sums)[slot] += static_cast<std::int32_t>(products[j]);
      } else {
        static_cast<float*>(lane(holder).sums)[slot] += products[j];
      }
    }
  }
}

}  // namespace

void multiply(Unit unit, Element element, int depth, const void* a, const void* b, void* sums) {
  constexpr Collective of_unit[] = {execute<Unit::mfma>, execute<Unit::wmma_gfx11>, execute<Unit::wmma_gfx12>,
                                    execute<Unit::simdgroup>};
  Instruction own{unit, element, depth, a, b, sums};
  meet(of_unit[static_cast<int>(unit)], &own);
}

void move_block(void* elements, unsigned element_bytes, void* memory, unsigned long pitch, bool transposes,
                bool stores) {
  const unsigned lane = place.local_id % place.subgroup_width;
  for (unsigned slot = 0; slot < 2; ++slot) {
    // The inverse of in_simdgroup_matrix.
    const unsigned row = lane % 4 * 2 + slot, column = lane / 4;
    char* const stored =
        static_cast<char*>(memory) + (transposes ? column * pitch + row : row * pitch + column) * element_bytes;
    char* const held = static_cast<char*>(elements) + slot * element_bytes;
    enforce(stored >= current_kernel().shared_begin && stored + element_bytes <= current_kernel().shared_end,
            "a simdgroup_matrix reaches outside threadgroup memory");
    std::memcpy(stores ? stored : held, stores ? held : stored, element_bytes);
  }
}

}  // namespace stand_in
