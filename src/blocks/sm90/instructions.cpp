#include "blocks/sm90/instructions.hpp"

#include <fmt/core.h>

#include "warploom/kernel/workgroup.hpp"

namespace warploom::kernel::sm90 {
namespace {

/// "{%3, %4, %5}".
std::string operand_list(std::size_t first, std::size_t count) {
  std::string list = "{";
  for (std::size_t i = 0; i < count; ++i) list += fmt::format("{}%{}", i == 0 ? "" : ", ", first + i);
  return list + "}";
}

/// PTX takes coordinates with the innermost first.
Exprs with_coordinates(Exprs inputs, const Exprs& coordinates) {
  for (auto it = coordinates.rbegin(); it != coordinates.rend(); ++it) inputs.push_back(cast(*it, int32));
  return inputs;
}

std::vector<const Variable*> addresses_of(std::span<const Var<>> variables) {
  std::vector<const Variable*> addresses;
  for (const Var<>& variable : variables) addresses.push_back(&variable);
  return addresses;
}

// A matrix descriptor counts in units of 16 bytes. Its low word has the address and the distance between slabs, and its
// high word the distance between groups of 8 rows and the swizzle.
Expr descriptor_low(const SharedOperand& operand) {
  // In a cluster, an address's upper bits name the workgroup.
  const Expr start = (operand.address & 0x3ffff) >> 4;
  return start + (operand.offset / 16 + ((operand.slab_bytes == 0 ? 1 : operand.slab_bytes / 16) << 16));
}

std::uint32_t descriptor_high(const SharedOperand& operand) {
  const std::uint32_t mode = operand.swizzle_bytes == 128 ? 1 : operand.swizzle_bytes == 64 ? 2 : 3;
  return mode << 30 | 8 * operand.swizzle_bytes / 16;
}

/// "m64n256k16.f32.bf16.bf16".
std::string wgmma_form(DType dtype, std::size_t sums) {
  const char* type = dtype == float32       ? "tf32"
                     : dtype == float16     ? "f16"
                     : dtype == bfloat16    ? "bf16"
                     : dtype == int8        ? "s8"
                     : dtype == float8_e5m2 ? "e5m2"
                                            : "e4m3";
  return fmt::format("m64n{0}k{1}.{3}.{2}.{2}", 2 * sums, 32 / itemsize(dtype), type, dtype == int8 ? "s32" : "f32");
}

}  // namespace

void await_earlier_kernels() {
  if (target().capabilities.early_launch) native({.text = "griddepcontrol.wait; griddepcontrol.launch_dependents;"});
}

Expr elect_one() {
  return native({.text = "{ .reg .pred p; elect.sync _|p, 0xffffffff; selp.b32 %0, 1, 0, p; }",
                 .results = {int32},
                 .touches_memory = false})[0] != 0;
}

void named_barrier(const Expr& id, int threads) {
  native({.text = fmt::format("bar.sync %0, {};", threads), .inputs = {cast(id, int32)}});
}

void arrive_at_named_barrier(const Expr& id, int threads) {
  native({.text = fmt::format("bar.arrive %0, {};", threads), .inputs = {cast(id, int32)}});
}

void shrink_registers(int count) { native({.text = fmt::format("setmaxnreg.dec.sync.aligned.u32 {};", count)}); }

void grow_registers(int count) { native({.text = fmt::format("setmaxnreg.inc.sync.aligned.u32 {};", count)}); }

void init_mbarrier(const Expr& mbarrier, int arrivals) {
  native({.text = fmt::format("mbarrier.init.shared::cta.b64 [%0], {};", arrivals), .inputs = {mbarrier}});
}

void invalidate_mbarrier(const Expr& mbarrier) {
  native({.text = "mbarrier.inval.shared::cta.b64 [%0];", .inputs = {mbarrier}});
}

void publish_mbarriers(int cluster_size) {
  native({.text = "fence.mbarrier_init.release.cluster;"});
  barrier();
  if (cluster_size > 1) native({.text = "barrier.cluster.arrive.relaxed.aligned; barrier.cluster.wait.aligned;"});
}

void arrive(const Expr& mbarrier) {
  native({.text = "mbarrier.arrive.shared::cta.b64 _, [%0];", .inputs = {mbarrier}});
}

void arrive_in_cluster(const Expr& mbarrier, const Expr& rank) {
  native({.text = "{ .reg .b32 remote; mapa.shared::cluster.u32 remote, %0, %1; "
                  "mbarrier.arrive.shared::cluster.b64 _, [remote]; }",
          .inputs = {mbarrier, cast(rank, int32)}});
}

void arrive_expecting(const Expr& mbarrier, const Expr& bytes) {
  native({.text = "mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;", .inputs = {mbarrier, cast(bytes, int32)}});
}

void wait_for_phase(const Expr& mbarrier, const Expr& parity) {
  native({.text = "{ .reg .pred ended; RETRY: mbarrier.try_wait.parity.shared::cta.b64 ended, [%0], %1; "
                  "@!ended bra RETRY; }",
          .inputs = {mbarrier, cast(parity, int32)}});
}

void prefetch_tensor_map(const Expr& map) { native({.text = "prefetch.tensormap [%0];", .inputs = {map}}); }

void tma_load(const Expr& destination, const Expr& map, const Exprs& coordinates, const Expr& mbarrier,
              int workgroups) {
  const bool multicast = workgroups > 1;
  // sm_120 reaches another workgroup's memory only through a slow call. Hopper's first compilers lack `cta`.
  const char* scope = multicast || target().capabilities.warpgroup_mma ? "cluster" : "cta";
  native({.text = fmt::format("cp.async.bulk.tensor.{}d.shared::{}.global.mbarrier::complete_tx::bytes{} "
                              "[%0], [%1, {}], [%2]{};",
                              coordinates.size(), scope, multicast ? ".multicast::cluster" : "",
                              operand_list(3, coordinates.size()),
                              multicast ? fmt::format(", {}", (1 << workgroups) - 1) : ""),
          .inputs = with_coordinates({destination, map, mbarrier}, coordinates)});
}

void tma_store(const Expr& map, const Exprs& coordinates, const Expr& source, bool evict_first) {
  native({.text = fmt::format("{{ .reg .b64 policy; createpolicy.fractional.L2::evict_first.b64 policy, 1.0; "
                              "cp.async.bulk.tensor.{}d.global.shared::cta.bulk_group{} [%0, {}], [%1]{}; "
                              "cp.async.bulk.commit_group; }}",
                              coordinates.size(), evict_first ? ".L2::cache_hint" : "",
                              operand_list(2, coordinates.size()), evict_first ? ", policy" : ""),
          .inputs = with_coordinates({map, source}, coordinates)});
}

void wait_for_store_sources(int pending) {
  native({.text = fmt::format("cp.async.bulk.wait_group.read {};", pending)});
}

void fence_shared_accesses() { native({.text = "fence.proxy.async.shared::cta;"}); }

Expr swizzle(const Expr& offset, int swizzle_bytes) { return offset ^ ((offset >> 3) & (swizzle_bytes - 16)); }

void store_matrices(const Expr& row_address, std::span<const Expr> words) {
  native({.text = "stmatrix.sync.aligned.m8n8.x4.shared.b16 [%0], {%1, %2, %3, %4};",
          .inputs = {row_address, words[0], words[1], words[2], words[3]}});
}

void wgmma_fence() { native({.text = "wgmma.fence.sync.aligned;"}); }

void wgmma(DType dtype, std::span<const Var<>> sums, const SharedOperand& a, const SharedOperand& b, const Expr& keep) {
  const std::size_t count = sums.size();
  // Reals take a sign for each operand, and halves may be transposed.
  const std::string modifiers = is_half(dtype) ? fmt::format(", 1, 1, {:d}, {:d}", a.slab_bytes != 0, b.slab_bytes != 0)
                                : dtype == int8 ? ""
                                                : ", 1, 1";
  native(
      {.text = fmt::format("{{ .reg .b64 a, b; .reg .pred keep; mov.b64 a, {{%{}, {:#x}}}; mov.b64 b, {{%{}, {:#x}}}; "
                           "setp.ne.b32 keep, %{}, 0; wgmma.mma_async.sync.aligned.{} {}, a, b, keep{}; }}",
                           count, descriptor_high(a), count + 1, descriptor_high(b), count + 2,
                           wgmma_form(dtype, count), operand_list(0, count), modifiers),
       .updated = addresses_of(sums),
       .inputs = {descriptor_low(a), descriptor_low(b), cast(keep, int32)}});
}

void wgmma(DType dtype, std::span<const Var<>> sums, const Exprs& a, const SharedOperand& b, const Expr& keep) {
  const std::size_t count = sums.size();
  const std::string transposes = dtype == float32 ? "" : fmt::format(", {:d}", b.slab_bytes != 0);
  native({.text = fmt::format("{{ .reg .b64 b; .reg .pred keep; mov.b64 b, {{%{}, {:#x}}}; "
                              "setp.ne.b32 keep, %{}, 0; wgmma.mma_async.sync.aligned.{} {}, {}, b, keep, 1, 1{}; }}",
                              count, descriptor_high(b), count + 1, wgmma_form(dtype, count), operand_list(0, count),
                              operand_list(count + 2, 4), transposes),
          .updated = addresses_of(sums),
          .inputs = {descriptor_low(b), cast(keep, int32), a[0], a[1], a[2], a[3]}});
}

void settle(std::span<const Var<>> variables) { native({.text = "", .updated = addresses_of(variables)}); }

Exprs settled(const Exprs& values) {
  Vars variables;
  for (const Expr& value : values) variables.emplace_back(value, "settled");
  settle(variables);
  return read(variables);
}

void wgmma_commit() { native({.text = "wgmma.commit_group.sync.aligned;"}); }

void wgmma_wait(int pending, std::span<const Var<>> sums) {
  native({.text = fmt::format("wgmma.wait_group.sync.aligned {};", pending), .updated = addresses_of(sums)});
}

}  // namespace warploom::kernel::sm90
