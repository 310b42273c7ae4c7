#include "core/hash.hpp"

#define XXH_INLINE_ALL
#include <xxhash.h>

namespace warploom {

Fingerprint fingerprint(std::string_view bytes) {
  const XXH128_hash_t hash = XXH3_128bits(bytes.data(), bytes.size());
  return {hash.high64, hash.low64};
}

}  // namespace warploom
