// Memory and semaphores that the real Vulkan exports.
#include "support/test.hpp"

#if __has_include(<vulkan/vulkan_core.h>)
#include <cudrive/interop/external.hpp>
#include <cudrive/texture.hpp>

#include "support/process.hpp"
#include "support/rig.hpp"

#include <dlfcn.h>
#include <vulkan/vulkan_core.h>

#include <array>
#include <cstdint>
#include <vector>

// The suite links to no loader.
#define VK(name) reinterpret_cast<PFN_vk##name>(find(instance, "vk" #name))

namespace {
namespace vulkan_test {

using namespace cudrive;

template <class Info>
Info info(VkStructureType type, const void* next = nullptr) {
    Info made{};
    made.sType = type;
    made.pNext = next;
    return made;
}

/// A device with one queue and one command buffer. It is used in a process of its own, whose end
/// frees it all.
struct vulkan {
    static constexpr auto opaque = VK_EXTERNAL_MEMORY_HANDLE_TYPE_OPAQUE_FD_BIT;
    static constexpr unsigned nvidia = 0x10DE;

    bool open() {
        void* loader = dlopen("libvulkan.so.1", RTLD_NOW);
        if (loader == nullptr) return false;
        find = reinterpret_cast<PFN_vkGetInstanceProcAddr>(dlsym(loader, "vkGetInstanceProcAddr"));
        auto program = info<VkApplicationInfo>(VK_STRUCTURE_TYPE_APPLICATION_INFO);
        program.apiVersion = VK_API_VERSION_1_2;
        auto wanted = info<VkInstanceCreateInfo>(VK_STRUCTURE_TYPE_INSTANCE_CREATE_INFO);
        wanted.pApplicationInfo = &program;
        if (VK(CreateInstance)(&wanted, nullptr, &instance) != VK_SUCCESS) return false;

        std::array<VkPhysicalDevice, 16> all{};
        std::uint32_t count = all.size();
        if (VK(EnumeratePhysicalDevices)(instance, &count, all.data()) < 0) return false;
        for (VkPhysicalDevice each : std::span{all}.first(count)) {
            VkPhysicalDeviceProperties properties{};
            VK(GetPhysicalDeviceProperties)(each, &properties);
            if (properties.vendorID == nvidia && physical == nullptr) physical = each;
        }
        if (physical != nullptr) make_device();
        return physical != nullptr;
    }

    void make_device() {
        const float priority = 1;
        auto queues = info<VkDeviceQueueCreateInfo>(VK_STRUCTURE_TYPE_DEVICE_QUEUE_CREATE_INFO);
        queues.queueCount = 1;
        queues.pQueuePriorities = &priority;
        VkPhysicalDeviceTimelineSemaphoreFeatures timelines{
            VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_TIMELINE_SEMAPHORE_FEATURES, nullptr, VK_TRUE};
        const std::array extensions{VK_KHR_EXTERNAL_MEMORY_FD_EXTENSION_NAME,
                                    VK_KHR_EXTERNAL_SEMAPHORE_FD_EXTENSION_NAME};
        auto wanted = info<VkDeviceCreateInfo>(VK_STRUCTURE_TYPE_DEVICE_CREATE_INFO, &timelines);
        wanted.queueCreateInfoCount = 1;
        wanted.pQueueCreateInfos = &queues;
        wanted.enabledExtensionCount = extensions.size();
        wanted.ppEnabledExtensionNames = extensions.data();
        REQUIRE(VK(CreateDevice)(physical, &wanted, nullptr, &device) == VK_SUCCESS);
        VK(GetDeviceQueue)(device, 0, 0, &queue);

        const auto plain =
            info<VkCommandPoolCreateInfo>(VK_STRUCTURE_TYPE_COMMAND_POOL_CREATE_INFO);
        auto one =
            info<VkCommandBufferAllocateInfo>(VK_STRUCTURE_TYPE_COMMAND_BUFFER_ALLOCATE_INFO);
        one.commandBufferCount = 1;
        REQUIRE(VK(CreateCommandPool)(device, &plain, nullptr, &one.commandPool) == VK_SUCCESS);
        REQUIRE(VK(AllocateCommandBuffers)(device, &one, &commands) == VK_SUCCESS);
        const auto begin =
            info<VkCommandBufferBeginInfo>(VK_STRUCTURE_TYPE_COMMAND_BUFFER_BEGIN_INFO);
        REQUIRE(VK(BeginCommandBuffer)(commands, &begin) == VK_SUCCESS);
    }

