#include "backends/metal/pipeline.hpp"

#include <filesystem>
#include <random>

#include "core/files.hpp"
#include "core/log.hpp"
#include "core/require.hpp"
#include "print/metal.hpp"
#include "print/printer.hpp"
#include "runtime/disk_cache.hpp"

namespace warploom::backends::metal {
namespace {

Owned compile_function(Id device, const ir::Kernel& kernel, const std::string& source) {
  Id text = make_string(source);
  if (text == nullptr) throw CompileError(kernel.name, "the source is not UTF-8", source);
  const Owned options = new_object("MTLCompileOptions");
  api().set_fast_math(options.get(), false);
  // The default depends on the SDK that the program was linked with.
  api().set_language_version(options.get(), language_version3_1);
  Id error = nullptr;
  const Owned library(api().new_library(device, text, options.get(), &error));
  if (!library) throw CompileError(kernel.name, reason_of(error), source);
  Owned function(api().new_function(library.get(), make_string(print::entry_point(kernel))));
  if (!function) throw CompileError(kernel.name, "there is no kernel named " + print::entry_point(kernel), source);
  return function;
}

/// A binary archive, which holds one pipeline's machine code. Metal reads and writes archives only as files, so it
/// passes to and from the disk cache through a temporary one.
class Archive {
 public:
  /// A failure only costs time: with no archive, or one that does not match, Metal compiles the pipeline.
  Archive(Id device, const DeviceInfo& info, const std::string& source, Id pipeline_descriptor) : device_(device) {
    const std::string folder = runtime::cache_directory();
    if (folder.empty()) return;
    std::random_device random;
    path_ = fmt::format("{}/metal-{:08x}{:08x}.metallib", folder, random(), random());
    try {
      std::filesystem::create_directories(folder);
      const std::string bytes =
          runtime::cached_binary({source, info.name, info.driver}, [&] { return build(pipeline_descriptor); });
      if (archive_) return;
      replace_file(path_, bytes, false);
      open(url());
    } catch (const std::runtime_error& error) {
      if (logging()) log_line(fmt::format("Metal's pipeline was not cached: {}", error.what()));
    }
  }

  ~Archive() {
    std::error_code absent;
    std::filesystem::remove(path_, absent);
  }

  Id get() const { return archive_.get(); }

 private:
  Id url() const {
    Id path = make_string(path_);
    require<FileError>(path != nullptr, "the cache's path is not UTF-8");
    return api().make_url(api().find_class("NSURL"), path);
  }

  /// An empty one if `file` is null.
  void open(Id file) {
    const Owned descriptor = new_object("MTLBinaryArchiveDescriptor");
    api().set_url(descriptor.get(), file);
    Id error = nullptr;
    archive_.reset(api().new_archive(device_, descriptor.get(), &error));
    if (!archive_) throw DeviceError(reason_of(error));
  }

  std::string build(Id pipeline_descriptor) {
    open(nullptr);
    Id error = nullptr;
    if (!api().add_pipeline(get(), pipeline_descriptor, &error) || !api().serialize(get(), url(), &error))
      throw DeviceError(reason_of(error));
    const InputFile file(path_, path_);
    return file.text(0, file.size());
  }

  Id device_;
  std::string path_;
  Owned archive_;
};

}  // namespace

Owned make_pipeline(Id device, const DeviceInfo& info, const ir::Kernel& kernel) {
  const std::string source = print::metal_source(kernel, info);
  const Owned descriptor = new_object("MTLComputePipelineDescriptor");
  api().set_function(descriptor.get(), compile_function(device, kernel, source).get());
  const Archive archive(device, info, source, descriptor.get());
  if (archive.get() != nullptr)
    api().set_archives(descriptor.get(), api().make_array(api().find_class("NSArray"), archive.get()));
  Id error = nullptr;
  Owned pipeline(api().new_pipeline(device, descriptor.get(), pipeline_option_none, nullptr, &error));
  if (!pipeline) throw CompileError(kernel.name, reason_of(error), source);
  // Metal skips a larger dispatch in silence. Printed kernels state their size, which the compiler then allows for.
  const UInteger threads = api().max_threads(pipeline.get());
  require<Unsupported>(threads >= static_cast<UInteger>(kernel.workgroup_size),
                       "{}: the kernel needs {} threads in a workgroup, and {} has registers for {}", kernel.name,
                       kernel.workgroup_size, info.name, threads);
  return pipeline;
}

}  // namespace warploom::backends::metal
