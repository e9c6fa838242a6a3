// Runs the groups of a launch. A group stays on one thread, with a fiber for each lane. Each wave
// goes as far as it can before the next one starts, so that a missing barrier shows.
#include "waves.hpp"

#include "../calls.hpp"
#include "../memory.hpp"
#include "work.hpp"

#include <boost/context/fiber.hpp>

#include <utility>
#include <vector>

namespace mgx {
namespace {

namespace context = boost::context;

constexpr std::size_t most_lanes = 1024, most_shared_bytes = 1 << 20;
// More than a device gives a lane. The odd part spreads the tops of the stacks over the cache.
constexpr std::size_t stack_bytes = (512 << 10) + 5 * 64;
// Groups are handed out in runs of about this many lanes.
constexpr std::size_t lanes_in_a_part = 4096;
constexpr std::uint64_t ended         = ~std::uint64_t{0};

// What keeps a wave from going on. Of a group's waves, those with the least go first.
enum class halt
{
    none,
    pause,
    barrier,
    end
};

struct lane_state : lane
{
    context::fiber fiber; // the lane's while it waits, and the scheduler's while the lane runs
    std::uint64_t site  = 0;
    std::uint64_t value = 0;
    halt halted         = halt::none;
};

// A stack that is already there.
struct given_stack
{
    char* top;
    context::stack_context allocate() const
    {
        context::stack_context stack;
        stack.sp   = top;
        stack.size = stack_bytes;
        return stack;
    }
    void deallocate(context::stack_context&) const {}
};

class group_runner
{
    public:
    meeting met = {};

    void run(const kernel_launch& launch, const work_group& group, extent size, bool backward)
    {
        const std::size_t count = size[0] * size[1] * size[2];
        const std::size_t waves = (count + group.wave_size - 1) / group.wave_size;
        place_lanes(size, group);
        const auto each_wave = [&](auto visit) {
            for(std::size_t turn = 0; turn < waves; turn++)
            {
                const std::size_t first = (backward ? waves - 1 - turn : turn) * group.wave_size;
                visit(&lanes[first], lanes.data() + std::min(first + group.wave_size, count));
            }
        };
        if(launch.code.facts->has_sites == 0)
            return each_wave([&](lane_state* first, lane_state* last) {
                for(; first != last; first++)
                    this_lane = first, launch.code.run_lane(launch.arguments);
            });
        for(std::size_t i = 0; i < count; i++)
            start(i, launch);
        for(halt least = halt::none; least != halt::end;)
        {
            const halt lifted = std::exchange(least, halt::end);
            each_wave([&](lane_state* first, lane_state* last) {
                least = std::min(least, run_to_halt(first, last, lifted));
            });
        }
    }

    char* shared_memory() const { return shared + most_shared_bytes; }

    private:
    void place_lanes(extent size, const work_group& group)
    {
        const std::pair layout{size, &group};
        if(std::exchange(placed, layout) == layout)
            return;
        unsigned i = 0;
        for(unsigned z = 0; z < size[2]; z++)
            for(unsigned y = 0; y < size[1]; y++)
                for(unsigned x = 0; x < size[0]; x++, i++)
                    static_cast<lane&>(lanes[i]) = {{x, y, z}, i % group.wave_size, &group};
    }

    void start(std::size_t index, const kernel_launch& launch)
    {
        auto& state  = lanes[index];
        state.site   = 0;
        state.halted = halt::none;
        // A lane that ended the program early has left a fiber that cannot be unwound.
        new(&state.fiber) context::fiber{
            std::allocator_arg,
            given_stack{stacks + (index + 1) * stack_bytes},
            [&state, &launch](context::fiber&& scheduler) {
                state.fiber = std::move(scheduler);
                launch.code.run_lane(launch.arguments);
                state.site = ended;
                return std::move(state.fiber);
            }};
    }

    // Starts by letting the wave through, if it waits at a halt of the kind that is lifted.
    halt run_to_halt(lane_state* first, lane_state* last, halt lifted)
    {
        for(;; lifted = halt::none)
        {
            const auto by_site = [](const auto& a, const auto& b) { return a.site < b.site; };
            const auto& lowest = *std::min_element(first, last, by_site);
            const auto site    = lowest.site;
            if(site == ended or lowest.halted > lifted)
                return site == ended ? halt::end : lowest.halted;
            met.present = 0;
            for(auto* each = first; each != last; each++)
            {
                met.values[each->in_wave] = each->value;
                met.present |= std::uint64_t{each->site == site} << each->in_wave;
            }
            for(auto* each = first; each != last; each++)
                if(met.has(each->in_wave))
                {
                    this_lane   = each;
                    each->fiber = std::move(each->fiber).resume();
                }
        }
    }

