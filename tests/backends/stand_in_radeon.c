// Stands in front of the Vulkan loader, and gives memory to RADV's null device, which compiles for a card that is
// absent.
#define _GNU_SOURCE
#include <dlfcn.h>
#include <stdlib.h>
#include <string.h>
#include <vulkan/vulkan_core.h>

static VkDeviceAddress buffers_made;

void vkGetPhysicalDeviceMemoryProperties(VkPhysicalDevice device, VkPhysicalDeviceMemoryProperties* memory) {
  *memory = (VkPhysicalDeviceMemoryProperties){1, {{0xf, 0}}, 1, {{1ULL << 34, VK_MEMORY_HEAP_DEVICE_LOCAL_BIT}}};
}

void vkGetBufferMemoryRequirements(VkDevice device, VkBuffer buffer, VkMemoryRequirements* needs) {
  *needs = (VkMemoryRequirements){256, 256, 1};
}

VkResult vkAllocateMemory(VkDevice device, const VkMemoryAllocateInfo* request, const VkAllocationCallbacks* allocator,
                          VkDeviceMemory* memory) {
  *memory = VK_NULL_HANDLE;
  return VK_SUCCESS;
}

VkResult vkBindBufferMemory(VkDevice device, VkBuffer buffer, VkDeviceMemory memory, VkDeviceSize offset) {
  return VK_SUCCESS;
}

VkResult vkMapMemory(VkDevice device, VkDeviceMemory memory, VkDeviceSize offset, VkDeviceSize size,
                     VkMemoryMapFlags flags, void** address) {
  *address = malloc(size);
  return VK_SUCCESS;
}

static VkDeviceAddress next_address(VkDevice device, const VkBufferDeviceAddressInfo* buffer) {
  return ++buffers_made << 34;
}

PFN_vkVoidFunction vkGetDeviceProcAddr(VkDevice device, const char* name) {
  if (strcmp(name, "vkGetBufferDeviceAddressKHR") == 0) return (PFN_vkVoidFunction)next_address;
  return ((PFN_vkGetDeviceProcAddr)dlsym(RTLD_NEXT, "vkGetDeviceProcAddr"))(device, name);
}
