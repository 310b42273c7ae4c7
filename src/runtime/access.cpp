#include "runtime/access.hpp"

#include <hwy/cache_control.h>

#include "core/require.hpp"
#include "runtime/context.hpp"
#include "runtime/recording.hpp"
#include "runtime/view.hpp"

namespace warploom::runtime {
namespace {

constexpr std::size_t cache_line = 64;
/// How many arrays ahead each link is fetched, beyond the one that it leads to.
constexpr std::size_t lead = 8;

/// Inlined, since GCC drops calls to a function that only prefetches.
HWY_INLINE void prefetch(const void* start, std::size_t bytes) {
  if (start == nullptr || bytes == 0) return;
  const auto* const first = static_cast<const std::byte*>(start);
  for (std::size_t at = 0; at < bytes; at += cache_line) hwy::Prefetch(first + at);
  hwy::Prefetch(first + bytes - 1);
}

}  // namespace

void note_use(Storage& storage, bool writes) {
  require<Unsupported>(writes || storage.unwritten_bytes == 0,
                       "capture: an array or optimizer that a captured function made has no values until its graph is "
                       "called, and one that warm made never has; call the graph first, or make it beforehand");
  require(storage.loan.word == nullptr || *storage.loan.word == storage.loan.address,
          "an array shares the memory of a PyTorch tensor whose storage has since been resized or moved, as by "
          "resize_ or share_memory_; convert the tensor again");
  if (storage.before_use) storage.before_use(writes);
}

void note_uses(std::span<Storage* const> storages, bool writes) {
  for (std::size_t i = 0; i < storages.size(); ++i) {
    if (i + 2 * lead < storages.size()) {
      const Storage& later = *storages[i + 2 * lead];
      prefetch(&later.before_use, sizeof(later.before_use));
      prefetch(&later.loan, sizeof(later.loan));
    }
    if (i + lead < storages.size()) {
      const Storage::Loan& loan = storages[i + lead]->loan;
      prefetch(loan.word, 1);
      for (const void* record : loan.write_records) prefetch(record, writes ? 1 : 0);
    }
    note_use(*storages[i], writes);
  }
}

void prefetch_ahead(std::span<const Array> arrays, std::size_t index) {
  if (index + 2 * lead >= arrays.size()) return;
  if (const Array& x = arrays[index + 2 * lead]; x.defined()) prefetch(&x.view(), sizeof(View));
  if (const Array& x = arrays[index + lead]; x.defined()) hwy::Prefetch(&x.view().storage->allocation());
}

void note_read(const Array& x) {
  const std::shared_ptr<Storage>& storage = x.view().storage;
  if ((!storage->before_use && storage->unwritten_bytes == 0) || x.size() == 0) return;
  if (Recording* recording = Recording::current()) return recording->add_use(storage, false);
  note_use(*storage, false);
}

void note_write(const Array& x) {
  if (x.size() == 0) return;
  const std::shared_ptr<Storage>& storage = x.view().storage;
  const bool gives_values = storage->unwritten_bytes != 0 && x.nbytes() >= storage->unwritten_bytes;
  if (Recording* recording = Recording::current()) {
    if (gives_values) recording->add_allocation(storage);
    return recording->add_use(storage, true);
  }
  note_use(*storage, true);
  if (gives_values) storage->unwritten_bytes = 0;
}

}  // namespace warploom::runtime
