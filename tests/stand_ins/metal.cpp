// Metal and Foundation, as on an M1 Pro with macOS 14. It stops where Metal's validation layer would. Commands run as
// late as they may, when the host waits or has polled for a while, so that a missing wait gives wrong results.
#include <array>
#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <deque>
#include <fstream>
#include <functional>
#include <vector>

#include "metal_source.hpp"
#include "objc.hpp"

namespace stand_in {
namespace {

using UInteger = std::uintptr_t;
using std::shared_ptr;

struct Size {
  UInteger width, height, depth;
};

struct Version {
  std::intptr_t major, minor, patch;
};

constexpr UInteger working_set_bytes = UInteger{4} << 30;
constexpr UInteger longest_buffer = UInteger{2} << 30;
constexpr UInteger threadgroup_bytes = 32 << 10;
constexpr UInteger private_storage = 2 << 4;
constexpr std::size_t buffer_slots = 31;

std::atomic<UInteger> allocated_bytes = 0;

/// An NSString, NSURL or NSError.
struct Text : Object {
  Text(std::string_view class_name, std::string content) : Object(class_name), text(std::move(content)) {}
  std::string text;
};

Object* make_string(std::string text) { return autoreleased(new Text("NSString", std::move(text))); }

const std::string& text_of(Object* object, std::string_view class_name) {
  enforce(as<Text>(object).class_name == class_name, "an argument is of another class");
  return as<Text>(object).text;
}

Object* failure(Object** error, std::string reason) {
  if (error != nullptr) *error = autoreleased(new Text("NSError", std::move(reason)));
  return nullptr;
}

/// An NSArray of one element.
struct Array : Object {
  explicit Array(Object* only) : Object("NSArray"), element(held<Object>(only)) {}
  shared_ptr<Object> element;
};

void define_foundation() {
  define("NSObject", "init", [](Object* self, Selector) { return self; });
  define("NSObject", "retain", [](Object* self, Selector) { return retain(self), self; });
  define("NSObject", "release", [](Object* self, Selector) { release(self); });
  define("+NSString", "stringWithCString:encoding:", [](Object*, Selector, const char* text, UInteger encoding) {
    enforce(encoding == 4, "only UTF-8 is written");
    return make_string(text);
  });
  define("NSString", "UTF8String", [](Text* self, Selector) { return self->text.c_str(); });
  define("NSError", "localizedDescription", [](Text* self, Selector) { return make_string(self->text); });
  define("+NSURL", "fileURLWithPath:", [](Object*, Selector, Object* path) {
    return autoreleased(new Text("NSURL", text_of(path, "NSString")));
  });
  define("+NSArray", "arrayWithObject:", [](Object*, Selector, Object* only) { return autoreleased(new Array(only)); });
  define("NSArray", "count", [](Array*, Selector) { return UInteger{1}; });
  define("NSArray", "objectAtIndex:", [](Array* self, Selector, UInteger index) {
    enforce(index == 0, "an index is past the end of an NSArray");
    return self->element.get();
  });
  define("+NSProcessInfo", "processInfo", [](Object*, Selector) { return autoreleased(new Object("NSProcessInfo")); });
  define("NSProcessInfo", "isOperatingSystemAtLeastVersion:", [](Object*, Selector, Version version) {
    return version.major <= (has_fault("old") ? 13 : 14);
  });
  define("NSProcessInfo", "operatingSystemVersionString", [](Object*, Selector) {
    return make_string(has_fault("old")
                           ? "Version 13.0"
                           : "Version 14.0 (Build stand-in" + std::string(setting("STAND_IN_BUILD")) + ")");
  });
}

struct Buffer : Object {
  Buffer(UInteger bytes, UInteger how) : Object("MTLBuffer"), length(bytes), options(how), memory(allocate(bytes)) {
    allocated_bytes += length;
  }
  ~Buffer() override { allocated_bytes -= length; }
  UInteger length, options;
  shared_ptr<char> memory;
};

void define_device() {
  define("MTLDevice", "name", [](Object*, Selector) { return make_string("Stand-in for Apple M1 Pro"); });
  define("MTLDevice", "supportsFamily:", [](Object*, Selector, std::intptr_t family) {
    return family == 2002 || (family >= 1001 && family <= 1007 && !has_fault("intel"));
  });
  define("MTLDevice", "recommendedMaxWorkingSetSize", [](Object*, Selector) { return working_set_bytes; });
  define("MTLDevice", "currentAllocatedSize", [](Object*, Selector) { return allocated_bytes.load(); });
  define("MTLDevice", "maxBufferLength", [](Object*, Selector) { return longest_buffer; });
  define("MTLDevice", "maxThreadgroupMemoryLength", [](Object*, Selector) { return threadgroup_bytes; });
  define("MTLDevice", "newBufferWithLength:options:", [](Object*, Selector, UInteger length, UInteger options) {
    enforce(length > 0 && length <= longest_buffer, "a buffer is empty, or longer than maxBufferLength");
    return new Buffer(length, options);
  });
  define("MTLBuffer", "resourceOptions", [](Buffer* self, Selector) { return self->options; });
  define("MTLBuffer", "contents", [](Buffer* self, Selector) {
    enforce(self->options != private_storage, "a private buffer has no contents for the host");
    return self->memory.get();
  });
}

struct CompileOptions : Object {
  CompileOptions() : Object("MTLCompileOptions") {}
  bool fast_math = true;
  UInteger version = 2 << 16 | 3;
};

/// An MTLLibrary, and with a `kernel` an MTLFunction or MTLComputePipelineState.
struct Code : Object {
  Code(std::string_view class_name, Module compiled, std::size_t source_hash, const Kernel* entry = nullptr)
      : Object(class_name), module(std::move(compiled)), hash(source_hash), kernel(entry) {}
  Module module;
  std::size_t hash;
  const Kernel* kernel;

