// Links retargeted kernels into the process, with LLVM's JIT.
#include "kernel.hpp"

#include "../report.hpp"
#include "ir.hpp"
#include "retarget.hpp"
#include "work.hpp"

#include <llvm-c/ErrorHandling.h>
#include <llvm-c/LLJIT.h>
#include <llvm-c/Target.h>

namespace mgx {
namespace {

constexpr std::size_t longest_name = 80;
constexpr char common_words[]      = " migraphx gpu device launcher ihipStream_t argument shape ";

void require(LLVMErrorRef error)
{
    if(error != nullptr)
        untestable((std::string{"the virtual GPU cannot link a kernel: "} + LLVMGetErrorMessage(error)).c_str());
}

void define(LLVMOrcLLJITRef jit, const std::string& name, void* function)
{
    const LLVMJITSymbolFlags flags{LLVMJITSymbolGenericFlagsExported | LLVMJITSymbolGenericFlagsCallable, 0};
    LLVMOrcCSymbolMapPair symbol{LLVMOrcLLJITMangleAndIntern(jit, name.c_str()),
                                 {reinterpret_cast<LLVMOrcExecutorAddress>(function), flags}};
    require(LLVMOrcJITDylibDefine(LLVMOrcLLJITGetMainJITDylib(jit), LLVMOrcAbsoluteSymbols(&symbol, 1)));
}

// Each kernel has its own, since all define the same names. It finds the C library's mathematics.
LLVMOrcLLJITRef make_jit()
{
    LLVMOrcLLJITRef jit = nullptr;
    require(LLVMOrcCreateLLJIT(&jit, nullptr));
    const auto on_error = [](void*, LLVMErrorRef error) { require(error); };
    LLVMOrcExecutionSessionSetErrorReporter(LLVMOrcLLJITGetExecutionSession(jit), on_error, nullptr);
    for(const auto& each : intrinsics())
        define(jit, ir::prefix + each.name, each.function);
    for(const auto& each : conversions())
        define(jit, each.name, each.function);
    return jit;
}

template <class T>
void look_up(LLVMOrcLLJITRef jit, const char* symbol, T*& found)
{
    LLVMOrcExecutorAddress address = 0;
    require(LLVMOrcLLJITLookup(jit, &address, symbol));
    found = reinterpret_cast<T*>(address);
}

} // namespace

// A built-in kernel is a template of lambdas. Its whole name is unreadable, and has MIGraphX's
// version in it, so this gives only the identifiers that are its own.
std::string kernel_name(const std::string& symbol)
{
    if(not ir::has_prefix(symbol, "_Z"))
        return "the kernel " + symbol;
    std::string name = "the kernel";
    for(std::size_t at = 0; at < symbol.size() and name.size() < longest_name; at++)
    {
        char* start       = nullptr;
        const auto length = std::isdigit(symbol[at]) ? std::strtoul(&symbol[at], &start, 10) : 0;
        if(length == 0 or not std::islower(*start))
            continue;
        at              = start - symbol.data() + length - 1;
        const auto word = " " + std::string{start}.substr(0, length);
        if(not ir::has_prefix(word, " version_") and (name + common_words).find(word + " ") == std::string::npos)
            name += word;
    }
    return name;
}

kernel load_kernel(std::string_view bitcode, const std::string& symbol)
{
    kernel loaded{kernel_name(symbol)};
    run_own_step("the virtual GPU crashed while it compiled " + loaded.name, [&] {
        LLVMInitializeNativeTarget();
        LLVMInitializeNativeAsmPrinter();
        // hipRTC may use the same LLVM, and its errors are the commit's.
        LLVMInstallFatalErrorHandler([](const char* why) {
            untestable((std::string{"the virtual GPU cannot compile a kernel: "} + why).c_str());
        });
        const auto object = retarget(bitcode, symbol);
        auto* jit         = make_jit();
        auto* buffer      = LLVMCreateMemoryBufferWithMemoryRangeCopy(object.data(), object.size(), "kernel");
        require(LLVMOrcLLJITAddObjectFile(jit, LLVMOrcLLJITGetMainJITDylib(jit), buffer));
        look_up(jit, entry_symbol, loaded.run_lane);
        look_up(jit, facts_symbol, loaded.facts);
        LLVMResetFatalErrorHandler();
    });
    return loaded;
}

} // namespace mgx
