#include "objc.hpp"

#include <map>
#include <mutex>
#include <set>
#include <vector>

namespace stand_in {
namespace {

using Function = void (*)();

struct Runtime {
  std::recursive_mutex mutex;
  std::set<const Object*> living;
  std::set<std::string> selectors;
  std::map<std::string, Object*> classes;
  std::map<std::pair<std::string_view, std::string_view>, Function> methods;
};

Runtime& runtime() {
  static Runtime& instance = *new Runtime;
  return instance;
}

thread_local std::vector<std::vector<Object*>> pools;

}  // namespace

Object::Object(std::string_view name) : class_name(name) {
  const std::lock_guard lock(runtime().mutex);
  runtime().living.insert(this);
}

Object::~Object() {
  const std::lock_guard lock(runtime().mutex);
  runtime().living.erase(this);
}

bool is_alive(const Object* object) {
  const std::lock_guard lock(runtime().mutex);
  return runtime().living.contains(object);
}

void retain(Object* object) { ++object->references; }

void release(Object* object) {
  enforce(is_alive(object), "an object was released too often");
  if (--object->references == 0) delete object;
}

Object* autoreleased(Object* object) {
  enforce(!pools.empty(), "an object was autoreleased with no pool in place, and would leak");
  return pools.back().emplace_back(object);
}

void define_method(std::string_view class_name, std::string_view selector, Function function) {
  runtime().methods[{class_name, selector}] = function;
}

extern "C" {

/// For tests of leaks.
int stand_in_living_objects() { return static_cast<int>(runtime().living.size()); }

Selector sel_registerName(const char* name) {
  const std::lock_guard lock(runtime().mutex);
  return runtime().selectors.insert(name).first->c_str();
}

Object* objc_lookUpClass(const char* name) {
  const std::lock_guard lock(runtime().mutex);
  auto& [class_name, object] = *runtime().classes.try_emplace(std::string("+") + name).first;
  return object != nullptr ? object : object = new Object(class_name);
}

void* objc_autoreleasePoolPush() {
  pools.emplace_back();
  return reinterpret_cast<void*>(pools.size());
}

void objc_autoreleasePoolPop(void* pool) {
  enforce(reinterpret_cast<std::size_t>(pool) == pools.size(), "pools must end in the reverse order");
  for (Object* object : pools.back()) release(object);
  pools.pop_back();
}

__attribute__((visibility("hidden"))) Function find_method(Object* receiver, Selector selector) {
  if (receiver == nullptr) return reinterpret_cast<Function>(+[] { return 0L; });
  enforce(is_alive(receiver), std::string(selector) + " was sent to an object that has been released");
  const auto& methods = runtime().methods;
  auto found = methods.find({receiver->class_name, selector});
  if (found == methods.end()) found = methods.find({"NSObject", selector});
  if (found == methods.end()) enforce(false, std::string(receiver->class_name) + " has no method " + selector);
  return found->second;
}

}  // extern "C"

// As the real one does, it jumps to the method with the caller's registers and stack untouched.
asm(R"(
  .text
  .globl objc_msgSend
  .type objc_msgSend, @function
objc_msgSend:
  push %rdi; push %rsi; push %rdx; push %rcx; push %r8; push %r9; push %rax
  call find_method
  mov %rax, %r11
  pop %rax; pop %r9; pop %r8; pop %rcx; pop %rdx; pop %rsi; pop %rdi
  jmp *%r11
)");

}  // namespace stand_in
