#pragma once

#include <span>
#include <string_view>

#include "warploom/kernel/value.hpp"

namespace warploom::kernel {

/// An int32 or int64 position, counted in elements, and the line that uses it.
struct Index {
  template <class From>
    requires std::is_convertible_v<const From&, Expr>
  Index(const From& position, Location at = Location::here()) : value(position), where(at) {}
  Expr value;
  Location where;
};

enum class Atomic : std::uint8_t { add, min, max, bit_and, bit_or, exchange };

class Element;

/// Elements that a kernel can load and store: a Buffer, Shared or Local. A load happens where it is written.
class Memory {
 public:
  Memory() = default;
  DType dtype() const { return dtype_; }

  /// `x[i]` loads, and `x[i] = value` stores.
  Element operator[](const Index& index) const;
  Expr load(const Index& index) const;
  /// Casts the value to this memory's dtype.
  void store(const Index& index, const Expr& value) const;

  /// `count` neighbours, a power of two, in accesses of up to 16 bytes. The first one's address must be a multiple of
  /// their total size or of 16, whichever is less.
  Exprs load_vector(const Index& index, int count) const;
  void store_vector(const Index& index, std::span<const Expr> values) const;

  /// On int32 or uint32, and `add` on float32, in a Buffer or Shared. Returns the value before; orders no other access.
  Expr atomic(Atomic operation, const Index& index, const Expr& value) const;

  /// On int32 or uint32. Stores `value` if the element equals `expected`, and returns the value before.
  Expr compare_and_swap(const Index& index, const Expr& expected, const Expr& value) const;

  /// For native snippets: a Buffer's int64 address, or a Shared's uint32 address in the shared window.
  Expr address() const;

 private:
  friend struct lang::Access;
  std::uint32_t trace_ = 0;
  std::int32_t id_ = -1;
  DType dtype_ = float32;
};

/// What `x[i]` gives: the value loaded there, which as a temporary can also be stored to.
class Element : public Expr {
 public:
  Element(const Memory& memory, const Index& index) : Expr(memory.load(index)), memory_(memory), index_(index) {}
  Element(const Element&) = default;
  void operator=(const Expr& value) && { memory_.store(index_, value); }
  void operator=(const Element& value) && { memory_.store(index_, value); }
  void operator+=(const Expr& value) && { memory_.store(index_, *this + value); }

 private:
  Memory memory_;
  Index index_;
};

inline Element Memory::operator[](const Index& index) const { return {*this, index}; }

/// An array argument. Index 0 is the view's first element; the kernel applies strides itself, negative ones too.
using Buffer = Memory;

struct BufferOptions {
  /// Each element is touched once, so caches need not keep it.
  bool streaming = false;
};

// A kernel declares its parameters in the order of its launch arguments. Their names appear in the printed source.

/// Only read. Its elements may also be an output's only where the thread that reads one computes its new value from it.
Buffer input(std::string_view name, DType dtype, BufferOptions options = {});
/// Written, and read too if need be.
Buffer output(std::string_view name, DType dtype, BufferOptions options = {});
/// A number given at launch, so that changing it compiles nothing.
Expr scalar(std::string_view name, DType dtype);

/// Device memory at an int64 address that the kernel has read or computed. Needs `pointers`.
Buffer buffer_at(const Expr& address, DType dtype, std::string_view name = {}, BufferOptions options = {});

struct SharedOptions {
  std::string_view name{};
  int alignment = 16;
};

/// Memory that a workgroup shares, and each thread's own. Neither is initialised, and both hold computed dtypes only.
Memory shared_memory(DType dtype, int length, SharedOptions options = {});
/// For run-time indices, which are slow on GPUs. With indices known while tracing, use Vars.
Memory local_memory(DType dtype, int length, std::string_view name = {});

template <class T>
struct Shared : Memory {
  explicit Shared(int length, SharedOptions options = {}) : Memory(shared_memory(dtype_of<T>, length, options)) {}
};

template <class T>
struct Local : Memory {
  explicit Local(int length, std::string_view name = {}) : Memory(local_memory(dtype_of<T>, length, name)) {}
};

}  // namespace warploom::kernel
