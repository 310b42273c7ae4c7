#pragma once

#include <cstdint>
#include <optional>
#include <stdexcept>
#include <string>
#include <vector>

// What each command does once main.cpp has read its options. They write results to stdout, and throw on failure.
namespace warploom::cli {

/// The command line itself is wrong: exit status 2.
class UsageError : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

struct CommonOptions {
  /// Empty for the default; otherwise it has been made the default.
  std::string device;
  bool json = false;
};

void show_devices(const CommonOptions& common);

/// The ops whose names contain any of `patterns`, or all.
void list_ops(const CommonOptions& common, const std::vector<std::string>& patterns);

struct RunOptions {
  std::string op;
  std::vector<std::string> inputs;
  /// KEY=VALUE.
  std::vector<std::string> parameters;
  std::vector<std::string> outputs;
};
void run_op(const CommonOptions& common, const RunOptions& options);

struct IndexRequest {
  /// "build", "add", "remove", "search" or "info".
  std::string action;
  // Files. Those left out are empty.
  std::string index;
  std::string input;
  std::string ids;
  std::string mask;
  std::vector<std::string> outputs;

  std::string metric = "l2";
  std::int64_t k = 10;
  std::optional<double> radius;
  bool pad = false;
};
void use_index(const CommonOptions& common, const IndexRequest& request);

/// A call without data, as typed.
struct ProblemOptions {
  std::string dtype;
  std::vector<std::string> shapes;
  std::vector<std::string> parameters;
};

struct SourceOptions {
  std::string op;
  std::string target;
  ProblemOptions problem;
};
void show_source(const CommonOptions& common, const SourceOptions& options);

struct TrialOptions {
  /// Empty for the command's usual ones.
  std::vector<std::string> ops;
  bool all = false;
  ProblemOptions problem;
  /// Of `check` alone: a file for all that a run shows.
  std::string report;
  // Of `tune` alone.
  double seconds = 30;
  bool dry_run = false;
};
void check_device(const CommonOptions& common, const TrialOptions& options);
void bench_device(const CommonOptions& common, const TrialOptions& options);
void tune_device(const CommonOptions& common, const TrialOptions& options);

struct CacheOptions {
  /// "info", "clear", "export" or "import".
  std::string action = "info";
  std::string file;
  bool tuning = false;
};
void manage_cache(const CommonOptions& common, const CacheOptions& options);

}  // namespace warploom::cli