  /// A kernel that does not say is taken to need so many registers that only these fit.
  UInteger most_threads() const { return kernel->most_threads != 0 ? kernel->most_threads : 512; }
};

struct Archive : Object {
  using Object::Object;
  /// The file, of an MTLBinaryArchiveDescriptor; or an MTLBinaryArchive's contents, which name one source.
  std::string text;
};

struct PipelineDescriptor : Object {
  PipelineDescriptor() : Object("MTLComputePipelineDescriptor") {}
  shared_ptr<Code> function;
  shared_ptr<Archive> archive;

  std::string archive_entry() const {
    enforce(function != nullptr && function->kernel != nullptr, "a pipeline needs a compute function");
    return "archive " + std::to_string(function->hash);
  }
};

void log_backend_compile() {
  if (!setting("STAND_IN_LOG").empty()) std::puts("compiled a pipeline");
}

void define_compiler() {
  define("+MTLCompileOptions", "alloc", [](Object*, Selector) { return new CompileOptions; });
  define("MTLCompileOptions",
         "setFastMathEnabled:", [](CompileOptions* self, Selector, bool on) { self->fast_math = on; });
  define("MTLCompileOptions", "setLanguageVersion:", [](CompileOptions* self, Selector, UInteger version) {
    enforce(version <= (3 << 16 | 1), "macOS 14 has Metal 3.1");
    self->version = version;
  });
  define("MTLDevice", "newLibraryWithSource:options:error:",
         [](Object*, Selector, Object* source, Object* given, Object** error) -> Object* {
           const CompileOptions& options = as<CompileOptions>(given);
           enforce(!options.fast_math, "fast math is left on");
           const int version = static_cast<int>((options.version >> 16) * 100 + (options.version & 0xffff) * 10);
           const std::string text = metal_for_host(text_of(source, "NSString"), version);
           Module module(text, "c++14");
           if (!module.is_compiled()) return failure(error, module.log());
           return new Code("MTLLibrary", std::move(module), std::hash<std::string>()(text));
         });
  define("MTLLibrary", "newFunctionWithName:", [](Code* self, Selector, Object* name) {
    const Kernel* kernel = self->module.kernel(text_of(name, "NSString"));
    return kernel != nullptr ? new Code("MTLFunction", self->module, self->hash, kernel) : nullptr;
  });

  define("+MTLComputePipelineDescriptor", "alloc", [](Object*, Selector) { return new PipelineDescriptor; });
  define("MTLComputePipelineDescriptor", "setComputeFunction:",
         [](PipelineDescriptor* self, Selector, Object* function) { self->function = held<Code>(function); });
  define("MTLComputePipelineDescriptor",
         "setBinaryArchives:", [](PipelineDescriptor* self, Selector, Object* archives) {
           self->archive = held<Archive>(as<Array>(archives).element.get());
         });
  define("MTLDevice", "newComputePipelineStateWithDescriptor:options:reflection:error:",
         [](Object*, Selector, Object* given, UInteger, Object**, Object** error) -> Object* {
           const PipelineDescriptor& descriptor = as<PipelineDescriptor>(given);
           const std::string entry = descriptor.archive_entry();
           if (descriptor.archive == nullptr || descriptor.archive->text != entry) log_backend_compile();
           const Code& function = *descriptor.function;
           if (static_cast<UInteger>(function.kernel->shared_end - function.kernel->shared_begin) > threadgroup_bytes)
             return failure(error, "Threadgroup memory size exceeds the maximum allowed (32768)");
           if (function.most_threads() > 1024) return failure(error, "A threadgroup has up to 1024 threads");
           return new Code("MTLComputePipelineState", function.module, function.hash, function.kernel);
         });
  define("MTLComputePipelineState", "maxTotalThreadsPerThreadgroup",
         [](Code* self, Selector) { return self->most_threads(); });

  define("+MTLBinaryArchiveDescriptor", "alloc",
         [](Object*, Selector) { return new Archive("MTLBinaryArchiveDescriptor"); });
  define("MTLBinaryArchiveDescriptor", "setUrl:", [](Archive* self, Selector, Object* url) {
    self->text = url != nullptr ? text_of(url, "NSURL") : "";
  });
  define("MTLDevice",
         "newBinaryArchiveWithDescriptor:error:", [](Object*, Selector, Object* descriptor, Object** error) -> Object* {
           const std::string& path = as<Archive>(descriptor).text;
           std::string contents;
           std::getline(std::ifstream(path), contents);
           if (has_fault("archive") || (!path.empty() && !contents.starts_with("archive ")))
             return failure(error, "Invalid archive");
           auto* archive = new Archive("MTLBinaryArchive");
           archive->text = contents;
           return archive;
         });
  define("MTLBinaryArchive",
         "addComputePipelineFunctionsWithDescriptor:error:", [](Archive* self, Selector, Object* descriptor, Object**) {
           self->text = as<PipelineDescriptor>(descriptor).archive_entry();
           log_backend_compile();
           return true;
         });
  define("MTLBinaryArchive", "serializeToURL:error:", [](Archive* self, Selector, Object* url, Object** error) {
    const bool is_written = (std::ofstream(text_of(url, "NSURL")) << self->text << std::flush).good();
    if (!is_written) failure(error, "The archive could not be written");
    return is_written;
  });
}

struct CommandBuffer;

struct Queue : Object {
  Queue() : Object("MTLCommandQueue") {}
  std::deque<shared_ptr<CommandBuffer>> committed;
};

struct CommandBuffer : Object {
  enum Status : UInteger { not_enqueued = 0, scheduled = 3, completed = 4, error = 5 };

