#pragma once

#include <array>
#include <bit>
#include <cstddef>
#include <cstdint>
#include <type_traits>

#include "backends/cpu/stream.hpp"

// The machine that runs a workgroup: its threads are lanes, which go through a flat list of steps together.
namespace warploom::backends::cpu {

inline constexpr int max_lanes = 1024;
/// Arithmetic may run on to the next multiple of this many lanes, so lane arrays are padded to it.
inline constexpr int lane_block = 128;

template <class T>
using BitsOf = std::conditional_t<sizeof(T) == 8, std::uint64_t, std::uint32_t>;

/// A true bool has 32 bits set, so that it can serve as a mask.
inline constexpr std::uint32_t true_bits = ~std::uint32_t{0};

/// What a register holds: a scalar's bits, zero-extended, or the address of an array with an element for each lane.
struct Slot {
  std::uint64_t bits = 0;

  template <class T>
  static Slot of(T value) {
    if constexpr (std::is_pointer_v<T>) {
      return {reinterpret_cast<std::uintptr_t>(value)};
    } else {
      return {std::bit_cast<BitsOf<T>>(value)};
    }
  }
  template <class T>
  T as() const {
    return std::bit_cast<T>(static_cast<BitsOf<T>>(bits));
  }
  template <class T>
  T* array() const {
    return reinterpret_cast<T*>(static_cast<std::uintptr_t>(bits));
  }
};

using Register = std::int32_t;
/// The scalar 0 of every dtype, and the operand of steps that need none.
inline constexpr Register zero = 0;
// Scalars that the launch sets.
inline constexpr Register group_id_register = 1;
inline constexpr Register group_count_register = 2;

/// A bit for each lane.
struct LaneSet {
  static constexpr int word_count = max_lanes / 64;
  std::array<std::uint64_t, word_count> words{};

  /// The bits of `count` lanes, a power of two up to 64, from a multiple of it.
  template <std::size_t count>
  [[gnu::always_inline]] std::uint64_t bits(std::size_t first) const {
    if constexpr (count == 64) return words[first / 64];
    return (words[first / 64] >> (first % 64)) & (~std::uint64_t{0} >> (64 - count));
  }
  /// Whether it has `count` such lanes, or more than 64.
  template <std::size_t count>
  [[gnu::always_inline]] bool holds(std::size_t first) const {
    if constexpr (count > 64) {
      return holds<64>(first) && holds<count - 64>(first + 64);
    } else {
      return (~bits<count>(first) << (64 - count)) == 0;
    }
  }

  LaneSet operator&(LaneSet other) const {
    for (int word = 0; word < word_count; ++word) other.words[word] &= words[word];
    return other;
  }
  LaneSet operator-(LaneSet other) const {
    for (int word = 0; word < word_count; ++word) other.words[word] = words[word] & ~other.words[word];
    return other;
  }
};

/// A divergent branch or loop that the workgroup is inside. Mostly all lanes go the same way, and nothing is saved.
struct Level {
  enum class Aside : std::uint8_t { none, some, all };
  /// Who takes the other branch; for `some`, those in `other`.
  Aside aside = Aside::none;
  /// Whether the active lanes have changed since it was entered. If so, those in `after` go on after it.
  bool split = false;
  /// How many those are, if they are known to be the first ones; else 0.
  int dense_extent = 0;
  LaneSet after;
  LaneSet other;
};

class Checker;

/// The state of one workgroup.
struct Frame {
  Slot* slots = nullptr;
  /// The lanes that the next step covers: from 0 to `extent`, or one strip of those. `begin` is a multiple of 64.
  int begin = 0;
  int end = 0;
  /// One past the last active lane.
  int extent = 0;
  /// Equal to `extent` if all lanes below that are active, and otherwise 0.
  int dense_extent = 0;
  LaneSet active;
  Level* levels = nullptr;
  /// Where lane arrays, shared and local memory lie.
  std::byte* scratch = nullptr;
  /// Room for one block of a chain, for any link to use while it runs.
  void* buffer = nullptr;
  Checker* checker = nullptr;
  /// One for each memory.
  Stream* streams = nullptr;

  bool dense() const { return dense_extent != 0; }
  void activate(const LaneSet& lanes);
  void activate_first(int count);

  template <class Visitor>
  [[gnu::always_inline]] void for_each_active(Visitor&& visit) const {
    for (int first = begin; first < end; first += 64) {
      for (auto word = active.words[first / 64]; word != 0; word &= word - 1) visit(first + std::countr_zero(word));
    }
  }
};

struct Step;
/// Does a step's work and returns the next step, or null to stop.
using StepFunction = const Step* (*)(const Step&, Frame&);

struct Step {
  StepFunction run = nullptr;
  Register result = zero;
  std::array<Register, 4> in{};
  /// How many steps ahead a jump lands.
  std::int32_t jump = 0;
  /// Whatever else `run` needs: each function says what.
  std::int32_t detail = 0;
  /// Whether its indices or values have 64 bits.
  bool wide = false;
  /// That an access touches.
  std::uint16_t memory = 0;

  const Step* next() const { return this + 1; }
  const Step* target() const { return this + jump; }
  /// An index as its own dtype would hold it.
  std::int64_t wrap(std::uint64_t index) const {
    return wide ? static_cast<std::int64_t>(index) : static_cast<std::int32_t>(index);
  }
};

inline void run_steps(const Step* step, Frame& frame) {
  while (step != nullptr) step = step->run(*step, frame);
}

}  // namespace warploom::backends::cpu
