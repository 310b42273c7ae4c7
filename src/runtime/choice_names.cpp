#include "runtime/choice_names.hpp"

#include "core/text.hpp"

namespace warploom::runtime {
namespace {

/// One family to a line or two. A name stays here after its choice has gone, since programs may still force it.
constexpr std::string_view names =
    "attention attention.key_tile attention.log_block attention.parts attention.tile attention.warpgroups "
    "concat "
    "conv conv.depth conv.interleaved conv.parts conv.patch_channels conv.patch_columns conv.patch_rows conv.phases "
    "conv.portable_tile conv.run conv.threads_per_unit conv.tile "
    "convolve "
    "dist.nccl "
    "elementwise elementwise.threads elementwise.unroll "
    "fft.chain fft.chain_lag_mib fft.chain_patience fft.cluster fft.column_bytes fft.derive_twiddles fft.max_prime "
    "fft.planes "
    "fft.prefetch fft.prefetch_percent fft.scratch_block fft.shortest_piece fft.spare_registers fft.thread_points "
    "fft.threads fft.tile_kib "
    "knn.best_first knn.queries_outer knn.query_teams knn.rows knn.team knn.turns knn.unpack "
    "knn knn.cell knn.chunk_rows knn.cluster knn.columns knn.filter knn.queries knn.threads knn.tickets knn.tiles "
    "knn.portable_tile knn.tma knn.workgroups search.scratch_kib "
    "linalg.jacobi_size linalg.on_chip linalg.panel_rows linalg.panel_width linalg.tile_rows "
    "matmul matmul.band_rows matmul.parts matmul.portable_tile matmul.sharing matmul.streaming matmul.team "
    "matmul.thin_rows matmul.tile matmul.tma "
    "ode.burst ode.dense_lu ode.stage_loop ode.steps_per_launch ode.threads ode.unroll "
    "optim.conclude optim.lamb.hold optim.lamb.threads optim.lamb.tile optim.lamb.unroll optim.lamb.waits "
    "optim.measure.threads optim.measure.tile optim.measure.unroll optim.slots optim.threads optim.tile optim.unroll "
    "pairwise pairwise.portable_tile pairwise.tma "
    "pool pool.patch_columns pool.patch_rows "
    "quant.line_blocks quant.lines quant.matmul quant.team quant.warps quant.words "
    "reduce.coarse reduce.height reduce.threads reduce.unroll reduce.waves "
    "fuse layer_norm layer_norm_backward rms_norm rms_norm_backward rows.cluster rows.height rows.threads rows.unroll "
    "scan.items scan.look_back scan.split scan.team sort sort.items "
    "softmax log_softmax softmax_backward cross_entropy softmax.cluster softmax.height softmax.threads softmax.unroll "
    "tiles.learn_layouts "
    "topk topk.merge_by_list topk.radix topk.split topk.team topk.threads "
    "transpose.threads transpose.tile ";

}  // namespace

const std::vector<std::string_view>& choice_names() {
  static const std::vector<std::string_view> listed = split(names, " ");
  return listed;
}

}  // namespace warploom::runtime
