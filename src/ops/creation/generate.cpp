#include "ops/creation/generate.hpp"

#include <algorithm>

#include "core/shape.hpp"

namespace warploom::ops::creation {

using namespace kernel;

std::int64_t GenerateSpec::workgroups(std::int64_t size) const { return ceil_div(size, std::int64_t{run} * threads); }

GenerateSpec plan_generate(Device device, DType dtype, std::int64_t size, int granule) {
  const DeviceInfo& info = device.info();
  constexpr std::int64_t int32_reach = (std::int64_t{1} << 30) - (1 << 24);
  return {.dtype = dtype,
          .index_dtype = size <= (is_complex(dtype) ? int32_reach : 2 * int32_reach) ? int32 : int64,
          .run = std::max(granule, info.vector_bytes / itemsize(dtype)),
          .threads = std::min(info.vector_bytes == 0 ? 1024 : 256, info.max_workgroup_size)};
}

void generate(const GenerateSpec& spec, int granule, const std::function<Exprs(const Expr&)>& make) {
  set_workgroup_size(spec.threads);
  const Buffer out = output("out", spec.dtype);
  const Expr size = scalar("size", spec.index_dtype);
  const Expr thread = global_id(spec.index_dtype);
  const Expr first = thread * spec.run;

  Exprs values;
  for (int i = 0; i < spec.run / granule; ++i) {
    for (const Expr& value : make(thread * (spec.run / granule) + i)) values.push_back(value);
  }
  when(first + spec.run <= size, [&] { out.store_vector(first, values); }).otherwise([&] {
    for (int i = 0; i + 1 < spec.run; ++i) when(first + i < size, [&] { out.store(first + i, values[i]); });
  });
}

CreationOptions options_for(const Array& out, std::optional<DType> dtype, OptionalDevice device, DType default_dtype) {
  if (out.defined()) return {dtype.value_or(out.dtype()), device.value_or(out.device())};
  return {dtype.value_or(default_dtype), device ? *device : default_device()};
}

}  // namespace warploom::ops::creation
