#include "blocks/sm90/cluster_reduce.hpp"

#include <fmt/format.h>

#include "blocks/sm90/instructions.hpp"
#include "warploom/kernel/native.hpp"
#include "warploom/kernel/workgroup.hpp"

// Each workgroup sends its values to every other with st.async, which counts the bytes on the receiver's mbarrier. That
// needs no fence over global memory, as a cluster-wide barrier would. Nobody leaves before all its mail has come, so
// nothing is sent to a workgroup that has left; the handshake makes sure that each has started.
namespace warploom::kernel::sm90 {
namespace {

Expr address_in(const Expr& rank, const Expr& address) {
  return native({.text = "mapa.shared::cluster.u32 %0, %1, %2;",
                 .results = {uint32},
                 .inputs = {address, rank},
                 .pure = true,
                 .touches_memory = false})[0];
}

/// CUDA 12.0 has no st.async, so there the store and the count are two instructions with a fence between.
void send(const Expr& address, const Expr& value, int bytes, const Expr& mbarrier) {
  native({.text = fmt::format(R"(#if __CUDACC_VER_MAJOR__ == 12 && __CUDACC_VER_MINOR__ == 0
st.shared::cluster.b{0} [%0], %1; fence.acq_rel.cluster;
mbarrier.complete_tx.relaxed.cluster.shared::cluster.b64 [%2], {1};
#else
st.async.weak.shared::cluster.mbarrier::complete_tx::bytes.b{0} [%0], %1, [%2];
#endif)",
                              8 * bytes, bytes),
          .inputs = {address, value, mbarrier}});
}

}  // namespace

ClusterReduction::ClusterReduction(int size, DType dtype, int count)
    : size_(size),
      arrived_(shared_memory(int64, 1, {.name = "arrived"})),
      inbox_(shared_memory(dtype, count * size, {.name = "inbox"})) {
  when(local_id() == 0, [&] {
    init_mbarrier(arrived_.address(), 1);
    native({.text = "fence.mbarrier_init.release.cluster;"});
  });
  barrier();
  native({.text = "barrier.cluster.arrive.relaxed;"});
}

Exprs ClusterReduction::operator()(const Exprs& values, const CombineAll& combine) const {
  native({.text = "barrier.cluster.wait;"});
  const int bytes = itemsize(inbox_.dtype());
  when(local_id() == 0, [&] { arrive_expecting(arrived_.address(), std::ssize(values) * size_ * bytes); });
  when(local_id() < size_, [&] {
    const Expr own_rank = cast(group_id() & (size_ - 1), uint32);
    const Expr inbox = address_in(local_id(), inbox_.address() + own_rank * bytes);
    const Expr arrived = address_in(local_id(), arrived_.address());
    for (int i = 0; i < std::ssize(values); ++i) {
      send(inbox + i * size_ * bytes, values[i], bytes, arrived);
    }
  });
  wait_for_phase(arrived_.address(), 0);

  const Team ranks{size_};
  Exprs received;
  for (int i = 0; i < std::ssize(values); ++i) received.push_back(inbox_.load(ranks.member() + i * size_));
  return team_reduce(ranks, received, combine);
}

}  // namespace warploom::kernel::sm90
