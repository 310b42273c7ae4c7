#pragma once

#include "warploom/kernel/collectives.hpp"
#include "warploom/kernel/memory.hpp"

namespace warploom::kernel::sm90 {

/// One reduction across the workgroups of a cluster, through each other's shared memory. Every thread of the cluster
/// constructs it and then calls it, once. Construct it early: that starts a handshake, which the call waits for.
class ClusterReduction {
 public:
  /// `size` is the cluster's, a power of two. Each workgroup gives `count` values of one 4- or 8-byte dtype.
  ClusterReduction(int size, DType dtype, int count);

  /// Takes values that are the same throughout each workgroup, and gives every thread of the cluster the same bits.
  Exprs operator()(const Exprs& values, const CombineAll& combine) const;

 private:
  int size_;
  Memory arrived_;
  /// [value, rank of the sender].
  Memory inbox_;
};

}  // namespace warploom::kernel::sm90
