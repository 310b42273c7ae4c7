"""Threads that work together: a histogram in shared memory, made into an op that can be tuned."""

import warploom as wl
from warploom import kernel as k

BINS = 256


@k.kernel
def count_bytes(counts: k.Memory, data: k.Memory) -> None:
    # Atomics on shared memory are far cheaper than on an array, so each workgroup counts by itself first.
    own = k.Shared(BINS, "int32")
    for value in k.loop(k.local_id(), BINS, k.workgroup_size()):
        own[value] = 0
    k.barrier()  # every thread must reach it, so it stands outside `when` and these loops
    for i in k.loop(k.global_id(), data.size, k.group_count() * k.workgroup_size()):
        own.atomic_add(data[i], 1)
    k.barrier()
    for value in k.loop(k.local_id(), BINS, k.workgroup_size()):
        counts.atomic_add(value, own[value])


@k.kernel(workgroup_size=BINS)
def find_median(median: k.Memory, counts: k.Memory) -> None:
    # A scan gives each thread the sum over those before it, and the sum over all.
    value = k.local_id()
    below, total = k.workgroup_exclusive_sum(counts[value])
    with k.when((below <= total // 2) & (total // 2 < below + counts[value])):
        median[0] = value


def byte_histogram(data: wl.Array) -> wl.Array:
    """How often each value occurs in a uint8 array."""
    # A number that affects only speed is a choice, which `wl.tune("byte_histogram")` would time.
    bytes_each = k.choose("user.bytes_each", 64, [16, 64, 256])
    counts = wl.zeros(BINS, dtype="int32", device=data.device)
    count_bytes.launch(-(-data.size // (bytes_each * count_bytes.workgroup_size)), counts, data)
    return counts


op = wl.registry.add(byte_histogram, signature="data: array", example="data=1048576:uint8")

if __name__ == "__main__":
    counts = op((wl.arange(100_000) % 100).astype("uint8"))
    median = wl.empty(1, dtype="int32")
    find_median.launch(1, median, counts)
    print(counts[7].item(), counts[100].item(), median.item())