    /// Allocates memory on the GPU for one of the two, and imports it.
    external_memory share(const context& home, VkBuffer buffer, VkImage image) const {
        VkMemoryRequirements needs{};
        if (buffer != nullptr) VK(GetBufferMemoryRequirements)(device, buffer, &needs);
        if (image != nullptr) VK(GetImageMemoryRequirements)(device, image, &needs);
        VkPhysicalDeviceMemoryProperties kinds{};
        VK(GetPhysicalDeviceMemoryProperties)(physical, &kinds);

        const VkMemoryDedicatedAllocateInfo alone{VK_STRUCTURE_TYPE_MEMORY_DEDICATED_ALLOCATE_INFO,
                                                  nullptr, image, buffer};
        const VkExportMemoryAllocateInfo exportable{VK_STRUCTURE_TYPE_EXPORT_MEMORY_ALLOCATE_INFO,
                                                    &alone, opaque};
        VkMemoryAllocateInfo wanted{VK_STRUCTURE_TYPE_MEMORY_ALLOCATE_INFO, &exportable, needs.size,
                                    0};
        for (unsigned i = kinds.memoryTypeCount; i-- > 0;) {
            const bool local = (kinds.memoryTypes[i].propertyFlags & 1U) != 0;
            if (local && ((needs.memoryTypeBits >> i) & 1U) != 0) wanted.memoryTypeIndex = i;
        }
        VkMemoryGetFdInfoKHR ask{VK_STRUCTURE_TYPE_MEMORY_GET_FD_INFO_KHR, nullptr, nullptr,
                                 opaque};
        REQUIRE(VK(AllocateMemory)(device, &wanted, nullptr, &ask.memory) == VK_SUCCESS);
        REQUIRE((buffer != nullptr
                     ? VK(BindBufferMemory)(device, buffer, ask.memory, 0)
                     : VK(BindImageMemory)(device, image, ask.memory, 0)) == VK_SUCCESS);
        int exported = -1;
        REQUIRE(VK(GetMemoryFdKHR)(device, &ask, &exported) == VK_SUCCESS);
        const external_memory imported{home, exported, needs.size, {.dedicated = true}};
        CHECK(::close(exported) == 0);
        return imported;
    }

    external_semaphore share(const context& home, semaphore_kind kind, VkSemaphore& made) const {
        constexpr auto as = VK_EXTERNAL_SEMAPHORE_HANDLE_TYPE_OPAQUE_FD_BIT;
        const VkSemaphoreTypeCreateInfo type{
            VK_STRUCTURE_TYPE_SEMAPHORE_TYPE_CREATE_INFO, nullptr,
            kind == semaphore_kind::binary ? VK_SEMAPHORE_TYPE_BINARY : VK_SEMAPHORE_TYPE_TIMELINE,
            0};
        const VkExportSemaphoreCreateInfo exportable{VK_STRUCTURE_TYPE_EXPORT_SEMAPHORE_CREATE_INFO,
                                                     &type, as};
        const VkSemaphoreCreateInfo wanted{VK_STRUCTURE_TYPE_SEMAPHORE_CREATE_INFO, &exportable, 0};
        REQUIRE(VK(CreateSemaphore)(device, &wanted, nullptr, &made) == VK_SUCCESS);
        const VkSemaphoreGetFdInfoKHR ask{VK_STRUCTURE_TYPE_SEMAPHORE_GET_FD_INFO_KHR, nullptr,
                                          made, as};
        int exported = -1;
        REQUIRE(VK(GetSemaphoreFdKHR)(device, &ask, &exported) == VK_SUCCESS);
        const external_semaphore imported{home, exported, kind};
        CHECK(::close(exported) == 0);
        return imported;
    }

    /// Records copying `buffer` into `image`, which both have `side` rows of `side` numbers.
    void record_copy(VkBuffer buffer, VkImage image, unsigned side) const {
        auto ready = info<VkImageMemoryBarrier>(VK_STRUCTURE_TYPE_IMAGE_MEMORY_BARRIER);
        ready.dstAccessMask = VK_ACCESS_TRANSFER_WRITE_BIT;
        ready.newLayout = VK_IMAGE_LAYOUT_GENERAL;
        ready.image = image;
        ready.subresourceRange = {VK_IMAGE_ASPECT_COLOR_BIT, 0, 1, 0, 1};
        constexpr VkPipelineStageFlags all = VK_PIPELINE_STAGE_ALL_COMMANDS_BIT;
        VK(CmdPipelineBarrier)(commands, all, all, 0, 0, nullptr, 0, nullptr, 1, &ready);
        const VkBufferImageCopy whole{
            0, 0, 0, {VK_IMAGE_ASPECT_COLOR_BIT, 0, 0, 1}, {}, {side, side, 1}};
        VK(CmdCopyBufferToImage)(commands, buffer, image, VK_IMAGE_LAYOUT_GENERAL, 1, &whole);
        REQUIRE(VK(EndCommandBuffer)(commands) == VK_SUCCESS);
    }

