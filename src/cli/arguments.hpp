#pragma once

#include <functional>
#include <string>
#include <vector>

#include "warploom/registry.hpp"

namespace warploom::cli {

/// An op's arguments as they were typed. Mistakes in them throw UsageError.
class TypedArguments {
 public:
  explicit TypedArguments(const registry::Op& op);

  /// KEY=VALUE. A list of arrays has commas between them.
  void set(std::string_view assignment);
  /// Gives these to the op's arrays in turn, passing over those that `set` has given. A list of arrays takes the rest.
  void set_arrays(const std::vector<std::string>& texts);

  bool has(std::string_view parameter) const { return !texts_[op_.position(parameter)].empty(); }
  /// Of a parameter that has been given.
  const std::string& text(std::string_view parameter) const { return texts_[op_.position(parameter)].at(0); }

  /// `make_array` turns an array's text into the array, once all else has been read. An operand's text is a number
  /// unless `names_array` says otherwise.
  registry::Call to_call(const std::function<bool(const std::string&)>& names_array,
                         const std::function<Array(const std::string&)>& make_array) const;

 private:
  std::pair<int, std::vector<std::string>> parse(std::string_view assignment) const;

  const registry::Op& op_;
  /// For each parameter: nothing, one text, or one for each array of a list.
  std::vector<std::vector<std::string>> texts_;
};

}  // namespace warploom::cli
