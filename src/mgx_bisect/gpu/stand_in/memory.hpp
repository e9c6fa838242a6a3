// The device's memory, which is the host's. Each buffer ends where unmapped memory begins.
#pragma once

#include <algorithm>
#include <cstdint>
#include <cstring>
#include <map>
#include <mutex>
#include <sys/mman.h>

namespace mgx {

// In every byte of fresh memory. Floats of any size read it as NaN.
inline constexpr char poison = char(0xff);

class device_memory
{
    public:
    // Pages that are not poisoned are zero, and cost nothing until they are written.
    void* allocate(std::size_t size, bool poisoned)
    {
        if(size > PTRDIFF_MAX) // as MIGraphX may ask for a dynamic shape; it would wrap around below
            return nullptr;
        const std::size_t used = rounded(size, page);
        const int flags        = MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE;
        void* region           = mmap(nullptr, used + 2 * guard, PROT_NONE, flags, -1, 0);
        if(region == MAP_FAILED)
            return nullptr;
        char* first = static_cast<char*>(region) + guard;
        if(mprotect(first, used, PROT_READ | PROT_WRITE) != 0)
            return munmap(region, used + 2 * guard), nullptr;
        if(poisoned)
        {
            madvise(first, used, MADV_HUGEPAGE); // MIGraphX takes 256 MB for each product it tunes
            std::memset(first, poison, used);
        }
        char* start = first + used - rounded(size, alignment);
        const std::lock_guard<std::mutex> held(lock);
        sizes[start] = size;
        return start;
    }

    bool release(void* start)
    {
        const std::lock_guard<std::mutex> held(lock);
        const auto buffer = sizes.extract(static_cast<const char*>(start));
        if(buffer.empty())
            return false;
        const std::size_t used = rounded(buffer.mapped(), page);
        char* end              = static_cast<char*>(start) + rounded(buffer.mapped(), alignment);
        return munmap(end - used - guard, used + 2 * guard) == 0;
    }

    // The bytes from here to the end of the buffer, or 0 outside any buffer.
    std::size_t left(const void* pointer)
    {
        const std::lock_guard<std::mutex> held(lock);
        const auto* byte = static_cast<const char*>(pointer);
        auto buffer      = sizes.upper_bound(byte);
        if(buffer == sizes.begin() or (--buffer, byte >= buffer->first + buffer->second))
            return 0;
        return buffer->first + buffer->second - byte;
    }

    bool holds(const void* pointer) { return left(pointer) != 0; }

    // Whether the poison is intact just before and after every buffer, where no page can guard it.
    bool has_intact_edges()
    {
        const auto is_poison = [](char byte) { return byte == poison; };
        const std::lock_guard<std::mutex> held(lock);
        return std::all_of(sizes.begin(), sizes.end(), [&](const auto& buffer) {
            const auto [start, size] = buffer;
            const std::size_t before = rounded(size, page) - rounded(size, alignment);
            return std::all_of(start - std::min(before, alignment), start, is_poison) and
                   std::all_of(start + size, start + rounded(size, alignment), is_poison);
        });
    }

    private:
    static constexpr std::size_t page = 4096, alignment = 16, guard = std::size_t{256} << 20;

    static std::size_t rounded(std::size_t size, std::size_t unit)
    {
        return (size + unit - 1) / unit * unit;
    }

    std::mutex lock;
    std::map<const char*, std::size_t> sizes;
};

// Never destroyed, since other libraries free their buffers while the process ends.
inline device_memory& memory()
{
    static auto* only = new device_memory;
    return *only;
}

} // namespace mgx
