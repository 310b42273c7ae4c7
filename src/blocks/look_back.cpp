// A total travels as words of 16 bits that each carry a mark of their own, so no fence has to order them. The first
// word of the state counts the tiles that have been taken.
#include "warploom/kernel/look_back.hpp"

#include <bit>

#include "core/shape.hpp"
#include "warploom/kernel/control.hpp"
#include "warploom/kernel/handoff.hpp"
#include "warploom/kernel/native.hpp"
#include "warploom/kernel/workgroup.hpp"

namespace warploom::kernel {
namespace {

constexpr int level_bits = 5, fan = 1 << level_bits;
constexpr int piece_bits = 16, mark = 1 << piece_bits;

int words_for(DType dtype) { return itemsize(dtype) * 8 / piece_bits; }
DType bits_dtype(DType dtype) { return itemsize(real_dtype(dtype)) == 8 ? int64 : int32; }

/// Sees what other workgroups have stored. Many read the same words, which atomics would do one at a time.
Expr load_fresh(const Buffer& buffer, const Expr& index) {
  if (!target().capabilities.inline_ptx) return buffer.atomic(Atomic::bit_or, index, 0);
  return native({.text = "ld.volatile.global.b32 %0, [%1];",
                 .results = {int32},
                 .inputs = {buffer.address() + cast(index, int64) * 4}})[0];
}

}  // namespace

bool LookBack::is_supported(const DeviceInfo& device) {
  // A workgroup that has started goes on running on a CPU's threads, and of the GPU APIs on CUDA alone by promise.
  const bool progresses = device.capabilities.inline_ptx || (!device.is_gpu && device.capabilities.fences);
  return progresses && device.max_loop_iterations == 0 && device.subgroup_width >= fan;
}

LookBack::LookBack(DType dtype)
    : dtype_(dtype),
      state_(output("look_back", int32)),
      tiles_in_line_(scalar("tiles_in_line", int32)),
      tile_(take_ticket({state_})) {}

std::int64_t LookBack::state_length(DType dtype, std::int64_t tiles, std::int64_t tiles_in_line) {
  return (ceil_div(std::bit_width(static_cast<std::uint64_t>(tiles_in_line)), level_bits) * tiles + 1) *
         words_for(dtype);
}

void LookBack::publish(const Expr& slot, const Expr& value) const {
  const int pieces = words_for(real_dtype(dtype_));
  for (int word = 0; word < words_for(dtype_); ++word) {
    const Expr bits = bitcast(word < pieces ? real(value) : imag(value), bits_dtype(dtype_));
    const Expr piece = cast(bits >> (word % pieces * piece_bits), int32) & (mark - 1);
    state_.atomic(Atomic::exchange, (slot + 1) * words_for(dtype_) + word, piece | mark);
  }
}

Expr LookBack::await(const Expr& slot) const {
  const Vars words = make_vars(words_for(dtype_), constant(0, int32), "word");
  loop_while([&] { return tree_reduce(read(words), std::bit_and<>()) < mark; },
             [&] {
               for (int i = 0; i < words_for(dtype_); ++i)
                 words[i] = load_fresh(state_, (slot + 1) * words_for(dtype_) + i);
             });
  const int pieces = words_for(real_dtype(dtype_));
  const auto part = [&](int first) {
    Expr bits = constant(0, bits_dtype(dtype_));
    for (int i = 0; i < pieces; ++i) bits = bits | (cast(words[first + i] - mark, bits.dtype()) << (i * piece_bits));
    return bitcast(bits, real_dtype(dtype_));
  };
  return is_complex(dtype_) ? make_complex(part(0), part(pieces)) : part(0);
}

Expr LookBack::before(const Expr& total, const Expr& identity, const Combine& combine) const {
  const Memory result = shared_memory(dtype_, 1, {.name = "before"});
  when(local_id() < target().subgroup_width, [&] {
    const Expr place = tile_ % tiles_in_line_;
    const Var earlier(cast(identity, dtype_), "earlier");
    const Expr bits = 32 - cast(count_leading_zeros(cast(tiles_in_line_, uint32)), int32);
    for (auto level : loop(0, (bits + level_bits - 1) / level_bits, 1, {.unroll = 1})) {
      const Expr shift = level * level_bits, group = place >> shift, siblings = group & (fan - 1);
      const Expr slot = level * group_count() + (tile_ - place) + group;
      const Expr ends_group = ((place + 1) >> shift) != group;
      when(ends_group & (local_id() == 0), [&] { publish(slot, combine(earlier, total)); });
      const Var sibling(cast(identity, dtype_), "sibling");
      when(local_id() < siblings, [&] { sibling = await(slot - siblings + local_id()); });
      earlier = combine(team_reduce({fan}, sibling, combine), earlier);
    }
    when(local_id() == 0, [&] { result.store(0, earlier); });
  });
  barrier();
  return result.load(0);
}

}  // namespace warploom::kernel
