#pragma once

#include <cstdint>
#include <memory>
#include <string>

#include "backends/entry_points.hpp"

// The parts of Metal and Foundation that are used. They are reached by name through the Objective-C runtime, so that
// building needs no Apple SDK. The headings and the constants have metal-cpp's names, by which a test checks them.
namespace warploom::backends::metal {

/// Any Objective-C object. A message to null does nothing, and returns zero.
using Id = void*;
using Integer = std::intptr_t;
using UInteger = std::uintptr_t;

struct Size {
  UInteger width;
  UInteger height = 1;
  UInteger depth = 1;
};

struct OperatingSystemVersion {
  Integer major;
  Integer minor = 0;
  Integer patch = 0;
};

enum Constants : UInteger {
  utf8_string_encoding = 4,
  gpu_family_apple7 = 1007,
  language_version3_1 = 196609,
  pipeline_option_none = 0,
  resource_storage_mode_shared = 0,
  resource_storage_mode_private = 32,
  command_buffer_status_completed = 4,
  command_buffer_status_error = 5,
};

struct Selector {
  /// objc_msgSend, which must be called with the method's own signature.
  void (*send)();
  void* name;
};

template <class Signature>
class Method;

template <class Result, class... Parameters>
class Method<Result(Parameters...)> {
 public:
  Method(Selector selector) : selector_(selector) {}

  Result operator()(Id receiver, Parameters... arguments) const {
    return reinterpret_cast<Result (*)(Id, void*, Parameters...)>(selector_.send)(receiver, selector_.name,
                                                                                  arguments...);
  }

 private:
  Selector selector_;
};

struct Runtime : EntryPoints {
  using EntryPoints::EntryPoints;

  void (*send)() = entry("objc_msgSend");
  void* (*register_selector)(const char* name) = entry("sel_registerName");
  Id (*find_class)(const char* name) = entry("objc_lookUpClass");
  void* (*push_pool)() = entry("objc_autoreleasePoolPush");
  void (*pop_pool)(void* pool) = entry("objc_autoreleasePoolPop");

  Selector method(const char* name) const { return {send, register_selector(name)}; }
};

/// The caller owns what a selector that starts with "new" or "alloc" returns. Other results last as long as the
/// innermost AutoreleasePool.
struct Api : Runtime {
  Api(const SharedLibrary& framework, const SharedLibrary& runtime);

  /// The caller owns the array.
  Id (*copy_all_devices)() = nullptr;

  // NS::Object
  Method<Id()> alloc = method("alloc");
  Method<Id()> init = method("init");
  // NS::Referencing
  Method<Id()> retain = method("retain");
  Method<void()> release = method("release");
  // NS::String
  Method<Id(const char*, UInteger)> make_string = method("stringWithCString:encoding:");
  Method<const char*()> characters = method("UTF8String");
  // NS::Array
  Method<Id(Id)> make_array = method("arrayWithObject:");
  Method<UInteger()> count = method("count");
  Method<Id(UInteger)> element = method("objectAtIndex:");
  // NS::URL
  Method<Id(Id)> make_url = method("fileURLWithPath:");
  // NS::Error
  Method<Id()> description = method("localizedDescription");
  // NS::ProcessInfo
  Method<Id()> process = method("processInfo");
  Method<Id()> system_version = method("operatingSystemVersionString");
  Method<bool(OperatingSystemVersion)> system_is_at_least = method("isOperatingSystemAtLeastVersion:");

  // MTL::Device
  Method<Id()> name = method("name");
  Method<bool(Integer)> supports_family = method("supportsFamily:");
  Method<std::uint64_t()> working_set_bytes = method("recommendedMaxWorkingSetSize");
  Method<UInteger()> allocated_bytes = method("currentAllocatedSize");
  Method<UInteger()> max_buffer_bytes = method("maxBufferLength");
  Method<UInteger()> max_shared_bytes = method("maxThreadgroupMemoryLength");
  Method<Id()> new_queue = method("newCommandQueue");
  Method<Id(UInteger, UInteger)> new_buffer = method("newBufferWithLength:options:");
  Method<Id(Id, Id, Id*)> new_library = method("newLibraryWithSource:options:error:");
  Method<Id(Id, Id*)> new_archive = method("newBinaryArchiveWithDescriptor:error:");
  Method<Id(Id, UInteger, Id*, Id*)> new_pipeline =
      method("newComputePipelineStateWithDescriptor:options:reflection:error:");
  // MTL::Resource
  Method<UInteger()> resource_options = method("resourceOptions");
  // MTL::Buffer
  Method<void*()> contents = method("contents");

  // MTL::CompileOptions
  Method<void(bool)> set_fast_math = method("setFastMathEnabled:");
  Method<void(UInteger)> set_language_version = method("setLanguageVersion:");
  // MTL::Library
  Method<Id(Id)> new_function = method("newFunctionWithName:");
  // MTL::ComputePipelineDescriptor
  Method<void(Id)> set_function = method("setComputeFunction:");
  Method<void(Id)> set_archives = method("setBinaryArchives:");
  // MTL::ComputePipelineState
  Method<UInteger()> max_threads = method("maxTotalThreadsPerThreadgroup");
  // MTL::BinaryArchiveDescriptor
  Method<void(Id)> set_url = method("setUrl:");
  // MTL::BinaryArchive
  Method<bool(Id, Id*)> add_pipeline = method("addComputePipelineFunctionsWithDescriptor:error:");
  Method<bool(Id, Id*)> serialize = method("serializeToURL:error:");

  // MTL::CommandQueue
  Method<Id()> command_buffer = method("commandBuffer");
  // MTL::CommandBuffer
  Method<Id()> compute_encoder = method("computeCommandEncoder");
  Method<Id()> blit_encoder = method("blitCommandEncoder");
  Method<void()> commit = method("commit");
  Method<void()> wait_until_completed = method("waitUntilCompleted");
  Method<UInteger()> status = method("status");
  Method<Id()> error = method("error");
  // MTL::CommandEncoder
  Method<void()> end_encoding = method("endEncoding");
  // MTL::ComputeCommandEncoder
  Method<void(Id)> set_pipeline = method("setComputePipelineState:");
  Method<void(Id, UInteger, UInteger)> set_buffer = method("setBuffer:offset:atIndex:");
  Method<void(const void*, UInteger, UInteger)> set_bytes = method("setBytes:length:atIndex:");
  Method<void(Size, Size)> dispatch = method("dispatchThreadgroups:threadsPerThreadgroup:");
  // MTL::BlitCommandEncoder
  Method<void(Id, UInteger, Id, UInteger, UInteger)> copy =
      method("copyFromBuffer:sourceOffset:toBuffer:destinationOffset:size:");
};

/// Throws Unsupported if there is no Metal.
const Api& api();

struct Release {
  void operator()(Id object) const { api().release(object); }
};
using Owned = std::unique_ptr<void, Release>;

/// Metal makes temporary objects in most calls. Outside a pool they would stay until the thread ends.
class AutoreleasePool {
 public:
  AutoreleasePool() : pool_(api().push_pool()) {}
  ~AutoreleasePool() { api().pop_pool(pool_); }
  AutoreleasePool(const AutoreleasePool&) = delete;
  AutoreleasePool& operator=(const AutoreleasePool&) = delete;

 private:
  void* pool_;
};

Owned new_object(const char* class_name);
/// Null unless the text is UTF-8.
Id make_string(const std::string& text);
std::string text_of(Id string);
/// An NSError's message.
std::string reason_of(Id error);

}  // namespace warploom::backends::metal
