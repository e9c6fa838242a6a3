// The real hipRTC compiles each kernel for the device, with one more option, which puts the kernel's
// bitcode beside its machine code. What it makes is kept, since most commits change no kernel.
#include "cache.hpp"
#include "loaded.hpp"

#include <hip/hiprtc.h>

#include <cstring>
#include <map>
#include <mutex>

#define MGX_REAL(function) mgx::real_function<decltype(function)>(#function)

namespace {

struct compilation
{
    mgx::cache_key key{"hiprtc"};
    bool can_be_kept = true;
    std::string code;
};

compilation& compilation_of(hiprtcProgram program)
{
    static std::mutex lock;
    static auto* all = new std::map<hiprtcProgram, compilation>;
    const std::lock_guard<std::mutex> held(lock);
    return (*all)[program];
}

bool names_files(std::string_view option)
{
    return option.substr(0, 2) == "-I" or option.substr(0, 2) == "-i" or
           option.substr(0, 9) == "--include";
}

hiprtcResult compile(hiprtcProgram program, std::vector<const char*> options, std::string& code)
{
    options.insert(options.end(), {"-Xclang", "-fembed-bitcode=bitcode"});
    const auto result = MGX_REAL(hiprtcCompileProgram)(program, options.size(), options.data());
    std::size_t size  = 0;
    if(result != HIPRTC_SUCCESS or MGX_REAL(hiprtcGetCodeSize)(program, &size) != HIPRTC_SUCCESS)
        return result;
    code.resize(size);
    return MGX_REAL(hiprtcGetCode)(program, code.data());
}

// Releases of ROCm differ in which of the parameters are const.
template <class Result, class... Parameters>
auto list_in(Result (*)(Parameters...)) -> std::tuple<Parameters...>;
using texts   = std::tuple_element_t<4, decltype(list_in(hiprtcCreateProgram))>;
using options = std::tuple_element_t<2, decltype(list_in(hiprtcCompileProgram))>;

} // namespace

hiprtcResult hiprtcCreateProgram(
    hiprtcProgram* program, const char* source, const char* name, int count, texts headers, texts paths)
{
    const auto result = MGX_REAL(hiprtcCreateProgram)(program, source, name, count, headers, paths);
    if(result != HIPRTC_SUCCESS)
        return result;
    auto& key = (compilation_of(*program) = {}).key;
    key.add(source).add(name == nullptr ? "" : name).add(std::to_string(count));
    for(int i = 0; i < count; i++)
        key.add(paths[i]).add(headers[i]);
    return result;
}

// Only a real compilation can answer for these names.
hiprtcResult hiprtcAddNameExpression(hiprtcProgram program, const char* expression)
{
    compilation_of(program).can_be_kept = false;
    return MGX_REAL(hiprtcAddNameExpression)(program, expression);
}

hiprtcResult hiprtcCompileProgram(hiprtcProgram program, int count, options given)
{
    auto& [key, can_be_kept, code] = compilation_of(program);
    const char* appended           = std::getenv("HIPRTC_COMPILE_OPTIONS_APPEND");
    key.add(appended == nullptr ? "" : appended);
    for(int i = 0; i < count; i++)
    {
        key.add(given[i]);
        can_be_kept = can_be_kept and not names_files(given[i]);
    }
    if(auto kept = can_be_kept ? mgx::find_in_cache(key) : std::nullopt)
        return code = *kept, HIPRTC_SUCCESS;
    const auto result = compile(program, {given, given + count}, code);
    if(result == HIPRTC_SUCCESS and can_be_kept and not code.empty())
        mgx::keep_in_cache(key, code);
    return result;
}

hiprtcResult hiprtcGetCodeSize(hiprtcProgram program, std::size_t* size)
{
    return *size = compilation_of(program).code.size(), HIPRTC_SUCCESS;
}

hiprtcResult hiprtcGetCode(hiprtcProgram program, char* into)
{
    const auto& code = compilation_of(program).code;
    return std::memcpy(into, code.data(), code.size()), HIPRTC_SUCCESS;
}

hiprtcResult hiprtcDestroyProgram(hiprtcProgram* program)
{
    if(program != nullptr)
        compilation_of(*program) = {};
    return MGX_REAL(hiprtcDestroyProgram)(program);
}