  explicit CommandBuffer(Queue* owner) : Object("MTLCommandBuffer"), queue(held<Queue>(owner)) {}

  /// After those that were committed before it.
  void finish() {
    enforce(status != not_enqueued, "waiting for a command buffer that was not committed would never end");
    while (status == scheduled) {
      const shared_ptr<CommandBuffer> next = std::move(queue->committed.front());
      queue->committed.pop_front();
      next->status = has_fault("lost") ? error : completed;
      for (const std::function<void()>& command : std::exchange(next->commands, {})) {
        if (next->status == completed) command();
      }
    }
  }

  shared_ptr<Queue> queue;
  std::vector<std::function<void()>> commands;
  Status status = not_enqueued;
  bool is_encoding = false;
  int polls = 0;
};

struct Encoder : Object {
  struct Binding {
    shared_ptr<Buffer> buffer;
    UInteger offset = 0;
    shared_ptr<char> bytes;
    UInteger length = 0;
  };

  Encoder(std::string_view class_name, CommandBuffer* into) : Object(class_name), owner(held<CommandBuffer>(into)) {
    enforce(!into->is_encoding && into->status == CommandBuffer::not_enqueued,
            "a command buffer takes one encoder at a time, and none once it is committed");
    into->is_encoding = true;
  }
  ~Encoder() override { enforce(owner == nullptr, "a command encoder was released without endEncoding"); }

  CommandBuffer& target() const {
    enforce(owner != nullptr, "a command encoder was used after endEncoding");
    return *owner;
  }

  void bind(UInteger slot, Binding binding) {
    enforce(target().is_encoding && slot < buffer_slots, "there are 31 buffer slots");
    bindings[slot] = std::move(binding);
  }

  void dispatch(Size groups, Size threads) const {
    enforce(groups.height * groups.depth * threads.height * threads.depth == 1, "only grids of one axis are written");
    enforce(pipeline != nullptr && groups.width > 0 && threads.width > 0, "a dispatch needs a pipeline, and threads");
    enforce(threads.width <= pipeline->most_threads(), "a threadgroup is larger than maxTotalThreadsPerThreadgroup");
    enforce(groups.width * threads.width >> 32 == 0, "a thread's position in the grid does not fit in 32 bits");
    std::array<void*, buffer_slots> addresses{};
    std::vector<Binding> used;
    for (std::size_t slot = 0; slot < buffer_slots; ++slot) {
      const auto [least_bytes, alignment] = pipeline->kernel->slots[slot];
      if (alignment == 0) continue;
      const Binding& binding = used.emplace_back(bindings[slot]);
      enforce(binding.offset + least_bytes <= binding.length, "a buffer is not bound, or is shorter than its argument");
      enforce(binding.offset % alignment == 0, "a buffer's offset is not aligned for its argument");
      addresses[slot] = binding.bytes.get() + binding.offset;
    }
    const Launch launch{.groups = static_cast<unsigned>(groups.width),
                        .threads = static_cast<unsigned>(threads.width),
                        .subgroup_width = 32,
                        .flushes_subnormals = true};
    target().commands.push_back(
        [code = pipeline, used, addresses, launch] { run(*code->kernel, addresses.data(), launch); });
  }

