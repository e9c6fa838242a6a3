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

bool number_sites(builder& edit, value function)
{
    order_shared_accesses(edit, function);
    const auto all = blocks(function);
    numbering sites{edit};
    sites.number_region({all.front()}, {all.begin(), all.end()});
    return sites.count != 0;
}

} // namespace mgx::ir
