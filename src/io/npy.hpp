#pragma once

#include "io/array_reader.hpp"

namespace warploom::io {

ArrayReader open_npy(std::unique_ptr<Input> input);

/// What `save` does, short of committing the file.
void write_npy(StagedFile& file, const Array& x);

}  // namespace warploom::io
