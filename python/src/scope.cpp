#include "scope.hpp"

#include <algorithm>
#include <vector>

namespace warploom::python {
namespace {

struct Entered {
  const Scope* scope;
  std::function<std::shared_ptr<void>()> make_guard;
  std::shared_ptr<void> guard{};
};

/// Guards must end on their own thread, the innermost first. Python promises neither: threads may share a Scope, and
/// generators and coroutines leave their `with` blocks in any order.
struct Stack {
  void end_guards_from(std::size_t first) {
    for (std::size_t i = entered.size(); i-- > first;) entered[i].guard.reset();
  }
  ~Stack() { end_guards_from(0); }

  std::vector<Entered> entered;
};
thread_local Stack stack;

}  // namespace

void Scope::enter() const { stack.entered.push_back({this, make_guard, make_guard()}); }

void Scope::exit() const {
  std::vector<Entered>& entered = stack.entered;
  const auto found = std::find_if(entered.rbegin(), entered.rend(), [&](const Entered& e) { return e.scope == this; });
  if (found == entered.rend()) return;
  const auto own = std::prev(found.base());
  stack.end_guards_from(own - entered.begin());
  for (auto inner = entered.erase(own); inner != entered.end(); ++inner) inner->guard = inner->make_guard();
}

}  // namespace warploom::python
