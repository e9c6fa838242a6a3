// Shared memory is a set of variables in bitcode. Groups run side by side, so each variable becomes
// a place in the memory that the running group was given.
#include "elements.hpp"
#include "ir.hpp"

#include <llvm-c/Target.h>

#include <algorithm>
#include <map>

namespace mgx::ir {
namespace {

constexpr unsigned shared_space = 3;
constexpr std::uint64_t alignment = 64;

using offsets = std::map<value, std::uint64_t>;

value rebuilt(builder& edit, value constant, const offsets& placed);

// The compiler fills a local variable from a constant one, even with a shared address in it.
value local_copy(builder& edit, value variable, const offsets& placed)
{
    auto* content = LLVMIsGlobalConstant(variable) ? LLVMGetInitializer(variable) : nullptr;
    if(content == nullptr)
        return nullptr;
    LLVMSetInitializer(variable, nullptr); // since it may hold its own address
    auto* made = rebuilt(edit, content, placed);
    LLVMSetInitializer(variable, content);
    if(made == nullptr)
        return nullptr;
    auto* copy = LLVMBuildAlloca(edit, LLVMTypeOf(content), "");
    LLVMBuildStore(edit, made, copy);
    return LLVMBuildPointerCast(edit, copy, LLVMTypeOf(variable), "");
}

value aggregate_of(builder& edit, LLVMTypeRef type, const values& parts)
{
    auto* whole = LLVMGetPoison(type);
    for(unsigned i = 0; i < parts.size(); i++)
        whole = LLVMGetTypeKind(type) == LLVMVectorTypeKind
                    ? LLVMBuildInsertElement(edit, whole, parts[i], edit.constant(i), "")
                    : LLVMBuildInsertValue(edit, whole, parts[i], i, "");
    return whole;
}

// The same value from instructions, or null if it does not depend on a shared variable.
value rebuilt(builder& edit, value constant, const offsets& placed)
{
    auto* type = LLVMTypeOf(constant);
    if(const auto found = placed.find(constant); found != placed.end())
    {
        auto* offset = edit.constant(found->second);
        auto* start  = edit.call("shared.memory", edit.pointer);
        return LLVMBuildPointerCast(edit, LLVMBuildGEP2(edit, edit.byte, start, &offset, 1, ""), type, "");
    }
    if(LLVMIsAGlobalVariable(constant))
        return local_copy(edit, constant, placed);
    const bool is_aggregate =
        LLVMIsAConstantStruct(constant) or LLVMIsAConstantArray(constant) or LLVMIsAConstantVector(constant);
    if(not is_aggregate and not LLVMIsAConstantExpr(constant))
        return nullptr;
    values operands;
    bool depends = false;
    for(int i = 0; i < LLVMGetNumOperands(constant); i++)
    {
        auto* operand = rebuilt(edit, LLVMGetOperand(constant, i), placed);
        depends       = depends or operand != nullptr;
        operands.push_back(operand == nullptr ? LLVMGetOperand(constant, i) : operand);
    }
    if(not depends)
        return nullptr;
    if(is_aggregate)
        return aggregate_of(edit, type, operands);
    const auto opcode = LLVMGetConstOpcode(constant);
    if(opcode == LLVMGetElementPtr)
        return LLVMBuildGEP2(edit, LLVMGetGEPSourceElementType(constant), operands[0], operands.data() + 1, operands.size() - 1, "");
    if(operands.size() == 1)
        return LLVMBuildCast(edit, opcode, operands[0], type, "");
    if(opcode != LLVMAdd and opcode != LLVMSub)
        not_covered("this kernel's arithmetic on shared addresses");
    return LLVMBuildBinOp(edit, opcode, operands[0], operands[1], "");
}

} // namespace

std::uint64_t place_shared_memory(builder& edit)
{
    auto variables = globals(edit.module);
    // One that has no definition gets its size from the launch, so it lies after the others.
    std::stable_partition(variables.begin(), variables.end(), [](value each) { return not LLVMIsDeclaration(each); });
    offsets placed;
    std::uint64_t bytes = 0;
    for(auto* each : variables)
    {
        if(LLVMGetPointerAddressSpace(LLVMTypeOf(each)) != shared_space)
            continue;
        placed[each]    = bytes;
        const auto size = LLVMABISizeOfType(LLVMGetModuleDataLayout(edit.module), LLVMGlobalGetValueType(each));
        bytes += (size + alignment - 1) / alignment * alignment;
    }
    for(auto* function : placed.empty() ? values{} : functions(edit.module))
    {
        const auto all = instructions(function);
        for(auto* instruction : all)
            for(int i = 0; i < LLVMGetNumOperands(instruction); i++)
            {
                edit.before(all.front());
                if(auto* operand = rebuilt(edit, LLVMGetOperand(instruction, i), placed))
                    LLVMSetOperand(instruction, i, operand);
            }
    }
    // If anything still names a variable, the kernel then fails to link.
    for(const auto& [variable, offset] : placed)
    {
        LLVMSetInitializer(variable, nullptr);
        LLVMSetComdat(variable, nullptr);
        LLVMSetLinkage(variable, LLVMExternalLinkage);
    }
    return bytes;
}

} // namespace mgx::ir