  shared_ptr<CommandBuffer> owner;
  shared_ptr<Code> pipeline;
  Binding bindings[buffer_slots];
};

void define_commands() {
  define("MTLDevice", "newCommandQueue", [](Object*, Selector) { return new Queue; });
  define("MTLCommandQueue", "commandBuffer", [](Queue* self, Selector) {
    // Metal blocks when 64 are unfinished.
    if (self->committed.size() >= 64) self->committed.front()->finish();
    return autoreleased(new CommandBuffer(self));
  });
  define("MTLCommandBuffer", "commit", [](CommandBuffer* self, Selector) {
    enforce(!self->is_encoding && self->status == CommandBuffer::not_enqueued,
            "a command buffer is committed once, after its encoder has ended");
    if (!setting("STAND_IN_LOG").empty()) std::printf("committed %zu commands\n", self->commands.size());
    self->status = CommandBuffer::scheduled;
    self->queue->committed.push_back(held<CommandBuffer>(self));
  });
  define("MTLCommandBuffer", "waitUntilCompleted", [](CommandBuffer* self, Selector) { self->finish(); });
  define("MTLCommandBuffer", "status", [](CommandBuffer* self, Selector) {
    if (self->status == CommandBuffer::scheduled && ++self->polls > 2) self->finish();
    return self->status;
  });
  define("MTLCommandBuffer", "error", [](CommandBuffer* self, Selector) {
    return self->status == CommandBuffer::error ? autoreleased(new Text("NSError", "the stand-in failed")) : nullptr;
  });

  constexpr const char *compute = "MTLComputeCommandEncoder", *blit = "MTLBlitCommandEncoder";
  define("MTLCommandBuffer", "computeCommandEncoder",
         [](CommandBuffer* self, Selector) { return autoreleased(new Encoder(compute, self)); });
  define("MTLCommandBuffer", "blitCommandEncoder",
         [](CommandBuffer* self, Selector) { return autoreleased(new Encoder(blit, self)); });
  for (const char* encoder : {compute, blit}) {
    define(encoder, "endEncoding", [](Encoder* self, Selector) {
      self->target().is_encoding = false;
      self->owner.reset();
    });
  }
  define(compute, "setComputePipelineState:", [](Encoder* self, Selector, Object* pipeline) {
    self->pipeline = held<Code>(pipeline);
  });
  define(compute,
         "setBuffer:offset:atIndex:", [](Encoder* self, Selector, Object* given, UInteger offset, UInteger slot) {
           const shared_ptr<Buffer> buffer = held<Buffer>(given);
           enforce(offset < buffer->length, "an offset is not inside its buffer");
           self->bind(slot, {buffer, offset, buffer->memory, buffer->length});
         });
  define(compute,
         "setBytes:length:atIndex:", [](Encoder* self, Selector, const void* bytes, UInteger length, UInteger slot) {
           enforce(length <= 4096, "setBytes takes up to 4096 bytes");
           const shared_ptr<char> copy(static_cast<char*>(std::malloc(length)), std::free);
           std::memcpy(copy.get(), bytes, length);
           self->bind(slot, {nullptr, 0, copy, length});
         });
  define(compute, "dispatchThreadgroups:threadsPerThreadgroup:",
         [](Encoder* self, Selector, Size groups, Size threads) { self->dispatch(groups, threads); });
  define(blit, "copyFromBuffer:sourceOffset:toBuffer:destinationOffset:size:",
         [](Encoder* self, Selector, Object* source, UInteger from, Object* destination, UInteger to, UInteger bytes) {
           const shared_ptr<Buffer> read = held<Buffer>(source), written = held<Buffer>(destination);
           enforce((from | to | bytes) % 4 == 0, "on macOS a copy's offsets and size are multiples of 4");
           enforce(from + bytes <= read->length && to + bytes <= written->length,
                   "a copy goes past the end of a buffer");
           self->target().commands.push_back(
               [=] { std::memcpy(written->memory.get() + to, read->memory.get() + from, bytes); });
         });
}

const bool is_defined = (define_foundation(), define_device(), define_compiler(), define_commands(), true);

}  // namespace

extern "C" Object* MTLCopyAllDevices() {
  static Object* const device = new Object("MTLDevice");
  return new Array(device);
}

}  // namespace stand_in
