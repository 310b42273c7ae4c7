// An NVIDIA driver whose memory is the host's. It runs no kernel, but refuses what a real one would: code for another
// card, too much shared memory, and a stream or event of another card.
//
// STAND_IN_CARDS lists the cards, each as "capability compute_units shared_bytes largest_cluster". With STAND_IN_MPS
// set, they are shared through MPS. STAND_IN_VERSION is the driver's, such as 13000.
#include <elf.h>

#include <algorithm>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <deque>
#include <sstream>
#include <string_view>

namespace {

enum Result { success = 0, invalid_value = 1, invalid_context = 201, no_binary_for_gpu = 209, invalid_handle = 400 };

/// It is its own primary context.
struct Card {
  int ordinal, capability, compute_units, shared_bytes, largest_cluster;
  int retained = 0;
};

/// A stream, an event or a module.
struct Owned {
  Card* card;
};

struct LaunchConfig {
  unsigned grid[3], block[3], shared_bytes;
  Owned* stream;
};

std::deque<Card> cards;
thread_local Card* current = nullptr;
Card* last_card = nullptr;
Owned* last_stream = nullptr;

template <class T, class Value>
Result give(T* place, Value value) {
  *place = value;
  return success;
}

Result create(Owned** made) { return current == nullptr ? invalid_context : give(made, new Owned{current}); }

/// The handles up to 2 are the current card's default streams.
Card* card_of(Owned* handle) { return reinterpret_cast<std::uintptr_t>(handle) <= 2 ? current : handle->card; }

Result check_own(Owned* handle) { return card_of(handle) == current ? success : invalid_handle; }

Result copy(void* to, const void* from, std::size_t bytes, Owned* stream) {
  std::memcpy(to, from, bytes);
  return check_own(stream);
}

/// Machine code runs within its own generation, and PTX on any later card, unless its target ends in "a".
bool runs_on(const Card& card, const char* image) {
  if (std::string_view(image).starts_with(ELFMAG)) {
    const auto* header = reinterpret_cast<const Elf64_Ehdr*>(image);
    const int capability = header->e_flags >> (header->e_ident[EI_ABIVERSION] >= 8 ? 8 : 0) & 0xff;
    return capability / 10 == card.capability / 10 && capability <= card.capability;
  }
  int capability = 0;
  char suffix = 0;
  const char* target = std::strstr(image, ".target sm_");
  if (target == nullptr || std::sscanf(target, ".target sm_%d%c", &capability, &suffix) != 2) return false;
  return suffix == 'a' ? capability == card.capability : capability <= card.capability;
}

Result launch(Owned* function, const LaunchConfig& config) {
  if (config.grid[0] == 0 || static_cast<int>(config.shared_bytes) > current->shared_bytes) return invalid_value;
  last_card = current;
  last_stream = config.stream;
  return std::max(check_own(function), check_own(config.stream));
}

}  // namespace

