#include "api/backends.hpp"

#include "backends/cpu/cpu.hpp"
#include "backends/cuda/cuda.hpp"
#include "print/cuda.hpp"

namespace warploom::api {

std::span<const runtime::Backend> backends() {
  static constexpr runtime::Backend list[] = {
      {"cuda", backends::cuda::discover},
      {"cpu", backends::cpu::discover},
  };
  return list;
}

std::span<const runtime::SourceTarget> source_targets() {
  static constexpr runtime::SourceTarget list[] = {
      {"cuda", backends::cuda::describe, print::cuda_source, backends::cuda::compile_offline},
  };
  return list;
}

}  // namespace warploom::api
