// What a kernel that is compiled for the host calls. It includes no standard header, so that kernels compile quickly.
#pragma once

namespace stand_in {

/// Of the thread that is running.
struct Place {
  unsigned local_id, group_id, group_size, group_count, subgroup_width;
};
extern Place place;

void barrier();

// The whole subgroup calls each of these together.

/// Replaces a value of up to 8 bytes by the one that `lane` gave.
void shuffle(void* value, unsigned bytes, unsigned lane);
bool any(bool condition);

enum class Unit { mfma, wmma_gfx11, wmma_gfx12, simdgroup };
enum class Element { float16, bfloat16, int8 };
/// sums[i, j] += a[i, k] * b[k, j], given this lane's registers of each.
void multiply(Unit unit, Element element, int depth, const void* a, const void* b, void* sums);

/// Moves this lane's two elements of a simdgroup_matrix to or from threadgroup memory.
void move_block(void* elements, unsigned element_bytes, void* memory, unsigned long pitch, bool transposes,
                bool stores);

template <class T>
T shuffled(T value, unsigned lane) {
  shuffle(&value, sizeof(value), lane);
  return value;
}

/// The memory that a kernel reaches through one of Metal's buffer slots.
struct Slot {
  unsigned least_bytes, alignment;
};

/// What a compiled source exports for each of its kernels, under the name stand_in_NAME.
struct Kernel {
  void (*run)(void* const* arguments);
  unsigned most_threads;
  char *shared_begin, *shared_end;
  /// Those that the kernel does not use are zero.
  Slot slots[31];
};

/// HIP's `extern __shared__` array.
extern char dynamic_shared[] __asm__("stand_in_dynamic_shared");

}  // namespace stand_in

// Workgroups run one after another, so shared arrays are static. The linker gives their section's bounds.
#define STAND_IN_SHARED static __attribute__((section("stand_in_shared")))
extern "C" __attribute__((weak)) char __start_stand_in_shared[], __stop_stand_in_shared[];
