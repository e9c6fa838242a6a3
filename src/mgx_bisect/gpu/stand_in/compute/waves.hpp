// What a lane of a running kernel can know, and how it waits for the others.
#pragma once

#include "kernel.hpp"

#include <cstdint>

namespace mgx {

// The device gives a kernel the addresses of these two.
struct dispatch_packet
{
    std::uint16_t header, dimensions, group[3], reserved;
    std::uint32_t grid[3];
    char unused[40];
};

struct implicit_arguments
{
    std::uint32_t full_groups[3];
    std::uint16_t group[3], remainder[3];
    char unused[232];
};

struct work_group
{
    extent id;
    char* shared_memory;
    unsigned wave_size;
    dispatch_packet dispatch;
    implicit_arguments implicit;
};

struct lane
{
    extent id;
    unsigned in_wave;
    const work_group* group;
};

inline thread_local const lane* this_lane __attribute__((tls_model("initial-exec"))) = nullptr;

// What the lanes of a wave have brought to a site.
struct meeting
{
    std::uint64_t present; // a bit for each lane
    std::uint64_t values[64];

    bool has(unsigned lane) const { return lane < 64 and (present >> lane & 1) != 0; }
};

// A site is a place in a kernel where lanes wait. Those at the site with the lowest number go on
// first, so lanes that took different branches come together again, as they do in a wave.
const meeting& meet_wave(std::uint64_t site, std::uint64_t value);
void meet_group(std::uint64_t site);
void pause_wave(std::uint64_t site); // until each other wave has paused, or can go no further
void end_lane(std::uint64_t site);

} // namespace mgx
