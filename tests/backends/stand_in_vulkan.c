// Stands in front of the Vulkan loader, to which it is linked and which serves every other function. It counts some
// calls, fails, stalls or drops others on request, and can pass the software driver off as a discrete GPU.
#define _GNU_SOURCE
#include <dlfcn.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>
#include <vulkan/vulkan_core.h>

#define REAL(name) ((PFN_##name)dlsym(RTLD_NEXT, #name))

int submissions, barriers, dispatches, allocations, live_allocations;
int stalls_pipelines;
_Atomic int stalled_threads;
size_t cache_bytes_given;
VkResult submission_failure, wait_failure, allocation_failure, pipeline_failure;

void vkGetPhysicalDeviceProperties(VkPhysicalDevice device, VkPhysicalDeviceProperties* properties) {
  REAL(vkGetPhysicalDeviceProperties)(device, properties);
  const char* name = getenv("STAND_IN_DISCRETE");
  if (!name) return;
  properties->deviceType = VK_PHYSICAL_DEVICE_TYPE_DISCRETE_GPU;
  strcpy(properties->deviceName, name);
}

VkResult vkQueueSubmit(VkQueue queue, uint32_t count, const VkSubmitInfo* work, VkFence fence) {
  ++submissions;
  return submission_failure ? submission_failure : REAL(vkQueueSubmit)(queue, count, work, fence);
}

VkResult vkGetFenceStatus(VkDevice device, VkFence fence) {
  return wait_failure ? wait_failure : REAL(vkGetFenceStatus)(device, fence);
}

void vkCmdPipelineBarrier(VkCommandBuffer commands, VkPipelineStageFlags from, VkPipelineStageFlags to,
                          VkDependencyFlags flags, uint32_t count, const VkMemoryBarrier* memory, uint32_t buffer_count,
                          const VkBufferMemoryBarrier* buffers, uint32_t image_count,
                          const VkImageMemoryBarrier* images) {
  if (getenv("STAND_IN_NO_BARRIERS")) return;
  barriers += to != VK_PIPELINE_STAGE_HOST_BIT;
  REAL(vkCmdPipelineBarrier)(commands, from, to, flags, count, memory, buffer_count, buffers, image_count, images);
}

void vkCmdDispatch(VkCommandBuffer commands, uint32_t x, uint32_t y, uint32_t z) {
  ++dispatches;
  REAL(vkCmdDispatch)(commands, x, y, z);
}

VkResult vkAllocateMemory(VkDevice device, const VkMemoryAllocateInfo* request, const VkAllocationCallbacks* allocator,
                          VkDeviceMemory* memory) {
  if (allocation_failure) return allocation_failure;
  ++allocations;
  ++live_allocations;
  return REAL(vkAllocateMemory)(device, request, allocator, memory);
}

void vkFreeMemory(VkDevice device, VkDeviceMemory memory, const VkAllocationCallbacks* allocator) {
  --live_allocations;
  REAL(vkFreeMemory)(device, memory, allocator);
}

VkResult vkCreatePipelineCache(VkDevice device, const VkPipelineCacheCreateInfo* contents,
                               const VkAllocationCallbacks* allocator, VkPipelineCache* cache) {
  cache_bytes_given += contents->initialDataSize;
  return REAL(vkCreatePipelineCache)(device, contents, allocator, cache);
}

VkResult vkCreateComputePipelines(VkDevice device, VkPipelineCache cache, uint32_t count,
                                  const VkComputePipelineCreateInfo* requests, const VkAllocationCallbacks* allocator,
                                  VkPipeline* pipelines) {
  stalled_threads += stalls_pipelines;
  while (stalls_pipelines) usleep(10000);
  if (pipeline_failure) return pipeline_failure;
  return REAL(vkCreateComputePipelines)(device, cache, count, requests, allocator, pipelines);
}
