#include "warploom/kernel/memory.hpp"

#include <algorithm>
#include <bit>

#include "core/require.hpp"
#include "lang/access.hpp"
#include "lang/float8.hpp"
#include "warploom/kernel/native.hpp"

namespace warploom::kernel {
namespace {

using ir::Id;
using ir::Op;
using lang::Access;
using lang::Trace;

constexpr int widest_access = 16;

/// In the IR a complex element is two real ones.
int parts_of(DType dtype) { return is_complex(dtype) ? 2 : 1; }

Expr position_of(const Index& index) {
  const DType dtype = compute_dtype(lang::standalone_dtype(index.value));
  if (!is_integer(dtype)) fail("{}: an index must be an integer; got {}", Trace::current().place(index.where), dtype);
  return cast(index.value, dtype == uint32 ? int32 : dtype == uint64 ? int64 : dtype);
}

/// Calls `access(index, first part, parts)` for each run of up to 16 bytes.
void for_each_access(const Index& index, DType dtype, int count, const std::function<void(Id, int, int)>& access) {
  if (count < 1 || !std::has_single_bit(static_cast<unsigned>(count))) {
    fail("{}: a vector's length must be a power of two; got {}", Trace::current().place(index.where), count);
  }
  const int parts = count * parts_of(dtype);
  const int width = std::min(parts, widest_access / itemsize(real_dtype(dtype)));
  const Expr start = position_of(index) * parts_of(dtype);
  for (int first = 0; first < parts; first += width) access(lang::lower(start + first), first, width);
}

Id writable_id(const Memory& memory, Location where) {
  Trace& trace = Trace::current();
  const Id id = Access::id(memory);
  const ir::Memory& declared = trace.kernel().memories[id];
  if (!declared.writable)
    fail("{}: '{}' is an input; declare it with output to write to it", trace.place(where), declared.name);
  return id;
}

Expr append_atomic(const Memory& memory, Atomic operation, const Index& index, const Exprs& values) {
  Trace& trace = Trace::current();
  const Id id = writable_id(memory, index.where);
  if (trace.kernel().memories[id].space == ir::Space::local)
    fail("{}: local memory has no atomics", trace.place(index.where));
  const DType dtype = memory.dtype();
  if (dtype != int32 && dtype != uint32 && (dtype != float32 || operation != Atomic::add)) {
    fail("{}: atomics take int32 or uint32, and add takes float32 too; '{}' is {}", trace.place(index.where),
         trace.kernel().memories[id].name, dtype);
  }
  ir::Instruction instruction{.op = Op::atomic,
                              .operands = {lang::lower(position_of(index))},
                              .target = id,
                              .bits = static_cast<std::uint64_t>(operation),
                              .where = index.where};
  for (const Expr& value : values) instruction.operands.push_back(lang::lower(value, memory.dtype()));
  return Access::make(memory.dtype(), trace.append(instruction, {memory.dtype()})[0]);
}

Buffer buffer_parameter(std::string_view name, DType dtype, bool writable, BufferOptions options) {
  Trace& trace = Trace::current();
  const Id id = trace.add_memory({.space = ir::Space::buffer,
                                  .dtype = real_dtype(dtype),
                                  .name = std::string(name),
                                  .writable = writable,
                                  .streaming = options.streaming});
  trace.add_parameter({ir::Parameter::Kind::buffer, real_dtype(dtype), std::string(name), id});
  return Access::make_memory(id, dtype);
}

Memory on_chip_memory(ir::Space space, DType dtype, int length, std::string_view name, int alignment) {
  Trace& trace = Trace::current();
  constexpr int longest = 1 << 22;
  require(dtype == compute_dtype(dtype) && dtype != bool_,
          "{}: shared and local memory cannot hold {}; use int32, uint32 or float32", trace.kernel().name, dtype);
  require(length > 0 && length <= longest, "{}: '{}' must have 1 to {} elements; got {}", trace.kernel().name, name,
          longest, length);
  require(std::has_single_bit(static_cast<unsigned>(alignment)) && alignment <= 1024,
          "{}: an alignment is a power of two up to 1024; got {}", trace.kernel().name, alignment);
  return Access::make_memory(trace.add_memory({space, real_dtype(dtype), std::string(name), length * parts_of(dtype),
                                               std::max(alignment, widest_access)}),
                             dtype);
}

}  // namespace

Expr Memory::load(const Index& index) const { return load_vector(index, 1)[0]; }

void Memory::store(const Index& index, const Expr& value) const { store_vector(index, {&value, 1}); }

Exprs Memory::load_vector(const Index& index, int count) const {
  const Id id = Access::id(*this);
  std::vector<Id> parts;
  for_each_access(index, dtype_, count, [&](Id position, int /*first*/, int width) {
    const std::vector<DType> results(width, is_float8(dtype_) ? int32 : compute_dtype(real_dtype(dtype_)));
    for (const Id part : Trace::current().append(
             {.op = Op::load, .operands = {position}, .target = id, .where = index.where}, results)) {
      parts.push_back(is_float8(dtype_)  ? lang::lower(lang::decode_float8(Access::make(int32, part), dtype_))
                      : dtype_ == uint16 ? lang::wrap_to(uint16, part)
                                         : part);
    }
  });
  Exprs values;
  for (std::size_t i = 0; i < parts.size(); i += parts_of(dtype_)) {
    values.push_back(Access::make(dtype_, {parts[i], is_complex(dtype_) ? parts[i + 1] : ir::none}));
  }
  return values;
}

void Memory::store_vector(const Index& index, std::span<const Expr> values) const {
  const Id id = writable_id(*this, index.where);
  std::vector<Id> parts;
  for (const Expr& value : values) {
    const lang::Parts lowered = lang::lower_for_store(value, dtype_);
    parts.push_back(is_float8(dtype_) ? lang::lower(lang::encode_float8(Access::make(float32, lowered.real), dtype_))
                                      : lowered.real);
    if (is_complex(dtype_)) parts.push_back(lowered.imag);
  }
  for_each_access(index, dtype_, static_cast<int>(values.size()), [&](Id position, int first, int width) {
    std::vector<Id> operands{position};
    operands.insert(operands.end(), parts.begin() + first, parts.begin() + first + width);
    Trace::current().append({.op = Op::store, .operands = operands, .target = id, .where = index.where});
  });
}

Expr Memory::atomic(Atomic operation, const Index& index, const Expr& value) const {
  return append_atomic(*this, operation, index, {value});
}

Expr Memory::compare_and_swap(const Index& index, const Expr& expected, const Expr& value) const {
  return append_atomic(*this, Atomic::exchange, index, {value, expected});
}

Expr Memory::address() const {
  Trace& trace = Trace::current();
  const Id id = Access::id(*this);
  const ir::Space space = trace.kernel().memories[id].space;
  require(space != ir::Space::local, "{}: local memory has no address", trace.kernel().name);
  const DType dtype = space == ir::Space::shared ? uint32 : int64;
  return Access::make(dtype, trace.pure(Op::address, dtype, {}, 0, id));
}

Buffer input(std::string_view name, DType dtype, BufferOptions options) {
  return buffer_parameter(name, dtype, false, options);
}

Buffer output(std::string_view name, DType dtype, BufferOptions options) {
  return buffer_parameter(name, dtype, true, options);
}

Expr scalar(std::string_view name, DType dtype) {
  if (dtype == bool_) return scalar(name, int32) != 0;
  Trace& trace = Trace::current();
  const DType part = compute_dtype(real_dtype(dtype));
  const auto declare = [&](std::string_view suffix) {
    const Id parameter = trace.add_parameter({ir::Parameter::Kind::scalar, part, std::string(name).append(suffix)});
    return trace.pure(Op::parameter, part, {}, 0, parameter);
  };
  if (!is_complex(dtype)) return Access::make(dtype, declare(""));
  const lang::Parts parts{declare("_real"), declare("_imag")};
  trace.imaginary_parameters.push_back(static_cast<Id>(trace.kernel().parameters.size()) - 1);
  return Access::make(dtype, parts);
}

Expr tensor_map(std::string_view name) {
  Trace& trace = Trace::current();
  require<Unsupported>(trace.device().capabilities.tensor_maps, "{}: {} does not have tensor maps", trace.kernel().name,
                       trace.device().name);
  const Id parameter = trace.add_parameter({ir::Parameter::Kind::descriptor, int64, std::string(name)});
  return Access::make(int64, trace.pure(Op::parameter, int64, {}, 0, parameter));
}

Buffer buffer_at(const Expr& address, DType dtype, std::string_view name, BufferOptions options) {
  Trace& trace = Trace::current();
  const Id id = trace.add_memory({.space = ir::Space::pointer,
                                  .dtype = real_dtype(dtype),
                                  .name = std::string(name),
                                  .streaming = options.streaming});
  trace.append({.op = Op::bind_address, .operands = {lang::lower(address)}, .target = id});
  return Access::make_memory(id, dtype);
}

Memory shared_memory(DType dtype, int length, SharedOptions options) {
  return on_chip_memory(ir::Space::shared, dtype, length, options.name.empty() ? "shared" : options.name,
                        options.alignment);
}

Memory local_memory(DType dtype, int length, std::string_view name) {
  return on_chip_memory(ir::Space::local, dtype, length, name.empty() ? "local" : name, widest_access);
}

}  // namespace warploom::kernel
