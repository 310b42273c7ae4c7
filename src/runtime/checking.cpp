#include "runtime/checking.hpp"

#include <utility>

namespace warploom::runtime {
namespace {

thread_local bool wanted = false;

}  // namespace

CheckedKernels::CheckedKernels(bool checked) : outer_(std::exchange(wanted, checked)) {}
CheckedKernels::~CheckedKernels() { wanted = outer_; }
bool CheckedKernels::are_wanted() { return wanted; }

}  // namespace warploom::runtime
