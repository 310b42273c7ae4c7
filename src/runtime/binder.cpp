#include "runtime/binder.hpp"

#include <utility>

#include "core/element.hpp"
#include "core/require.hpp"
#include "core/warning.hpp"
#include "runtime/access.hpp"
#include "runtime/context.hpp"
#include "runtime/recording.hpp"
#include "runtime/view.hpp"

namespace warploom::runtime {

using Kind = ir::Parameter::Kind;

namespace {

/// For an array that is not of its parameter's dtype: refuses it, unless the kernel plainly means to see its bits.
void check_reinterpretation(const std::string& kernel, const CompiledKernel::Slot& slot, DType given) {
  const DType declared = slot.parameter.dtype;
  if (declared == uint8 || declared == uint32 || (declared == int16 && itemsize(given) <= 2)) return;
  if (is_integer(declared) && itemsize(declared) == itemsize(given)) {
    // Reals have no atomic but add. Without atomics, uint32 is the way to ask for 32 bits.
    if (declared != int32 || is_integer(given) || slot.has_atomics) return;
  }
  const std::string message = fmt::format(
      "{}: '{}' is declared as {}, but the array is {}; convert it with astype, or declare uint32 to see its "
      "bits",
      kernel, slot.parameter.name, declared, given);
  // Bytes may be a program's own scratch memory.
  if (given != uint8) fail("{}", message);
  if (declared != bool_) warn(message);
}

}  // namespace

Binder::Binder(const CompiledKernel& kernel, Device device, std::size_t argument_count)
    : kernel_(kernel), device_(device) {
  require(argument_count == kernel.argument_count, "{}: the kernel declares {} parameters, but was given {} arguments",
          kernel.name, kernel.argument_count, argument_count);
  bound_.reserve(kernel.slots.size());
}

const CompiledKernel::Slot& Binder::next_slot(Kind given) const {
  static constexpr std::string_view kinds[] = {"an array", "a number", "a tensor map"};
  const CompiledKernel::Slot& slot = kernel_.slots[bound_.size()];
  require(given == slot.parameter.kind, "{}: '{}' takes {}, but was given {}", kernel_.name, slot.parameter.name,
          kinds[static_cast<int>(slot.parameter.kind)], kinds[static_cast<int>(given)]);
  return slot;
}

void Binder::add(const Array& array, const Descriptor* descriptor) {
  const CompiledKernel::Slot& slot = next_slot(descriptor != nullptr ? Kind::descriptor : Kind::buffer);
  const View& view = array.view();
  const std::string& name = slot.parameter.name;
  require(view.context == &device_.context(), "{}: it runs on {}, but '{}' is on {}", kernel_.name, device_, name,
          Device(*view.context));
  require(!slot.is_written || !view.storage->is_read_only(), "{}: '{}' is read-only", kernel_.name, name);
  if (descriptor == nullptr && real_dtype(view.dtype) != slot.parameter.dtype)
    check_reinterpretation(kernel_.name, slot, view.dtype);
  const std::int64_t limit = view.context->info().max_buffer_bytes;
  require<Unsupported>(view.end - view.begin <= limit,
                       "{}: '{}' spans {} bytes, and the limit for one array on {} is {}; work on slices of it",
                       kernel_.name, name, view.end - view.begin, device_, limit);
  if (!slot.is_written) {
    note_read(array);
  } else if (view.storage->before_use || view.storage->unwritten_bytes != 0 || Recording::current() != nullptr) {
    written_.push_back(array);
  }
  bound_.push_back({&view.storage->allocation(), view.offset, view.begin, view.end, 0, descriptor});
}

std::vector<BoundArgument>& Binder::bound() {
  for (const Array& array : std::exchange(written_, {})) note_write(array);
  return bound_;
}

void Binder::add(Scalar number) {
  const ir::Parameter& parameter = next_slot(Kind::scalar).parameter;
  const DType dtype = parameter.dtype;
  if (dtype == int32 || dtype == uint32) {
    const std::int64_t value = number.integer();
    require(dtype == int32 ? value == static_cast<std::int32_t>(value) : value >> 32 == 0,
            "{}: '{}' is {}, which cannot hold {}", kernel_.name, parameter.name, dtype, value);
  }
  write_element(&bound_.emplace_back().bits, dtype, number);
  if (bound_.size() < kernel_.slots.size() && kernel_.slots[bound_.size()].is_imaginary_part)
    write_element(&bound_.emplace_back().bits, dtype, Scalar(number.imag()));
}

}  // namespace warploom::runtime
