#pragma once

#include <cstdint>
#include <functional>

#include "warploom/kernel/language.hpp"

// Selection works on entries: a signed integer key, of which the smaller is the better, and an index that breaks ties.
// That is a total order, so results do not depend on the order in which threads come.
namespace warploom::ops::search {

using namespace kernel;

struct Entry {
  Expr key;
  Expr index;
};

/// The greatest int32 or int64.
std::int64_t greatest(DType dtype);
/// Follows every other entry, and fills lists that are not full.
Entry no_entry(DType key_dtype, DType index_dtype);
Expr precedes(const Entry& a, const Entry& b);
Entry better_of(const Entry& a, const Entry& b);
void swap_if(const Expr& condition, Entry& a, Entry& b);

/// An integer of the same width that orders as the real number does, with both zeros at 0; and its inverse.
Expr to_ordered(const Expr& x);
Expr from_ordered(const Expr& key);

/// A `loop` whose body has barriers, and which may run once even if it is empty.
void for_rounds(const Expr& first, const Expr& limit, int step, const std::function<void(const Expr&)>& body);

/// A workgroup's k best entries so far. Threads append those that precede a bar to a list in shared memory. When that
/// may overflow it is sorted and cut to k, and the kth becomes the bar. All but `offer` and the getters are for the
/// whole workgroup to call together.
class Shortlist {
 public:
  /// The greatest k on this device, which is also the most offers that room can be made for.
  static int longest(const DeviceInfo& device);
  static int capacity_for(const DeviceInfo& device, std::int64_t k, int offers);
  /// Loop iterations that one sort may take.
  static int sort_iterations(int capacity, int threads);

  Shortlist(DType key_dtype, DType index_dtype, int capacity, const Expr& k);

  void clear() const;
  /// Sets the bar of an empty list from one entry of each thread, distinct or `no_entry`, that will be offered later.
  void aim(const Entry& sample) const;
  /// Comes before each round of at most this many offers.
  void make_room(int offers) const;
  void offer(const Expr& condition, const Entry& entry) const;
  void sort() const { sort_if(true); }
  void sort_if(const Expr& condition) const;

  /// Nothing that follows this can be among the k best.
  Entry bar() const { return {bar_key_, bar_index_}; }
  /// These two hold after `sort`.
  Expr size() const { return most_; }
  Entry at(const Expr& position) const { return in_slot(slot_of(position)); }
  /// Sorts, and writes `width` entries from `start` on, with `first_index` added to their indices.
  void store(const Buffer& keys, const Buffer& indices, const Expr& start, const Expr& width,
             const Expr& first_index) const;

 private:
  static Expr slot_of(const Expr& position);
  Entry in_slot(const Expr& slot) const { return {keys_[slot], indices_[slot]}; }
  void put_in_slot(const Expr& slot, const Entry& entry) const;
  void put(const Expr& position, const Entry& entry) const { put_in_slot(slot_of(position), entry); }
  void sort_by_counting(const Expr& listed) const;
  void sort_by_network(const Expr& listed, const Expr& condition) const;
  void set_count(const Expr& count) const;
  Expr count() const;
  void sort_counted(const Expr& listed, const Expr& condition) const;

  int capacity_;
  Expr k_;
  Entry none_;
  Memory keys_;
  Memory indices_;
  Memory count_;
  /// No less than the count, and known without a barrier.
  Var<> most_;
  Var<> bar_key_;
  Var<> bar_index_;
};

}  // namespace warploom::ops::search
