// On a device the lanes of a wave move in step. Here each runs by itself up to the next site, so
// this adds sites wherever the difference could show, and numbers all in the order that a wave
// would come to them.
#include "ir.hpp"

#include <algorithm>
#include <map>
#include <set>
#include <utility>

namespace mgx::ir {
namespace {

using block     = LLVMBasicBlockRef;
using block_set = std::set<block>;

std::vector<block> successors(block from)
{
    auto* branch = LLVMGetBasicBlockTerminator(from);
    std::vector<block> all;
    for(unsigned i = 0; i < LLVMGetNumSuccessors(branch); i++)
        all.push_back(LLVMGetSuccessor(branch, i));
    return all;
}

bool is_site(value instruction)
{
    const auto callee = callee_of(instruction);
    return has_prefix(callee, prefix) and
           find_intrinsic(callee.substr(prefix.size()))->behaviour == intrinsic::site;
}

value add_site_before(builder& edit, value instruction)
{
    edit.before(instruction);
    return edit.call("wave.barrier", edit.nothing);
}

// The addresses that are worked out from that of the group's shared memory.
std::set<value> shared_addresses(value function)
{
    values pending;
    for(auto* each : instructions(function))
        if(callee_of(each) == prefix + "shared.memory")
            pending.push_back(each);
    std::set<value> found;
    while(not pending.empty())
    {
        auto* address = pending.back();
        pending.pop_back();
        if(not found.insert(address).second)
            continue;
        for(auto* use : listed(LLVMGetFirstUse(address), LLVMGetNextUse))
            if(auto* user = LLVMGetUser(use); LLVMIsAGetElementPtrInst(user) or LLVMIsACastInst(user) or
                                              LLVMIsAPHINode(user) or LLVMIsASelectInst(user))
                pending.push_back(user);
    }
    return found;
}

constexpr unsigned reads = 1, writes = 2;

unsigned access_of(value instruction, const std::set<value>& shared)
{
    const auto has = [&](int operand, unsigned access) {
        return shared.count(LLVMGetOperand(instruction, operand)) != 0 ? access : 0;
    };
    if(LLVMIsALoadInst(instruction))
        return has(0, reads);
    if(LLVMIsAStoreInst(instruction))
        return has(1, writes);
    if(LLVMIsAAtomicRMWInst(instruction) or LLVMIsAAtomicCmpXchgInst(instruction))
        return has(0, writes);
    return LLVMIsAMemIntrinsic(instruction) ? has(0, writes) | has(1, reads) : 0;
}

// A wave needs no barrier between writing shared memory and reading it, or the other way round.
void order_shared_accesses(builder& edit, value function)
{
    const auto shared = shared_addresses(function);
    std::map<block, unsigned> on_entry; // the accesses that may have come since the last site
    for(bool has_grown = not shared.empty(); std::exchange(has_grown, false);)
        for(auto* each : blocks(function))
        {
            unsigned earlier = on_entry[each];
            for(auto* instruction : instructions(each))
            {
                const unsigned access = access_of(instruction, shared);
                const bool conflicts  = ((access & reads) != 0 and (earlier & writes) != 0) or
                                       ((access & writes) != 0 and (earlier & reads) != 0);
                if(conflicts)
                    add_site_before(edit, instruction);
                earlier = (conflicts or is_site(instruction) ? 0 : earlier) | access;
            }
            for(auto* next : successors(each))
            {
                has_grown = has_grown or (earlier & ~on_entry[next]) != 0;
                on_entry[next] |= earlier;
            }
        }
}

// What a wave may have done since its last barrier, or its last write to shared memory.
struct stretch
{
    static constexpr unsigned many = 5;

    unsigned shared_reads = 0; // up to `many`, which any loop of reads comes to
    bool loads_global     = false;
    bool crosses_lanes    = false;

    bool outlasts_reads() const
    {
        return shared_reads != 0 and loads_global and (shared_reads < many or crosses_lanes);
    }

    void pass(value instruction, unsigned access)
    {
        if((access & writes) != 0 or callee_of(instruction) == prefix + "s.barrier")
            *this = {};
        else if(access != 0)
            shared_reads = std::min(shared_reads + 1, many);
        else if(LLVMIsALoadInst(instruction))
            loads_global = true;
        else if(is_site(instruction))
            crosses_lanes = true;
    }

