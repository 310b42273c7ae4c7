#pragma once

#include <string_view>

#include "core/shared_library.hpp"

namespace warploom::dist {

/// The MPI library that goes with this process's launcher, and its constants. It has the ABI of Open MPI 3.0 and later,
/// or that of MPICH, which Intel MPI, MVAPICH and Cray's MPI share.
class MpiAbi {
 public:
  /// Open MPI's handles are pointers, and MPICH's are ints. On little-endian hosts this is passed as either is, and can
  /// be filled in as either if it starts as null.
  using Handle = void*;

  /// Throws Unsupported if the library is absent.
  MpiAbi();

  /// By Open MPI's name for it, such as "comm_world" or "op_sum".
  Handle predefined(std::string_view name) const;
  void* in_place() const;
  int comm_type_shared() const { return is_open_mpi_ ? 0 : 1; }

  const SharedLibrary library;

 private:
  bool is_open_mpi_;
};

}  // namespace warploom::dist
