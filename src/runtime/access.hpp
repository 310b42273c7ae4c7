#pragma once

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

}  // namespace warploom::runtime
