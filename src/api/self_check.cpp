#include "api/self_check.hpp"

#include <functional>
#include <vector>

#include "core/log.hpp"
#include "core/require.hpp"
#include "lang/trace.hpp"
#include "runtime/disk_cache.hpp"
#include "runtime/probe.hpp"
#include "warploom/kernel/language.hpp"
#include "warploom/kernel/tiles.hpp"

namespace warploom::api {
namespace {

using namespace kernel;

/// A kernel for two workgroups. It takes an array of int32, and the number 1, which the compiler cannot fold away.
struct Probe {
  std::string subject;
  std::function<void(const Buffer& out, const Expr& one)> definition;
  std::vector<std::int32_t> expected{};
};

constexpr int workgroups = 2;

Probe arithmetic(bool exact_fma) {
  const auto definition = [=](const Buffer& out, const Expr& one) {
    set_workgroup_size(1);
    const Expr real = cast(one, float32), zero = real - 1, tiny = real * 0x1p-13f;
    const auto halves = [&](DType dtype, float ulp) {
      // Two ties, of which one rounds down to even and the other up.
      return bitcast(pack_halves(real + ulp / 2, real + 3 * ulp / 2, dtype), int32);
    };
    const Exprs results{cast((cast(one, int64) * 0x123456789) * cast(one + 0x1000, int64) >> 20, int32),
                        halves(float16, 0x1p-10f), halves(bfloat16, 0x1p-7f),
                        // Fast math would assume that there is no NaN, and regroup the sum.
                        cast(intrinsic(Intrinsic::is_nan, zero / zero), int32), cast((real + 0x1p24f) - 0x1p24f, int32),
                        exact_fma ? cast(fma(real + tiny, real - tiny, -real) * 0x1p26f, int32) : -one};
    when(group_id() == 1, [&] {
      for (int i = 0; i < std::ssize(results); ++i) out[i] = results[i];
    });
  };
  return {"arithmetic", definition, {(0x123456789LL * 0x1001) >> 20, 0x3c023c00, 0x3f823f80, 1, 0, -1}};
}

/// Values pass through shared memory, two shuffles and a vote, and are then counted with an atomic.
Probe exchange(int width) {
  constexpr int threads = 256;
  const auto definition = [=](const Buffer& out, const Expr& one) {
    set_workgroup_size(threads);
    const Shared<std::int32_t> values(threads);
    const Expr id = local_id();
    values[id] = id * one;
    barrier();
    const Expr moved = shuffle(shuffle_xor(values[threads - 1 - id], width / 2), (id + 3) & (width - 1));
    out[global_id()] = moved + threads * cast(subgroup_any(id == width - 1), int32);
    out.atomic(Atomic::add, workgroups * threads, one);
  };
  Probe probe{"exchanges between threads", definition};
  for (int i = 0; i < workgroups * threads; ++i) {
    const int id = i % threads, source = id / width * width + ((id + 3) % width ^ width / 2);
    probe.expected.push_back(threads - 1 - source + (id < width ? threads : 0));
  }
  probe.expected.push_back(workgroups * threads);
  return probe;
}

/// A product of small integers, which every dtype holds exactly. The operands lie along different axes.
Probe product(const MatrixUnit& hardware, int index) {
  static constexpr int side = 16, depth = 32;
  const auto a = [](const auto& row, const auto& k) { return (row * 7 + k * k) % 17 - 8; };
  const auto b = [](const auto& column, const auto& k) { return (column * column + k * 5) % 19 - 9; };
  const auto definition = [=](const Buffer& out, const Expr& one) {
    const tiles::Partition partition{{hardware.operand_dtype, index}, side, side};
    set_workgroup_size(hardware.threads);
    const auto tile_of = [&](const auto& element, tiles::Along along) {
      const auto tile = tiles::SharedTile::allocate(tiles::TileLayout::for_unit(hardware, side, depth, along));
      tiles::copy(tile, {tiles::GlobalTile::computed([&](const Expr& line, const Expr& k) {
                    return cast(element(line * one, k), hardware.sum_dtype);
                  })});
      return tile;
    };
    const tiles::SharedTile a_tile = tile_of(a, tiles::Along::k), b_tile = tile_of(b, tiles::Along::lines);
    barrier();
    const tiles::Sums sums(partition);
    sums.mma(a_tile, b_tile);
    tiles::map(sums.values(), [&](const Expr& sum, const Expr& row, const Expr& column) {
      when(group_id() == 1, [&] { out[row * side + column] = cast(sum, int32); });
      return sum;
    });
  };
  Probe probe{fmt::format("the {} matrix unit", hardware.operand_dtype), definition};
  probe.expected.resize(side * side);
  for (int i = 0; i < side * side; ++i) {
    for (int k = 0; k < depth; ++k) probe.expected[i] += a(i / side, k) * b(i % side, k);
  }
  return probe;
}

std::string first_fault(runtime::Driver& driver, const std::vector<Probe>& probes,
                        const std::vector<ir::Kernel>& kernels) {
  if (logging()) log_line(fmt::format("checking {} with {} small kernels", driver.info().name, probes.size()));
  for (std::size_t i = 0; i < probes.size(); ++i) {
    const std::vector<std::int32_t>& expected = probes[i].expected;
    const std::vector<std::int32_t> results = runtime::run_probe(driver, kernels[i], workgroups, expected.size());
    for (std::size_t k = 0; k < expected.size(); ++k) {
      if (results[k] != expected[k])
        return fmt::format("in the test of {}, result {} is {} and not {}", probes[i].subject, k, results[k],
                           expected[k]);
    }
  }
  return {};
}

}  // namespace

std::string self_check(runtime::Driver& driver) {
  const DeviceInfo& info = driver.info();
  std::vector<Probe> probes{arithmetic(info.capabilities.exact_fma), exchange(info.subgroup_width)};
  for (int i = 0; i < std::ssize(info.matrix_units); ++i) probes.push_back(product(info.matrix_units[i], i));
  // An error may pass, as a shortage of memory does, so it is not kept.
  try {
    std::vector<ir::Kernel> kernels;
    std::string sources;
    for (const Probe& probe : probes) {
      const auto definition = [&] {
        const Buffer out = output("out", int32);
        probe.definition(out, scalar("one", int32));
      };
      kernels.push_back(lang::trace_kernel("self_check", info, definition).code);
      sources += driver.source(kernels.back());
    }
    return runtime::cached_binary({"self-check", sources, info.name, info.architecture, info.driver},
                                  [&] { return first_fault(driver, probes, kernels); });
  } catch (const Error& error) {
    return error.what();
  }
}

}  // namespace warploom::api
