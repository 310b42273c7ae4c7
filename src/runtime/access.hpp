#pragma once

#include <span>

#include "warploom/array.hpp"

// Two kinds of memory need care at each use: what another library has lent (Storage::before_use), and what a capture
// allocated but has not yet written. Launches, uploads and downloads call these functions themselves; code that
// reaches memory through its address must call them too. Inside a capture, they apply at each replay instead.
namespace warploom::runtime {

class Storage;

/// Throws if x has no values to read.
void note_read(const Array& x);
/// Call it after `note_read` for the same launch, since writing all of an array gives it values.
void note_write(const Array& x);

/// For a use that happens now, inside a capture or not.
void note_use(Storage& storage, bool writes);

// An array leads to its storage, and that to its owner's records. Over thousands of arrays, a plain loop would spend
// most of its time waiting for one cache miss after another.

/// `note_use` for each.
void note_uses(std::span<Storage* const> storages, bool writes);
/// For the top of a loop that reads each array's layout and address. It starts to fetch those of later ones.
void prefetch_ahead(std::span<const Array> arrays, std::size_t index);

}  // namespace warploom::runtime
