// Conveniences for LLVM's C interface, which stays the same from release to release.
#pragma once

#include "intrinsics.hpp"

#include <llvm-c/Comdat.h>
#include <llvm-c/Core.h>

#include <string>
#include <vector>

namespace mgx::ir {

using value  = LLVMValueRef;
using values = std::vector<value>;

// Of a function that is one of `intrinsics()`.
inline const std::string prefix = "mgx.";

template <class T, class Next>
std::vector<T> listed(T first, Next next)
{
    std::vector<T> all;
    for(; first != nullptr; first = next(first))
        all.push_back(first);
    return all;
}

inline values functions(LLVMModuleRef m) { return listed(LLVMGetFirstFunction(m), LLVMGetNextFunction); }
inline values globals(LLVMModuleRef m) { return listed(LLVMGetFirstGlobal(m), LLVMGetNextGlobal); }

inline std::vector<LLVMBasicBlockRef> blocks(value function)
{
    return listed(LLVMGetFirstBasicBlock(function), LLVMGetNextBasicBlock);
}

inline values instructions(LLVMBasicBlockRef block)
{
    return listed(LLVMGetFirstInstruction(block), LLVMGetNextInstruction);
}

inline values instructions(value function)
{
    values all;
    for(auto* block : blocks(function))
        for(auto* each : instructions(block))
            all.push_back(each);
    return all;
}

inline std::string name_of(value named)
{
    std::size_t size = 0;
    const char* name = LLVMGetValueName2(named, &size);
    return {name, size};
}

// Empty unless the instruction calls a function by its name.
inline std::string callee_of(value instruction)
{
    const bool is_named = LLVMIsACallInst(instruction) and LLVMIsAFunction(LLVMGetCalledValue(instruction));
    return is_named ? name_of(LLVMGetCalledValue(instruction)) : "";
}

inline bool has_prefix(const std::string& text, const std::string& start) { return text.rfind(start, 0) == 0; }

inline unsigned attribute(const std::string& name)
{
    return LLVMGetEnumAttributeKindForName(name.data(), name.size());
}

inline void add_attribute(value function, const std::string& name)
{
    auto* context = LLVMGetTypeContext(LLVMTypeOf(function));
    auto* made    = LLVMCreateEnumAttribute(context, attribute(name), 0);
    LLVMAddAttributeAtIndex(function, LLVMAttributeFunctionIndex, made);
}

inline const intrinsic* find_intrinsic(const std::string& name)
{
    for(const auto& each : intrinsics())
        if(each.name == name)
            return &each;
    return nullptr;
}

// Adds instructions to a module.
class builder
{
    public:
    explicit builder(LLVMModuleRef edited) : module(edited) {}
    builder(const builder&) = delete;
    ~builder() { LLVMDisposeBuilder(own); }

    operator LLVMBuilderRef() const { return own; }

    void before(value instruction) { LLVMPositionBuilderBefore(own, instruction); }
    value constant(std::uint64_t number) const { return LLVMConstInt(word, number, false); }

    // Calls one of `intrinsics()`. A site gets its number later.
    value call(const intrinsic& called, LLVMTypeRef result, values arguments)
    {
        if(called.behaviour == intrinsic::site)
            arguments.insert(arguments.begin(), constant(0));
        std::vector<LLVMTypeRef> types;
        for(auto* each : arguments)
            types.push_back(LLVMTypeOf(each));
        auto* type      = LLVMFunctionType(result, types.data(), types.size(), false);
        const auto name = prefix + called.name;
        auto* function  = LLVMGetNamedFunction(module, name.c_str());
        if(function == nullptr)
        {
            function = LLVMAddFunction(module, name.c_str(), type);
            add_attribute(function, "nounwind");
            if(called.behaviour == intrinsic::site)
                add_attribute(function, "convergent");
            if(called.behaviour == intrinsic::pure)
                for(const char* each : {"memory", "willreturn"}) // with no value, it is memory(none)
                    add_attribute(function, each);
        }
        return LLVMBuildCall2(own, type, function, arguments.data(), arguments.size(), "");
    }

    value call(const std::string& name, LLVMTypeRef result, values arguments = {})
    {
        return call(*find_intrinsic(name), result, std::move(arguments));
    }

    const LLVMModuleRef module;
    const LLVMContextRef context = LLVMGetModuleContext(module);
    const LLVMTypeRef word       = LLVMInt64TypeInContext(context);
    const LLVMTypeRef byte       = LLVMInt8TypeInContext(context);
    const LLVMTypeRef pointer    = LLVMPointerTypeInContext(context, 0);
    const LLVMTypeRef nothing    = LLVMVoidTypeInContext(context);

    private:
    LLVMBuilderRef own = LLVMCreateBuilderInContext(context);
};

// Replaces what only a device can do, and what the host would do otherwise than a device.
void lower_instructions(builder& edit, value function);

// Gives each group its own shared memory. Returns the bytes that it needs.
std::uint64_t place_shared_memory(builder& edit);

// Whether it has a site of its own.
bool waits_for_lanes(value function);

// For a function into which all others are inlined. Returns whether it has any sites.
bool number_sites(builder& edit, value function);

} // namespace mgx::ir
