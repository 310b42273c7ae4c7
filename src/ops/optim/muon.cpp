// Muon (Jordan et al., 2024) as PyTorch has it. Matrices of one shape go through Newton-Schulz as one batch.
#include "ops/optim/muon.hpp"

#include <algorithm>
#include <cmath>
#include <tuple>

#include "warploom/fuse.hpp"
#include "warploom/math.hpp"
#include "warploom/matmul.hpp"
#include "warploom/views.hpp"

namespace warploom::ops::optim {
namespace {

void advance_momentum(const Member& member, const Array& grad, const MuonNumbers& numbers, const Array& direction) {
  static const auto* const advance = new auto(fuse(
      [](const Expr& momentum, const Expr& given, const Expr& factor, const Expr& skip, const Expr& sign,
         const Expr& gain, const Expr& nesterov) {
        const DType dtype = momentum.dtype();
        const Expr g = cast(given, dtype) * cast(factor * sign, dtype);
        const Expr next = momentum + cast(gain, dtype) * (g - momentum);
        const Expr ahead = kernel::select(nesterov != 0, next + cast(gain, dtype) * (g - next), next);
        return std::array{kernel::select(skip != 0, momentum, next), cast(ahead, bfloat16)};
      },
      "muon_momentum"));
  const Coefficients<Array>& c = numbers.groups[member.group];
  const Array& momentum = member.planes[first_moment];
  advance->into({momentum, direction}, momentum, grad, numbers.factor, numbers.skip, c.sign, c.gain1, c.nesterov);
}

/// Takes each matrix's singular values to about 1, and then to what `adjust_lr_fn` asks. It overwrites `batch`.
Array orthogonalize(const Array& batch, const Settings& settings) {
  static const auto* const normalize = new auto(fuse(
      [](const Expr& x, const Expr& length, const Expr& eps) { return x / maximum(length, eps); }, "muon_normalize"));
  normalize->into({batch}, batch, norm(batch, {.axis = {1, 2}, .keepdims = true}), settings.at("eps"));

  const auto rows = static_cast<double>(batch.shape(1)), columns = static_cast<double>(batch.shape(2));
  const double adjustment = settings.at("adjust_lr_fn") != 0 ? 0.2 * std::sqrt(std::max(rows, columns))
                                                             : std::sqrt(std::max(rows / columns, 1.0));
  // The Gram matrix is that of the shorter side.
  const auto wide = [&](const Array& x) { return rows > columns ? matrix_transpose(x) : x; };
  Array x = batch, next = empty_like(batch);
  for (auto left = static_cast<int>(settings.at("ns_steps")); left > 0; --left) {
    const Array gram = matmul(wide(x), matrix_transpose(wide(x)));
    const Array polynomial = gemm(gram, gram, {.c = gram, .alpha = settings.at("ns_c"), .beta = settings.at("ns_b")});
    const double scale = left == 1 ? adjustment : 1;
    gemm(polynomial, wide(x), {.c = wide(x), .alpha = scale, .beta = scale * settings.at("ns_a"), .out = wide(next)});
    std::swap(x, next);
  }
  return x;
}

}  // namespace

std::vector<Array> muon_directions(std::span<const Member> members, std::span<const Array> grads,
                                   std::span<const Settings> settings, const MuonNumbers& numbers) {
  std::map<std::tuple<int, std::int64_t, std::int64_t>, std::vector<std::size_t>> batches;
  for (std::size_t i = 0; i < members.size(); ++i) {
    if (grads[i].defined()) batches[{members[i].group, grads[i].shape(0), grads[i].shape(1)}].push_back(i);
  }
  std::vector<Array> directions(members.size());
  for (const auto& [kind, chosen] : batches) {
    const auto [group, rows, columns] = kind;
    Array batch = empty({std::ssize(chosen), rows, columns}, {bfloat16, numbers.skip.device()});
    for (std::int64_t n = 0; const std::size_t i : chosen)
      advance_momentum(members[i], grads[i], numbers, batch.select(0, n++));
    if (batch.size() > 0) batch = orthogonalize(batch, settings[group]);
    for (std::int64_t n = 0; const std::size_t i : chosen) directions[i] = batch.select(0, n++);
  }
  return directions;
}

}  // namespace warploom::ops::optim