    // Returns whether that changes it.
    bool include(const stretch& other)
    {
        const bool grows = other.shared_reads > shared_reads or other.loads_global > loads_global or
                           other.crosses_lanes > crosses_lanes;
        shared_reads = std::max(shared_reads, other.shared_reads);
        loads_global |= other.loads_global;
        crosses_lanes |= other.crosses_lanes;
        return grows;
    }
};

// MIGraphX's scans and reductions read totals from shared memory, load their next inputs, and
// overwrite the totals with no barrier. On a device that takes so long that the other waves have
// read them by then. A tile that is overwritten straight after many reads is still left to race.
void pause_after_loads(builder& edit, value function)
{
    const auto shared = shared_addresses(function);
    std::map<block, stretch> on_entry;
    std::set<value> late_writes;
    for(bool has_grown = not shared.empty(); std::exchange(has_grown, false);)
        for(auto* each : blocks(function))
        {
            stretch since = on_entry[each];
            for(auto* instruction : instructions(each))
            {
                const unsigned access = access_of(instruction, shared);
                late_writes.erase(instruction);
                if((access & writes) != 0 and since.outlasts_reads())
                    late_writes.insert(instruction);
                since.pass(instruction, access);
            }
            for(auto* next : successors(each))
                has_grown = on_entry[next].include(since) or has_grown;
        }
    for(auto* write : late_writes)
    {
        edit.before(write);
        edit.call("pause", edit.nothing);
    }
}

// Tarjan's algorithm, within a region. The first block of a component is the one it is entered by.
class components
{
    public:
    components(const std::vector<block>& starts, const block_set& within) : region(within)
    {
        for(auto* start : starts)
            if(region.count(start) != 0 and order.count(start) == 0)
                visit(start);
        std::reverse(found.begin(), found.end());
    }

    std::vector<std::vector<block>> found; // each before those that it leads to

    private:
    std::size_t visit(block at)
    {
        const std::size_t own = order.size(), depth = stack.size();
        std::size_t lowest = order[at] = own;
        stack.push_back(at);
        for(auto* next : successors(at))
            if(region.count(next) != 0)
                lowest = std::min(lowest, order.count(next) != 0 ? order[next] : visit(next));
        if(lowest == own)
        {
            found.emplace_back(stack.begin() + depth, stack.end());
            stack.resize(depth);
            for(auto* done : found.back())
                order[done] = -1;
        }
        return lowest;
    }

    const block_set& region;
    std::map<block, std::size_t> order;
    std::vector<block> stack;
};

class numbering
{
    public:
    builder& edit;
    std::uint64_t count = 0;

    void number_region(const std::vector<block>& starts, const block_set& region)
    {
        for(const auto& component : components(starts, region).found)
        {
            auto* head        = component.front();
            const auto next   = successors(head);
            const auto before = count;
            for(auto* each : instructions(head))
                if(is_site(each))
                    number(each);
            number_region(next, {component.begin() + 1, component.end()});
            const bool is_loop = component.size() > 1 or std::count(next.begin(), next.end(), head) != 0;
            // No lane starts a round of a loop while another is still in the last one.
            if(is_loop and count != before)
                number(add_site_before(edit, after_phis(head)));
        }
    }

    private:
    void number(value site) { LLVMSetOperand(site, 0, edit.constant(++count)); }

    static value after_phis(block of)
    {
        auto* instruction = LLVMGetFirstInstruction(of);
        while(LLVMIsAPHINode(instruction))
            instruction = LLVMGetNextInstruction(instruction);
        return instruction;
    }
};

} // namespace

bool waits_for_lanes(value function)
{
    const auto all = instructions(function);
    return std::any_of(all.begin(), all.end(), is_site);
}

bool number_sites(builder& edit, value function)
{
    pause_after_loads(edit, function);
    order_shared_accesses(edit, function);
    const auto all = blocks(function);
    numbering sites{edit};
    sites.number_region({all.front()}, {all.begin(), all.end()});
    return sites.count != 0;
}

} // namespace mgx::ir
