// The bitcode is from before the device's optimiser and back end. Its address spaces can stay, since
// the host takes them all for its own.
#include "retarget.hpp"

#include "../report.hpp"
#include "cache.hpp"
#include "ir.hpp"

#include <llvm-c/Analysis.h>
#include <llvm-c/BitReader.h>
#include <llvm-c/DebugInfo.h>
#include <llvm-c/TargetMachine.h>
#include <llvm-c/Transforms/PassBuilder.h>

namespace mgx {
namespace {

using namespace ir;

std::string taken(char* message)
{
    const std::string text = message;
    LLVMDisposeMessage(message);
    return text;
}

[[noreturn]] void give_up(const std::string& why)
{
    untestable(("the virtual GPU cannot compile a kernel: " + why.substr(0, why.find('\n'))).c_str());
}

struct host
{
    std::string triple   = taken(LLVMGetDefaultTargetTriple());
    std::string cpu      = taken(LLVMGetHostCPUName());
    std::string features = taken(LLVMGetHostCPUFeatures());
    LLVMTargetMachineRef machine;

    host()
    {
        LLVMTargetRef target = nullptr;
        if(char* error = nullptr; LLVMGetTargetFromTriple(triple.c_str(), &target, &error))
            give_up(error);
        machine = LLVMCreateTargetMachine(target, triple.c_str(), cpu.c_str(), features.c_str(),
                                          LLVMCodeGenLevelLess, LLVMRelocPIC, LLVMCodeModelSmall);
    }
};

const host& this_host()
{
    static const auto* only = new host;
    return *only;
}

void run_passes(LLVMModuleRef module, const char* passes)
{
    auto* options = LLVMCreatePassBuilderOptions();
    LLVMPassBuilderOptionsSetLoopUnrolling(options, false);
    LLVMPassBuilderOptionsSetLoopVectorization(options, false);
    LLVMPassBuilderOptionsSetLoopInterleaving(options, false);
    if(auto* error = LLVMRunPasses(module, passes, this_host().machine, options))
        give_up(LLVMGetErrorMessage(error));
    LLVMDisposePassBuilderOptions(options);
}

void make_internal(value definition)
{
    LLVMSetComdat(definition, nullptr);
    LLVMSetVisibility(definition, LLVMDefaultVisibility);
    LLVMSetLinkage(definition, LLVMInternalLinkage);
}

// Leaves only the kernel and what it uses, and nothing that differs between two compilations.
void isolate(LLVMModuleRef module, value kernel)
{
    for(auto* each : globals(module))
        if(has_prefix(name_of(each), "llvm."))
            LLVMDeleteGlobal(each);
    for(const auto& kind : {functions(module), globals(module)})
        for(auto* each : kind)
            if(each != kernel and not LLVMIsDeclaration(each))
                make_internal(each);
    LLVMSetComdat(kernel, nullptr);
    LLVMSetLinkage(kernel, LLVMExternalLinkage);
    LLVMStripModuleDebugInfo(module);
    LLVMSetSourceFileName(module, "", 0);
    run_passes(module, "globaldce");
}

// The type that a parameter points to, if it is passed by reference.
LLVMTypeRef referred_type(value kernel, unsigned parameter)
{
    auto* found = LLVMGetEnumAttributeAtIndex(kernel, parameter + 1, attribute("byref"));
    return found == nullptr ? nullptr : LLVMGetTypeAttributeValue(found);
}

// By the device's layout, each argument is at the next multiple of its alignment.
std::vector<std::uint64_t> argument_offsets(LLVMModuleRef module, value kernel)
{
    auto* layout = LLVMGetModuleDataLayout(module);
    std::vector<std::uint64_t> offsets;
    std::uint64_t end = 0;
    for(unsigned i = 0; i < LLVMCountParams(kernel); i++)
    {
        auto* referred = referred_type(kernel, i);
        auto* type     = referred == nullptr ? LLVMTypeOf(LLVMGetParam(kernel, i)) : referred;
        auto* stated   = LLVMGetEnumAttributeAtIndex(kernel, i + 1, attribute("align"));
        const std::uint64_t alignment = referred != nullptr and stated != nullptr
                                            ? LLVMGetEnumAttributeValue(stated)
                                            : LLVMABIAlignmentOfType(layout, type);
        offsets.push_back((end + alignment - 1) / alignment * alignment);
        end = offsets.back() + LLVMABISizeOfType(layout, type);
    }
    return offsets;
}

void move_to_host(LLVMModuleRef module)
{
    LLVMSetTarget(module, this_host().triple.c_str());
    auto* layout = LLVMCreateTargetDataLayout(this_host().machine);
    LLVMSetModuleDataLayout(module, layout);
    LLVMDisposeTargetData(layout);
    for(auto* function : functions(module))
    {
        for(const std::string name : {"target-cpu", "target-features"})
            LLVMRemoveStringAttributeAtIndex(function, LLVMAttributeFunctionIndex, name.data(), name.size());
        for(const char* name : {"optnone", "noinline"})
            LLVMRemoveEnumAttributeAtIndex(function, LLVMAttributeFunctionIndex, attribute(name));
        if(not LLVMIsDeclaration(function))
            add_attribute(function, "alwaysinline");
    }
}

// It takes the address of each argument.
value add_entry(builder& edit, value kernel)
{
    auto* pointer = edit.pointer;
    auto* entry   = LLVMAddFunction(edit.module, entry_symbol, LLVMFunctionType(edit.nothing, &pointer, 1, false));
    add_attribute(entry, "nounwind");
    add_attribute(entry, "convergent");
    LLVMPositionBuilderAtEnd(edit, LLVMAppendBasicBlockInContext(edit.context, entry, ""));
    values arguments;
    for(unsigned i = 0; i < LLVMCountParams(kernel); i++)
    {
        auto* index   = edit.constant(i);
        auto* type    = LLVMTypeOf(LLVMGetParam(kernel, i));
        auto* place   = LLVMBuildGEP2(edit, pointer, LLVMGetParam(entry, 0), &index, 1, "");
        auto* address = LLVMBuildLoad2(edit, pointer, place, "");
        arguments.push_back(referred_type(kernel, i) == nullptr ? LLVMBuildLoad2(edit, type, address, "")
                                                                : LLVMBuildPointerCast(edit, address, type, ""));
    }
    LLVMSetFunctionCallConv(kernel, LLVMCCallConv);
    make_internal(kernel);
    LLVMBuildCall2(edit, LLVMGlobalGetValueType(kernel), kernel, arguments.data(), arguments.size(), "");
    LLVMBuildRetVoid(edit);
    return entry;
}

// A device reads and writes at any alignment.
void forget_alignment(value function)
{
    for(auto* each : instructions(function))
    {
        if((LLVMIsALoadInst(each) or LLVMIsAStoreInst(each)) and LLVMGetOrdering(each) == LLVMAtomicOrderingNotAtomic)
            LLVMSetAlignment(each, 1);
        for(unsigned parameter = 1; LLVMIsAMemIntrinsic(each) and parameter <= 2; parameter++)
            LLVMRemoveCallSiteEnumAttribute(each, parameter, attribute("align"));
    }
}

void add_facts(builder& edit, const std::vector<std::uint64_t>& numbers)
{
    values fields;
    for(auto each : numbers)
        fields.push_back(edit.constant(each));
    auto* content = LLVMConstArray2(edit.word, fields.data(), fields.size());
    LLVMSetInitializer(LLVMAddGlobal(edit.module, LLVMTypeOf(content), facts_symbol), content);
}

std::string object_of(LLVMModuleRef module)
{
    char* error                = nullptr;
    LLVMMemoryBufferRef object = nullptr;
    if(LLVMVerifyModule(module, LLVMReturnStatusAction, &error) or
       LLVMTargetMachineEmitToMemoryBuffer(this_host().machine, module, LLVMObjectFile, &error, &object))
        give_up(error);
    const std::string bytes{LLVMGetBufferStart(object), LLVMGetBufferSize(object)};
    LLVMDisposeMemoryBuffer(object);
    return bytes;
}

std::string compile(LLVMModuleRef module, value kernel)
{
    auto facts = argument_offsets(module, kernel);
    move_to_host(module);
    builder edit(module);
    for(auto* function : functions(module))
        lower_instructions(edit, function);
    const auto shared_bytes = place_shared_memory(edit);
    auto* entry             = add_entry(edit, kernel);
    // Each function is simplified before it is inlined, which takes far less time than afterwards.
    run_passes(module, "globaldce,cgscc(inline,function(sroa,early-cse,instsimplify,simplifycfg)),default<O2>");
    // A function is left if it is recursive, as the one is that prints for MIGraphX's assertions.
    for(auto* function : functions(module))
    {
        if(function != entry and waits_for_lanes(function))
            give_up("lanes wait for each other in a function that is recursive, or called through a pointer");
        forget_alignment(function);
    }
    const bool has_sites = number_sites(edit, entry);
    facts.insert(facts.begin(), {shared_bytes, has_sites, facts.size()});
    add_facts(edit, facts);
    return object_of(module);
}

cache_key key_for(std::string_view kind)
{
    return cache_key{kind}.add(this_host().cpu).add(this_host().features);
}

std::string compile(std::string_view bitcode, const std::string& symbol)
{
    auto* context = LLVMContextCreate();
    const auto on_diagnostic = [](LLVMDiagnosticInfoRef diagnostic, void*) {
        if(LLVMGetDiagInfoSeverity(diagnostic) == LLVMDSError)
            give_up(LLVMGetDiagInfoDescription(diagnostic));
    };
    LLVMContextSetDiagnosticHandler(context, on_diagnostic, nullptr);
    auto* buffer         = LLVMCreateMemoryBufferWithMemoryRangeCopy(bitcode.data(), bitcode.size(), "");
    LLVMModuleRef module = nullptr;
    const bool is_read   = not LLVMParseBitcodeInContext2(context, buffer, &module);
    auto* kernel         = is_read ? LLVMGetNamedFunction(module, symbol.c_str()) : nullptr;
    if(kernel == nullptr)
        give_up("its bitcode lacks " + symbol);
    isolate(module, kernel);
    const auto key    = key_for("isolated kernel").add(taken(LLVMPrintModuleToString(module)));
    const auto object = cached(key, [&] { return compile(module, kernel); });
    LLVMDisposeMemoryBuffer(buffer);
    LLVMContextDispose(context);
    return object;
}

} // namespace

std::string retarget(std::string_view bitcode, const std::string& symbol)
{
    return cached(key_for("kernel").add(bitcode).add(symbol), [&] { return compile(bitcode, symbol); });
}

} // namespace mgx
