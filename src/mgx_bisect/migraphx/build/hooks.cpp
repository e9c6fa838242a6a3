// Linked into each binary of a slice, to log what a replay looks for and does not find.
// The linker's --wrap sends the binary's calls here, so MIGraphX's own code stays as it is.
#include <exception>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#define HOOK extern "C" __attribute__((visibility("hidden")))

static void note(const char* event, const char* text)
{
    const char* path = getenv("MGX_SLICE_LOG");
    if(FILE* log = path ? fopen(path, "a") : nullptr)
    {
        fprintf(log, "%s %s\n", event, text);
        fclose(log);
    }
}

// A pass may swallow the exception for an operator that is missing.
extern "C" [[noreturn]] void __real___cxa_throw(void*, void*, void (*)(void*));
HOOK void __wrap___cxa_throw(void* thrown, void* type, void (*destroy)(void*))
{
    try
    {
        __real___cxa_throw(thrown, type, destroy);
    }
    catch(const std::exception& e)
    {
        note("thrown", e.what());
        throw;
    }
}

// How libstdc++ throws for a key that a map lacks.
extern "C" __attribute__((weak)) void __real__ZSt20__throw_out_of_rangePKc(const char*);
HOOK void __wrap__ZSt20__throw_out_of_rangePKc(const char* what)
{
    note("out-of-range", what);
    __real__ZSt20__throw_out_of_rangePKc(what);
}

// For a function such as has_op(const std::string&). A string starts with a pointer to its text.
#define QUERY(symbol)                                      \
    extern "C" bool __real_##symbol(const char* const*);   \
    HOOK bool __wrap_##symbol(const char* const* name)     \
    {                                                      \
        const bool found = __real_##symbol(name);          \
        if(not found)                                      \
            note("asked", *name);                          \
        return found;                                      \
    }

// For a function that no object of the slice defines.
#define TRAP(symbol, name)     \
    HOOK void symbol()         \
    {                          \
        note("called", name);  \
        _exit(125);            \
    }