    /// Runs the commands once `timeline` has reached `value`, and then signals `binary`.
    void submit(VkSemaphore timeline, std::uint64_t value, VkSemaphore binary) const {
        auto values =
            info<VkTimelineSemaphoreSubmitInfo>(VK_STRUCTURE_TYPE_TIMELINE_SEMAPHORE_SUBMIT_INFO);
        values.waitSemaphoreValueCount = 1;
        values.pWaitSemaphoreValues = &value;
        const VkPipelineStageFlags all = VK_PIPELINE_STAGE_ALL_COMMANDS_BIT;
        const VkSubmitInfo work{
            VK_STRUCTURE_TYPE_SUBMIT_INFO, &values, 1, &timeline, &all, 1, &commands, 1, &binary};
        REQUIRE(VK(QueueSubmit)(queue, 1, &work, nullptr) == VK_SUCCESS);
    }

    [[nodiscard]] VkBuffer make_buffer(std::size_t bytes) const {
        const VkExternalMemoryBufferCreateInfo shared{
            VK_STRUCTURE_TYPE_EXTERNAL_MEMORY_BUFFER_CREATE_INFO, nullptr, opaque};
        auto wanted = info<VkBufferCreateInfo>(VK_STRUCTURE_TYPE_BUFFER_CREATE_INFO, &shared);
        wanted.size = bytes;
        wanted.usage = VK_BUFFER_USAGE_TRANSFER_SRC_BIT;
        VkBuffer made = nullptr;
        REQUIRE(VK(CreateBuffer)(device, &wanted, nullptr, &made) == VK_SUCCESS);
        return made;
    }

    [[nodiscard]] VkImage make_image(unsigned side) const {
        const VkExternalMemoryImageCreateInfo shared{
            VK_STRUCTURE_TYPE_EXTERNAL_MEMORY_IMAGE_CREATE_INFO, nullptr, opaque};
        const VkImageCreateInfo wanted{VK_STRUCTURE_TYPE_IMAGE_CREATE_INFO,
                                       &shared,
                                       0,
                                       VK_IMAGE_TYPE_2D,
                                       VK_FORMAT_R32_SINT,
                                       {side, side, 1},
                                       1,
                                       1,
                                       VK_SAMPLE_COUNT_1_BIT,
                                       VK_IMAGE_TILING_OPTIMAL,
                                       VK_IMAGE_USAGE_TRANSFER_DST_BIT | VK_IMAGE_USAGE_SAMPLED_BIT,
                                       VK_SHARING_MODE_EXCLUSIVE,
                                       0,
                                       nullptr,
                                       VK_IMAGE_LAYOUT_UNDEFINED};
        VkImage made = nullptr;
        REQUIRE(VK(CreateImage)(device, &wanted, nullptr, &made) == VK_SUCCESS);
        return made;
    }

    PFN_vkGetInstanceProcAddr find = nullptr;
    VkInstance instance = nullptr;
    VkPhysicalDevice physical = nullptr;
    VkDevice device = nullptr;
    VkQueue queue = nullptr;
    VkCommandBuffer commands = nullptr;
};

GPU_TEST("Vulkan copies what a stream wrote into an image that the stream reads, in turn") {
    if (test::not_for_memcheck("the tool cannot follow Vulkan") || test::isolated()) return;
    vulkan vk;
    if (!vk.open()) return test::skip("Vulkan's loader finds no NVIDIA GPU");
    const test::rig r;
    constexpr unsigned side = 256;
    constexpr unsigned count = side * side;
    pinned_buffer<int> sent{r.stream, count};
    pinned_buffer<int> seen{r.stream, count};
    for (unsigned i = 0; i < count; ++i) sent[i] = static_cast<int>(i);
    {
        VkBuffer buffer = vk.make_buffer(sent.size_bytes());
        VkImage image = vk.make_image(side);
        auto x = vk.share(r.gpu, buffer, nullptr).buffer<int>(r.stream, count);
        const auto picture = vk.share(r.gpu, nullptr, image).array<int>({side, side}).level(0);
        VkSemaphore timeline = nullptr;
        VkSemaphore binary = nullptr;
        const auto written = vk.share(r.gpu, semaphore_kind::timeline, timeline);
        const auto copied = vk.share(r.gpu, semaphore_kind::binary, binary);
        vk.record_copy(buffer, image, side);

        launch(r.stream, r.run.dawdle, {}, 50'000'000ULL);
        launch(r.stream, r.run.add, {.grid = side, .block = side}, sent, x, 5, count);
        signal_semaphore(r.stream, written, 3);
        vk.submit(timeline, 3, binary);
        wait_semaphore(r.other, copied);
        copy(r.other, picture, seen);
    }
    r.other.synchronize();
    CHECK(std::ranges::equal(sent, seen, [](int a, int b) { return a + 5 == b; }));
    r.gpu.drain();
}

}  // namespace vulkan_test
}  // namespace

#undef VK
#else
GPU_TEST("Vulkan") {
    test::skip("its headers are not installed");
}
#endif
