#pragma once

#include "module.hpp"
#include "warploom/dist.hpp"

namespace warploom::python {

/// Runs `convert`. If it throws, the other ranks hear of it, since they are about to wait for this one.
template <class Convert>
auto converted(const dist::Group& group, std::string_view op, const Convert& convert) {
  try {
    return convert();
  } catch (const std::exception& error) {
    try {
      without_gil([&, reason = std::string(error.what())] {
        group.require_agreement(op, [&]() -> std::string { throw Error(reason); });
      });
    } catch (const Error&) {
      // The first exception says more.
    }
    throw;
  }
}

}  // namespace warploom::python
