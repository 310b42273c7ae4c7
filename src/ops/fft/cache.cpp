#include "ops/fft/cache.hpp"

#include <algorithm>
#include <map>
#include <mutex>

#include "runtime/recording.hpp"

namespace warploom::ops::fft {
namespace {

constexpr std::size_t max_entries = 512;

std::int64_t max_bytes(Device device) { return std::max(device.info().memory_bytes / 32, std::int64_t{16} << 20); }

std::int64_t device_bytes(const Array& table) { return table.nbytes(); }
std::int64_t device_bytes(const auto& /*plan*/) { return 0; }

template <class Key, class Value>
class Cache {
 public:
  /// `make` runs unlocked, as it may use the cache itself.
  static Value get(Device device, const Key& key, const auto& make) {
    std::unique_lock lock(mutex_);
    // Never destroyed: at exit the drivers that own the tables may be gone.
    static auto* caches = new std::map<const runtime::Context*, Cache>;
    Cache& cache = (*caches)[&device.context()];
    if (const auto found = cache.entries_.find(key); found != cache.entries_.end()) {
      found->second.last_use = ++cache.clock_;
      return found->second.value;
    }
    lock.unlock();
    const Value value = make();
    lock.lock();
    cache.insert(key, value, max_bytes(device));
    return value;
  }

 private:
  struct Entry {
    Value value;
    std::uint64_t last_use;
  };

  void insert(const Key& key, const Value& value, std::int64_t byte_limit) {
    if (device_bytes(value) > byte_limit || !entries_.emplace(key, Entry{value, ++clock_}).second) return;
    bytes_ += device_bytes(value);
    while (entries_.size() > max_entries || bytes_ > byte_limit) {
      const auto oldest = std::min_element(entries_.begin(), entries_.end(), [](const auto& a, const auto& b) {
        return a.second.last_use < b.second.last_use;
      });
      bytes_ -= device_bytes(oldest->second.value);
      entries_.erase(oldest);
    }
  }

  static inline std::mutex mutex_;
  std::map<Key, Entry> entries_;
  std::uint64_t clock_ = 0;
  std::int64_t bytes_ = 0;
};

}  // namespace

std::vector<int> cached_split(Device device, const SplitRequest& request) {
  return Cache<SplitRequest, std::vector<int>>::get(device, request, [&] { return plan_split(request); });
}

TilePlan cached_tile(Device device, const TileRequest& request) {
  return Cache<TileRequest, TilePlan>::get(device, request, [&] { return plan_tile(request); });
}

Array cached_table(Device device, Table table, std::vector<std::int64_t> key, const std::function<Array()>& make) {
  const runtime::PausedRecording paused;
  key.push_back(static_cast<int>(table));
  return Cache<std::vector<std::int64_t>, Array>::get(device, key, make);
}

}  // namespace warploom::ops::fft
