#pragma once

#include <compare>
#include <memory>
#include <string_view>
#include <vector>

#include "warploom/array.hpp"

namespace warploom::runtime {
struct Descriptor;
}

namespace warploom::kernel {

struct TensorMapOptions {
  /// The tile that one copy moves, in the array's axis order.
  Dims box;
  /// 0, 32, 64 or 128.
  int swizzle_bytes = 0;
  /// Takes every nth element along each axis; all 1 if left out.
  Dims steps{};
  /// Rounds float32 elements to tf32 on the way, where the matrix unit alone would truncate them.
  bool round_to_tf32 = false;
};

/// Describes an array of up to 5 axes to the tensor memory accelerator, which reads zeros outside it. The last axis has
/// stride 1; the address and the other strides are multiples of 16 bytes. Needs `tensor_maps`.
class TensorMap {
 public:
  TensorMap(const Array& array, const TensorMapOptions& options);

 private:
  friend struct Argument;
  Array array_;
  std::shared_ptr<const runtime::Descriptor> descriptor_;
};

/// An array for `input` or `output`, a number for `scalar`, or a TensorMap for `tensor_map`. A number is converted to
/// its parameter's dtype, and an integer that does not fit is refused. An array has its parameter's dtype, or is
/// complex with parts of it. A uint8 or uint32 parameter takes the bytes of any array; docs/kernels.md lists the other
/// cases.
struct Argument {
  Argument(Array value) : array(std::move(value)) {}
  Argument(const TensorMap& map) : array(map.array_), descriptor(map.descriptor_) {}
  Argument(Scalar value) : number(value) {}
  template <class T>
    requires std::is_arithmetic_v<T>
  Argument(T value) : number(value) {}

  Array array;
  Scalar number;
  std::shared_ptr<const runtime::Descriptor> descriptor;
};
using Arguments = std::vector<Argument>;

/// What Kernel<Spec> is without its Spec, so that the cache is compiled once.
class AnyKernel {
 public:
  std::string_view name() const { return name_; }
  virtual void trace(const void* spec) const = 0;
  virtual std::shared_ptr<const void> clone(const void* spec) const = 0;

  /// Plain functions identify a kernel in the cache, since they outlive this object.
  using Identity = void (*)();
  using Less = bool (*)(const void*, const void*);
  Identity identity() const { return identity_; }
  Less less() const { return less_; }

 protected:
  AnyKernel(std::string_view name, Identity identity, Less less) : name_(name), identity_(identity), less_(less) {}
  ~AnyKernel() = default;
  void launch(Device device, const void* spec, std::int64_t workgroups, const Arguments& arguments) const;

 private:
  std::string_view name_;
  Identity identity_;
  Less less_;
};

/// The Spec of a kernel that has one form.
struct NoSpec {
  auto operator<=>(const NoSpec&) const = default;
};

/// A kernel is a plain function of a Spec: a struct with a defaulted `<=>` that holds all it is specialised on.
/// It is traced and compiled once for each Spec and device. Sizes belong in the arguments, not in the Spec.
///
///     Kernel("scale", scale_kernel).launch(device, {.dtype = x.dtype()}, workgroups, {x, y, factor, n});
template <class Spec>
class Kernel final : public AnyKernel {
 public:
  Kernel(std::string_view name, void (*definition)(const Spec&))
      : AnyKernel(name, reinterpret_cast<Identity>(definition), spec_less), definition_(definition) {}

  /// Queues the kernel and returns. No workgroups, no launch.
  void launch(Device device, const Spec& spec, std::int64_t workgroups, const Arguments& arguments) const {
    AnyKernel::launch(device, &spec, workgroups, arguments);
  }

 private:
  static const Spec& typed(const void* spec) { return *static_cast<const Spec*>(spec); }
  static bool spec_less(const void* a, const void* b) { return typed(a) < typed(b); }
  void trace(const void* spec) const override { definition_(typed(spec)); }
  std::shared_ptr<const void> clone(const void* spec) const override { return std::make_shared<Spec>(typed(spec)); }

  void (*definition_)(const Spec&);
};

}  // namespace warploom::kernel