    static char* reserve(std::size_t bytes)
    {
        const int flags = MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE;
        void* start     = mmap(nullptr, bytes, PROT_READ | PROT_WRITE, flags, -1, 0);
        if(start == MAP_FAILED)
            untestable("the host has too little memory for the virtual GPU's lanes");
        madvise(start, bytes, MADV_NOHUGEPAGE);
        return static_cast<char*>(start);
    }

    std::vector<lane_state> lanes{most_lanes};
    std::pair<extent, const work_group*> placed = {};
    char* stacks                                = reserve(most_lanes * stack_bytes);
    // With room on both sides, since a device does not fault for an access outside it.
    char* shared = reserve(3 * most_shared_bytes);
};

thread_local group_runner* this_runner __attribute__((tls_model("initial-exec"))) = nullptr;

group_runner& runner_of(std::size_t worker)
{
    static std::mutex lock;
    static auto* runners = new std::map<std::size_t, group_runner>;
    const std::lock_guard<std::mutex> held(lock);
    return (*runners)[worker];
}

void wait_at(std::uint64_t site, std::uint64_t value, halt halted)
{
    auto& state  = static_cast<lane_state&>(const_cast<lane&>(*this_lane));
    state.site   = site;
    state.value  = value;
    state.halted = halted;
    state.fiber  = std::move(state.fiber).resume();
}

work_group describe(const kernel_launch& launch)
{
    work_group group          = {};
    group.wave_size           = number("MGX_VIRTUAL_WAVEFRONT");
    group.dispatch.dimensions = 3;
    for(int axis = 0; axis < 3; axis++)
    {
        group.dispatch.group[axis] = group.implicit.group[axis] = launch.group[axis];
        group.dispatch.grid[axis]                               = launch.grid[axis];
        group.implicit.full_groups[axis] = launch.grid[axis] / launch.group[axis];
        group.implicit.remainder[axis]   = launch.grid[axis] % launch.group[axis];
    }
    return group;
}

std::size_t groups_along(const kernel_launch& launch, int axis)
{
    return (std::size_t{launch.grid[axis]} + launch.group[axis] - 1) / launch.group[axis];
}

// Gives the group with this number its place in the grid, and returns its size.
extent place(work_group& group, std::size_t number, const kernel_launch& launch)
{
    extent size;
    for(int axis = 0; axis < 3; axis++)
    {
        group.id[axis] = number % groups_along(launch, axis);
        number /= groups_along(launch, axis);
        const std::uint32_t before = group.id[axis] * launch.group[axis];
        size[axis]                 = std::min(launch.group[axis], launch.grid[axis] - before);
    }
    return size;
}

} // namespace

const meeting& meet_wave(std::uint64_t site, std::uint64_t value)
{
    wait_at(site, value, halt::none);
    return this_runner->met;
}

void meet_group(std::uint64_t site) { wait_at(site, 0, halt::barrier); }

void pause_wave(std::uint64_t site) { wait_at(site, 0, halt::pause); }

void end_lane(std::uint64_t) { wait_at(ended, 0, halt::end); }

void run_kernel(const kernel_launch& launch)
{
    const auto& facts        = *launch.code.facts;
    const std::size_t shared = facts.shared_bytes + launch.dynamic_shared_bytes;
    const std::size_t lanes  = launch.group[0] * launch.group[1] * launch.group[2];
    const std::size_t groups = groups_along(launch, 0) * groups_along(launch, 1) * groups_along(launch, 2);
    const std::size_t run    = facts.has_sites != 0 ? 1 : lanes_in_a_part / lanes;
    const bool backward      = property("MGX_VIRTUAL_WAVES") == std::string_view{"backward"};
    const work_group model   = describe(launch);
    if(shared > most_shared_bytes)
        untestable((launch.code.name + " asks for more shared memory than any device has").c_str());
    static std::atomic<bool> recorded{false};
    if(lanes > model.wave_size and (shared != 0 or facts.has_sites != 0) and not recorded.exchange(true))
        record("waves-cooperate");
    run_on_device(launch.code.name, (groups + run - 1) / run, [&](std::size_t part) {
        this_runner         = &runner_of(worker());
        work_group group    = model;
        group.shared_memory = this_runner->shared_memory();
        for(std::size_t number = part * run; number < std::min(groups, (part + 1) * run); number++)
        {
            std::memset(group.shared_memory, poison, shared);
            this_runner->run(launch, group, place(group, number, launch), backward);
        }
    });
}

} // namespace mgx
