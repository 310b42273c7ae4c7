#include "runtime/access.hpp"

#include "core/require.hpp"
#include "runtime/context.hpp"
#include "runtime/recording.hpp"
#include "runtime/view.hpp"

namespace warploom::runtime {

void note_use(Storage& storage, bool writes) {
  require<Unsupported>(writes || storage.unwritten_bytes == 0,
                       "capture: an array or optimizer that a captured function made has no values until its graph is "
                       "called, and one that warm made never has; call the graph first, or make it beforehand");
  if (storage.before_use) storage.before_use(writes);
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
