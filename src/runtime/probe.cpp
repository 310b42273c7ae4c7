#include "runtime/probe.hpp"

#include <memory>
#include <span>

#include "core/shape.hpp"

namespace warploom::runtime {

std::vector<std::int32_t> run_probe(Driver& driver, const ir::Kernel& code, int workgroups, std::size_t length) {
  const std::unique_ptr<Program> program = driver.compile(code);
  std::vector<std::int32_t> results(length);
  const std::int64_t bytes = round_up(4 * std::ssize(results), 4096);
  const Allocation out = driver.allocate(bytes);
  const std::shared_ptr<void> owner(nullptr, [&](void* /*none*/) { driver.release(out); });
  driver.upload(out, 0, std::as_bytes(std::span(results)));
  const BoundArgument arguments[] = {{.allocation = &out, .end = bytes}, {.bits = 1}};
  driver.launch(*program, workgroups, arguments);
  driver.download(out, 0, std::as_writable_bytes(std::span(results)));
  return results;
}

}  // namespace warploom::runtime
