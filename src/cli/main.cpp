#include <CLI/CLI.hpp>
#include <algorithm>
#include <cstdio>
#include <functional>

#include "cli/commands.hpp"
#include "cli/spelling.hpp"
#include "core/host/system.hpp"
#include "core/text.hpp"
#include "warploom/device.hpp"
#include "warploom/error.hpp"

namespace warploom::cli {
namespace {

constexpr int failure_status = 1;
constexpr int usage_status = 2;

class CommandLine {
 public:
  CommandLine() {
    app_.set_version_flag("--version", WARPLOOM_VERSION);
    app_.require_subcommand(0, 1);
    app_.allow_windows_style_options(false);  // or a path that starts with / would be one
    app_.footer("Each command has --help, with examples. Exit status: 0, 1 for a failure, 2 for bad usage.");

    add("devices", "List the devices, and why a back end is absent", {"devices", "devices --device cuda --json"},
        [this] { show_devices(common_); });

    CLI::App& list = add("list", "List the ops and their parameters", {"list", "list conv pool", "list --json"},
                         [this] { list_ops(common_, patterns_); });
    list.add_option("PATTERN", patterns_, "Only ops whose names contain this; shows their parameters");

    CLI::App& run = add("run", "Run one op on .npy files",
                        {"run softmax x.npy -p axis=0 -o y.npy", "run multiply x.npy 2.5 -o y.npy",
                         "run gemm a.npy b.npy -p bias=bias.npy -p activation=relu -o c.npy",
                         "run knn queries.npy base.npy -p k=10 -o scores.npy -o indices.npy"},
                        [this] { run_op(common_, run_); });
    run.add_option("OP", run_.op, "The op, as `warploom list` names it")->required();
    run.add_option("INPUT", run_.inputs, "A .npy file for each array, in order; or a number, where the op takes one");
    add_repeated(run, "-p,--parameter", run_.parameters, "KEY=VALUE",
                 "Any other parameter, also as --KEY VALUE; an array's is a file");
    add_repeated(run, "-o,--output", run_.outputs, "FILE", "A .npy file for each result; without any, they are shown");

    add_index();

    CLI::App& source = add("source", "Print the kernels that an op runs",
                           {"source softmax --target wgsl", "source sum --target opencl --shape 512x512 -p axis=0",
                            "source matmul --target cuda:sm_90a --dtype bf16 --shape 4096x4096 --shape 4096x4096"},
                           [this] { show_source(common_, source_); });
    source.add_option("OP", source_.op, "The op, as `warploom list` names it")->required();
    source.add_option("-t,--target", source_.target,
                      "cuda, hip, vulkan, opencl, wgsl or metal, with an optional :ARCHITECTURE; needs no such device. "
                      "Without it, the op runs on the device");
    add_problem(source, source_.problem);

    CLI::App& check = add("check", "Check this device's results against a float64 run on cpu",
                          {"check", "check softmax matmul --dtype bf16", "check sum --shape 3x100003 -p axis=1",
                           "check --report report.json"},
                          [this] { check_device(common_, trial_); });
    add_trial(check, "The ops to check; by default all");
    check
        .add_option("--report", trial_.report,
                    "Also try 16-bit dtypes and time each family, and write all of it here as JSON")
        ->type_name("FILE");
    add_trial(add("bench", "Time ops, as shares of this device's copy and arithmetic rates",
                  {"bench", "bench --all --json", "bench matmul --dtype bf16 --shape 4096x4096"},
                  [this] { bench_device(common_, trial_); }),
              "The ops to time; by default one or two of each family");
    CLI::App& tune =
        add("tune", "Find and store the fastest plans for this device",
            {"tune --device opencl", "tune softmax --dtype f16 --shape 8192x1000", "tune matmul --dry-run"},
            [this] { tune_device(common_, trial_); });
    add_trial(tune, "The ops to tune; by default one or two of each family");
    tune.add_option("--seconds", trial_.seconds, "The longest to search for one op; 30 by default")
        ->check(CLI::PositiveNumber);
    tune.add_flag("--dry-run", trial_.dry_run, "Show the winners, but do not store them");

    CLI::App& cache = add("cache", "Show, clear, export or import the compiled kernels and tuned plans on disk",
                          {"cache info", "cache clear", "cache clear --tuning", "cache export app.kernels"},
                          [this] { manage_cache(common_, cache_); });
    cache.add_option("ACTION", cache_.action, "info (the default), clear, export or import");
    cache.add_option("FILE", cache_.file, "To export to, or to import");
    cache.add_flag("--tuning", cache_.tuning, "Clear the tuned plans too");
  }

  int run(const std::vector<std::string>& arguments) {
    try {
      std::vector<std::string> words = in_usual_form(arguments);
      std::ranges::reverse(words);  // as CLI11 takes them
      app_.parse(words);
    } catch (const CLI::ParseError& error) {
      return app_.exit(error) == 0 ? 0 : usage_status;
    }
    if (!chosen_) {
      std::fputs(app_.help().c_str(), stderr);
      return usage_status;
    }
    choose_device();
    chosen_();
    if (std::fflush(stdout) != 0 || std::ferror(stdout) != 0) throw FileError("the output cannot be written");
    return 0;
  }

