// As much of the Objective-C runtime as a client of Metal uses: messages, counted references and autorelease pools.
#pragma once

#include <atomic>
#include <string_view>
#include <utility>

#include "gpu.hpp"

namespace stand_in {

using Selector = const char*;

struct Object {
  /// The methods of a class itself are under its name with "+" in front.
  explicit Object(std::string_view class_name);
  virtual ~Object();
  Object(const Object&) = delete;
  Object& operator=(const Object&) = delete;

  std::string_view class_name;
  std::atomic<int> references = 1;
};

bool is_alive(const Object* object);
void retain(Object* object);
void release(Object* object);
/// Hands a reference to this thread's innermost pool.
Object* autoreleased(Object* object);

/// For a method's argument, which must be a living T.
template <class T>
T& as(Object* object) {
  enforce(is_alive(object) && dynamic_cast<T*>(object) != nullptr,
          "an argument is null, released, or of another class");
  return static_cast<T&>(*object);
}

/// A reference that one object holds to another.
template <class T>
std::shared_ptr<T> held(Object* object) {
  retain(&as<T>(object));
  return {static_cast<T*>(object), release};
}

void define_method(std::string_view class_name, std::string_view selector, void (*function)());

/// `method` is a lambda that takes the receiver, the Selector and the arguments.
template <class Method>
void define(std::string_view class_name, std::string_view selector, Method method) {
  define_method(class_name, selector, reinterpret_cast<void (*)()>(+method));
}

}  // namespace stand_in
