// Devices, arrays, lists and files.
#include <map>
#include <mutex>

#include "api/dlpack.hpp"
#include "c/arguments.hpp"
#include "runtime/context.hpp"
#include "warploom/io.hpp"

using namespace warploom;
using namespace warploom::c;

namespace {

const warploom_device_info* info_of(Device device) {
  static std::mutex mutex;
  static auto& described = *new std::map<const runtime::Context*, warploom_device_info>;
  const DeviceInfo& info = device.info();
  const warploom_device_info description{device.str().c_str(), info.name.c_str(),        info.backend.c_str(),
                                         info.driver.c_str(),  info.memory_bytes,        info.max_buffer_bytes,
                                         info.is_gpu,          info.capabilities.float64};
  const std::lock_guard lock(mutex);
  return &described.try_emplace(&device.context(), description).first->second;
}

}  // namespace

warploom_status warploom_device_count(size_t* count) {
  return guarded(__func__, [&] { *count = devices().size(); }, count);
}

warploom_status warploom_device_at(size_t position, const warploom_device_info** info) {
  const auto body = [&] {
    const std::vector<Device> all = devices();
    require(position < all.size(), "there is no device at position {}; there are {}", position, all.size());
    *info = info_of(all[position]);
  };
  return guarded(__func__, body, info);
}

warploom_status warploom_device_find(const char* device, const warploom_device_info** info) {
  return guarded(__func__, [&] { *info = info_of(device_of(device)); }, info);
}

warploom_status warploom_set_default_device(const char* device) {
  return guarded(__func__, [&] { set_default_device(text_of(device, "the device")); });
}

warploom_status warploom_synchronize(const char* device) {
  return guarded(__func__, [&] { synchronize(device_of(device)); });
}

warploom_status warploom_memory_stats(const char* device, int64_t* in_use, int64_t* cached) {
  const auto body = [&] {
    const MemoryStats stats = memory_stats(device_of(device));
    *in_use = stats.in_use;
    *cached = stats.cached;
  };
  return guarded(__func__, body, in_use, cached);
}

warploom_status warploom_empty_cache(const char* device) {
  return guarded(__func__, [&] { empty_cache(device_of(device)); });
}

warploom_status warploom_array_from_host(const void* data, size_t bytes, const char* dtype, const int64_t* shape,
                                         size_t ndim, const char* device, warploom_array** result) {
  const auto body = [&] {
    require(ndim <= max_ndim, "an array has at most {} axes; got {}", max_ndim, ndim);
    const Shape lengths(span_of(shape, ndim, "the shape"));
    const auto elements = span_of(static_cast<const std::byte*>(data), bytes, "the data");
    give(Array::from_bytes(elements, lengths, parse_dtype(text_of(dtype, "the dtype")), device_of(device)), result);
  };
  return guarded(__func__, body, result);
}

warploom_status warploom_array_to_host(const warploom_array* x, void* data, size_t bytes) {
  return guarded(__func__,
                 [&] { array_of(x, "x").copy_to_host(span_of(static_cast<std::byte*>(data), bytes, "the data")); });
}

warploom_status warploom_array_to_device(const warploom_array* x, const char* device, warploom_array** result) {
  return guarded(__func__, [&] { give(array_of(x, "x").to(device_of(device)), result); }, result);
}

warploom_status warploom_array_slice(const warploom_array* x, int32_t axis, int64_t start, int64_t stop, int64_t step,
                                     warploom_array** result) {
  return guarded(__func__, [&] { give(array_of(x, "x").slice(axis, start, stop, step), result); }, result);
}

warploom_status warploom_array_share(const warploom_array* x, warploom_array** result) {
  return guarded(__func__, [&] { give(array_of(x, "x"), result); }, result);
}

void warploom_array_free(warploom_array* x) { delete x; }