 private:
  /// Turns `help run` into `run --help`, and an op's `--axis 1` or `-axis 1` into `-p axis=1`.
  std::vector<std::string> in_usual_form(std::vector<std::string> words) const {
    if (words.empty()) return words;
    if (words[0] == "help") {
      words.erase(words.begin());
      words.emplace_back("--help");
    }
    const auto commands = app_.get_subcommands([&](const CLI::App* command) { return command->check_name(words[0]); });
    if (commands.empty() || commands[0]->get_option_no_throw("--parameter") == nullptr) return words;
    const auto is_value = [](const std::string& word) {
      return !word.starts_with('-') || parse_number<double>(word) || parse_integers(word);
    };
    for (auto word = words.begin(); word != words.end() && *word != "--"; ++word) {
      if (is_value(*word) || *word == "-") continue;
      const std::size_t equals = word->find('=');
      const bool is_long = word->starts_with("--");
      if (commands[0]->get_option_no_throw(word->substr(0, is_long ? equals : 2)) != nullptr) continue;
      const std::string key = word->substr(is_long ? 2 : 1);
      *word = "--parameter=" + key;
      if (equals != std::string::npos) continue;
      const bool has_value = word + 1 != words.end() && is_value(word[1]) && (parse_switch(word[1]) || !is_switch(key));
      *word += "=" + (has_value ? word[1] : "true");
      if (has_value) words.erase(word + 1);
    }
    return words;
  }

  CLI::App& add(const char* name, const char* summary, std::initializer_list<const char*> examples,
                const std::function<void()>& command) {
    std::string footer = "Examples:";
    for (const char* example : examples) footer += std::string("\n  warploom ") + example;
    CLI::App& app = *app_.add_subcommand(name, summary)->footer(footer)->callback([=, this] { chosen_ = command; });
    app.add_option("-d,--device", common_.device, "Such as cpu or cuda:0; by default WARPLOOM_DEVICE, else the best");
    app.add_flag("--json", common_.json, "Write JSON");
    return app;
  }

  void add_index() {
    CLI::App& index =
        add("index", "Build, change and search a saved index of vectors",
            {"index build index.safetensors base.fvecs --metric cosine",
             "index add index.safetensors more.npy --ids ids.npy", "index remove index.safetensors ids.npy",
             "index search index.safetensors queries.npy -k 10 -o scores.npy -o ids.npy"},
            [this] { use_index(common_, index_); });
    index.require_subcommand(1);
    const auto action = [&](const char* name, const char* summary, const char* input, const char* about) -> CLI::App& {
      CLI::App& app = *index.add_subcommand(name, summary)->callback([=, this] { index_.action = name; });
      app.footer("")->fallthrough();
      app.add_option("INDEX", index_.index, "The index's .safetensors file")->required();
      if (input != nullptr) app.add_option(input, index_.input, about)->required();
      return app;
    };
    const char* rows = "A .npy, .fvecs or .bvecs file";
    CLI::App& build = action("build", "Make an index of these rows", "ROWS", rows);
    build.add_option("--metric", index_.metric, "l2 (the default), sqeuclidean, dot, cosine or hamming");
    for (CLI::App* app : {&build, &action("add", "Add these rows", "ROWS", rows)})
      app->add_option("--ids", index_.ids, "A .npy file with an id for each row");
    action("remove", "Remove the rows with these ids", "IDS", "A .npy file");
    action("info", "Check the file, and say what it holds", nullptr, nullptr);
    CLI::App& search = action("search", "Find each query's nearest rows", "QUERIES", rows);
    CLI::Option* k = search.add_option("-k,--k", index_.k, "The number of rows for each query; 10 by default");
    search.add_option("--radius", index_.radius, "In place of k: every row with a better score")->excludes(k);
    search.add_flag("--pad", index_.pad, "Let k exceed the rows, and fill the rest with -1");
    search.add_option("--mask", index_.mask, "A .npy file of bools: the rows that may be returned");
    add_repeated(
        search, "-o,--output", index_.outputs, "FILE",
        "A .npy file each for scores and ids, after one for offsets with --radius; without any, they are shown");
  }

  /// Each use takes one value, so that positional arguments may follow it.
  static void add_repeated(CLI::App& app, const char* flags, std::vector<std::string>& values, const char* form,
                           const char* help) {
    app.add_option(flags, values, help)->allow_extra_args(false)->type_name(form);
  }

  static void add_problem(CLI::App& app, ProblemOptions& problem) {
    app.add_option("--dtype", problem.dtype, "Of the arrays, such as float32 (the default) or bf16");
    add_repeated(app, "--shape", problem.shapes, "SHAPE[:DTYPE]", "Of each array in turn; typical ones by default");
    add_repeated(app, "-p,--parameter", problem.parameters, "KEY=VALUE", "Any other parameter; an array's is a shape");
  }

  void add_trial(CLI::App& app, const char* ops_help) {
    CLI::Option* ops = app.add_option("OP", trial_.ops, ops_help);
    app.add_flag("--all", trial_.all, "Every op")->excludes(ops);
    add_problem(app, trial_.problem);
  }

  void choose_device() const {
    try {
      if (!common_.device.empty()) set_default_device(common_.device);
    } catch (const InvalidArgument& error) {
      throw UsageError(error.what());
    }
  }

  CLI::App app_{"Warploom: GPU compute kernels for CUDA, HIP, Metal, Vulkan, OpenCL, WebGPU and the CPU", "warploom"};
  std::function<void()> chosen_;
  CommonOptions common_;
  std::vector<std::string> patterns_;
  RunOptions run_;
  IndexRequest index_;
  SourceOptions source_;
  TrialOptions trial_;
  CacheOptions cache_;
};

int report(const std::exception& error, int status) {
  std::fprintf(stderr, "warploom: %s\n", error.what());
  return status;
}

}  // namespace
}  // namespace warploom::cli

int main(int count, char** arguments) {
  using namespace warploom::cli;
  try {
    return CommandLine().run(warploom::host::start_command(count, arguments));
  } catch (const UsageError& error) {
    return report(error, usage_status);
  } catch (const warploom::KernelNotFound& error) {
    return report(error, usage_status);
  } catch (const std::exception& error) {
    return report(error, failure_status);
  }
}
