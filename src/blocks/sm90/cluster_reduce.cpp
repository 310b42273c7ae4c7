#include "blocks/sm90/cluster_reduce.hpp"

#include <string>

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
      native({.text = "st.async.weak.shared::cluster.mbarrier::complete_tx::bytes.b" + std::to_string(8 * bytes) +
                      " [%0], %1, [%2];",
              .inputs = {inbox + i * size_ * bytes, values[i], arrived}});
    }
  });
  wait_for_phase(arrived_.address(), 0);

  const Team ranks{size_};
  Exprs received;
  for (int i = 0; i < std::ssize(values); ++i) received.push_back(inbox_.load(ranks.member() + i * size_));
  return team_reduce(ranks, received, combine);
}

}  // namespace warploom::kernel::sm90
