#pragma once

#include "warploom/attention.hpp"
#include "warploom/kernel/language.hpp"

// The checked problem, and the variants that solve it.
namespace warploom::ops::attending {

/// No array is empty. The forward pass writes `out` and `lse`; the backward pass writes the three gradients.
struct Problem {
  Array q, k, v;
  double scale;
  /// A query at position p sees the keys from p - `before` to p + `after`.
  std::int64_t before, after;
  /// If defined, it has the scores' shape.
  Array mask;
  /// If defined: dense int32, from 0 to the number of keys.
  Array lengths;
  Array out{};
  /// Row-major. The forward pass may be given none.
  Array lse{};
  Array grad{};
  /// Row-major, as `lse`: the sum of grad * out for each query.
  Array delta{};
  AttentionGradients gradients{};

  Device device() const { return q.device(); }
  std::int64_t batches() const { return q.shape(0); }
  std::int64_t key_heads() const { return k.shape(1); }
  /// The query heads that share a key head.
  std::int64_t group() const { return q.shape(1) / k.shape(1); }
  std::int64_t queries() const { return q.shape(2); }
  std::int64_t keys() const { return k.shape(2); }
  bool is_backward() const { return grad.defined(); }
};

/// Which keys a query may see, apart from the mask. All are int32.
struct Band {
  Expr queries, length, before, after;

  Expr first_key(const Expr& query) const { return kernel::max(query + (length - queries - before), 0); }
  Expr key_limit(const Expr& query) const { return kernel::min(query + (length - queries + after + 1), length); }
  Expr sees(const Expr& query, const Expr& key) const { return (key >= first_key(query)) & (key < key_limit(query)); }
};

/// FlashAttention on matrix units: the scores never leave the chip.
bool flash_accepts(const Problem& problem, const DeviceInfo& device);
void run_flash(const Problem& problem);

/// The same in vector code, for the forward pass on cpu.
bool host_accepts(const Problem& problem, const DeviceInfo& device);
bool host_suits(const Problem& problem, const DeviceInfo& device);
void run_host(const Problem& problem);

/// matmul and softmax, on one block of the queries at a time.
void run_blocked(const Problem& problem);

}  // namespace warploom::ops::attending