extern "C" {

// For the tests.
int last_launch_card() { return last_card->ordinal; }
void* last_launch_stream() { return last_stream; }
int retained_contexts(int card) { return cards[card].retained; }
void* stream_on(int card) { return new Owned{&cards[card]}; }

Result cuInit(unsigned) {
  std::istringstream text(std::getenv("STAND_IN_CARDS"));
  for (Card card{}; text >> card.capability >> card.compute_units >> card.shared_bytes >> card.largest_cluster;) {
    card.ordinal = static_cast<int>(cards.size());
    cards.push_back(card);
  }
  return success;
}
Result cuDriverGetVersion(int* version) { return give(version, std::atoi(std::getenv("STAND_IN_VERSION"))); }
Result cuGetErrorString(Result, const char** text) { return give(text, "the stand-in refused"); }
Result cuDeviceGetCount(int* count) { return give(count, cards.size()); }
Result cuDeviceGet(int* device, int ordinal) { return give(device, ordinal); }
Result cuDeviceGetName(char* name, int, int) { return copy(name, "Stand-in", 9, nullptr); }
Result cuDeviceGetUuid_v2(char* uuid, int device) {
  std::memset(uuid, device + 1, 16);
  return success;
}
Result cuDeviceTotalMem_v2(std::size_t* bytes, int) { return give(bytes, std::size_t{16} << 30); }

Result cuDeviceGetAttribute(int* value, int attribute, int device) {
  const Card& card = cards[device];
  if (attribute == 16) return give(value, card.compute_units);
  if (attribute == 75) return give(value, card.capability / 10);
  if (attribute == 76) return give(value, card.capability % 10);
  if (attribute == 97) return give(value, card.shared_bytes);
  if (attribute == 133) return give(value, std::getenv("STAND_IN_MPS") != nullptr);
  return invalid_value;
}

Result cuDevicePrimaryCtxRetain(Card** context, int device) {
  ++cards[device].retained;
  return give(context, &cards[device]);
}
Result cuDevicePrimaryCtxRelease_v2(int device) { return --cards[device].retained >= 0 ? success : invalid_context; }
Result cuCtxGetCurrent(Card** context) { return give(context, current); }
Result cuCtxSetCurrent(Card* context) { return give(&current, context); }
Result cuCtxGetDevice(int* device) { return current == nullptr ? invalid_context : give(device, current->ordinal); }
Result cuStreamGetCtx(Owned* stream, Card** context) { return give(context, card_of(stream)); }

Result cuMemAlloc_v2(void** pointer, std::size_t bytes) { return give(pointer, std::aligned_alloc(256, bytes)); }
Result cuMemAllocHost_v2(void** pointer, std::size_t bytes) { return cuMemAlloc_v2(pointer, bytes); }
Result cuMemFree_v2(void* pointer) {
  std::free(pointer);
  return success;
}
Result cuMemcpyHtoDAsync_v2(void* to, const void* from, std::size_t bytes, Owned* stream) {
  return copy(to, from, bytes, stream);
}
Result cuMemcpyDtoHAsync_v2(void* to, const void* from, std::size_t bytes, Owned* stream) {
  return copy(to, from, bytes, stream);
}

Result cuModuleLoadData(Owned** module, const char* image) {
  return runs_on(*current, image) ? create(module) : no_binary_for_gpu;
}
Result cuModuleGetFunction(Owned** function, Owned* module, const char*) { return give(function, module); }
Result cuFuncSetAttribute(Owned*, int attribute, int value) {
  return attribute == 8 && value > current->shared_bytes ? invalid_value : success;
}
Result cuOccupancyMaxPotentialClusterSize(int* size, Owned*, const LaunchConfig*) {
  return give(size, current->largest_cluster);
}

Result cuLaunchKernel(Owned* function, unsigned workgroups, unsigned, unsigned, unsigned threads, unsigned, unsigned,
                      unsigned shared_bytes, Owned* stream, void**, void**) {
  return launch(function, {{workgroups, 1, 1}, {threads, 1, 1}, shared_bytes, stream});
}
Result cuLaunchKernelEx(const LaunchConfig* config, Owned* function, void**, void**) {
  return current->capability >= 90 ? launch(function, *config) : invalid_value;
}

Result cuStreamCreate(Owned** stream, unsigned) { return create(stream); }
Result cuEventCreate(Owned** event, unsigned) { return create(event); }
Result cuEventRecord(Owned* event, Owned* stream) { return event->card == card_of(stream) ? success : invalid_handle; }

// With no work ever pending, these have nothing to do.
#define SUCCEEDS(name) \
  Result name() { return success; }
SUCCEEDS(cuCtxSynchronize)
SUCCEEDS(cuEventDestroy_v2)
SUCCEEDS(cuEventQuery)
SUCCEEDS(cuEventSynchronize)
SUCCEEDS(cuGraphDestroy)
SUCCEEDS(cuGraphExecDestroy)
SUCCEEDS(cuGraphInstantiateWithFlags)
SUCCEEDS(cuGraphLaunch)
SUCCEEDS(cuModuleUnload)
SUCCEEDS(cuStreamBeginCapture_v2)
SUCCEEDS(cuStreamDestroy_v2)
SUCCEEDS(cuStreamEndCapture)
SUCCEEDS(cuStreamSynchronize)
SUCCEEDS(cuStreamWaitEvent)
SUCCEEDS(cuTensorMapEncodeIm2col)
SUCCEEDS(cuTensorMapEncodeTiled)

// Under the name libnvrtc.so.13, this is an NVRTC 13 that lists its architectures and compiles nothing.
int nvrtcVersion(int* major, int* minor) { return give(major, 13) + give(minor, 0); }
int nvrtcGetNumSupportedArchs(int* count) { return give(count, 2); }
int nvrtcGetSupportedArchs(int* capabilities) { return give(capabilities, 75) + give(capabilities + 1, 90); }

}  // extern "C"