size_t warploom_array_ndim(const warploom_array* x) { return x == nullptr ? 0 : x->array.ndim(); }
const int64_t* warploom_array_shape(const warploom_array* x) {
  return x == nullptr ? nullptr : x->array.shape().begin();
}
const int64_t* warploom_array_strides(const warploom_array* x) {
  return x == nullptr ? nullptr : x->array.strides().begin();
}
int64_t warploom_array_nbytes(const warploom_array* x) { return x == nullptr ? 0 : x->array.nbytes(); }
const char* warploom_array_dtype(const warploom_array* x) {
  // The names are literals, so they end in a zero.
  return x == nullptr ? nullptr : to_string(x->array.dtype()).data();
}
const char* warploom_array_device(const warploom_array* x) {
  return x == nullptr ? nullptr : x->array.device().str().c_str();
}

warploom_status warploom_array_from_dlpack(DLManagedTensorVersioned* tensor, warploom_array** result) {
  using api::dlpack::Versioned;
  auto release = [](Versioned* managed) {
    if (managed->deleter != nullptr) managed->deleter(managed);
  };
  std::unique_ptr<Versioned, decltype(release)> owner(reinterpret_cast<Versioned*>(tensor));
  const auto body = [&] {
    const Versioned& managed = required(owner.get(), "the tensor");
    give(api::dlpack::borrow(managed, std::move(owner)), result);
  };
  return guarded(__func__, body, result);
}

warploom_status warploom_array_to_dlpack(const warploom_array* x, DLManagedTensorVersioned** tensor) {
  const auto body = [&] {
    const Array& array = array_of(x, "x");
    const Device device = array.device();
    require<Unsupported>(!device.info().offline && api::dlpack::shares_memory(device),
                         "to_dlpack: memory on {} cannot be shared; move the array to cpu", device);
    api::dlpack::prepare_to_lend(array);
    if (device.backend() == "cpu" || device.backend() == "metal") {
      synchronize(device);
    } else {
      device.context().driver().order_before(nullptr);
    }
    *tensor = reinterpret_cast<DLManagedTensorVersioned*>(api::dlpack::lend(array));
  };
  return guarded(__func__, body, tensor);
}

size_t warploom_list_size(const warploom_list* list) { return list == nullptr ? 0 : list->entries.size(); }

const char* warploom_list_name(const warploom_list* list, size_t position) {
  return position < warploom_list_size(list) ? list->entries[position].first.c_str() : nullptr;
}

const warploom_array* warploom_list_at(const warploom_list* list, size_t position) {
  const bool exists = position < warploom_list_size(list) && list->entries[position].second.array.defined();
  return exists ? &list->entries[position].second : nullptr;
}

const warploom_array* warploom_list_find(const warploom_list* list, const char* name) {
  for (size_t i = 0; name != nullptr && i < warploom_list_size(list); ++i) {
    if (list->entries[i].first == name) return warploom_list_at(list, i);
  }
  return nullptr;
}

void warploom_list_free(warploom_list* list) { delete list; }

warploom_status warploom_load(const char* path, const char* device, warploom_array** result) {
  return guarded(__func__, [&] { give(load(text_of(path, "the path"), device_of(device)), result); }, result);
}

warploom_status warploom_save(const char* path, const warploom_array* x) {
  return guarded(__func__, [&] { save(text_of(path, "the path"), array_of(x, "x")); });
}

warploom_status warploom_load_dict(const char* path, const char* device, warploom_list** result) {
  const auto body = [&] {
    warploom_list list;
    for (const auto& [name, x] : load_dict(text_of(path, "the path"), device_of(device)))
      list.entries.push_back({name, {x}});
    *result = new warploom_list(std::move(list));
  };
  return guarded(__func__, body, result);
}

warploom_status warploom_save_dict(const char* path, const warploom_argument* arrays, size_t count) {
  return guarded(__func__, [&] {
    NamedArrays named;
    for (const auto& [name, value] : keywords_of("save_dict", arrays, count)) {
      require(std::holds_alternative<Array>(value), "save_dict: '{}' is not an array", name);
      named.emplace(name, std::get<Array>(value));
    }
    save_dict(text_of(path, "the path"), named);
  });
}
