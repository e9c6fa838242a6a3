// Linked into the binaries of a build that leaves something out, to log what a replay looks for.
// The linker sends MIGraphX's calls here, so its own code stays as it is. A function's `name`
// parameter is a std::string, which starts with a pointer to its text.
#include <exception>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#define HIDDEN extern "C" __attribute__((visibility("hidden")))
#define EXPORTED extern "C" __attribute__((visibility("default")))

static bool note(const char* event, const char* text)
{
    const char* path = getenv("MGX_LOOKUP_LOG");
    FILE* log        = path ? fopen(path, "a") : nullptr;
    if(log)
        fprintf(log, "%s %s\n", event, text);
    return log and fclose(log) == 0;
}

// A run that cannot tell what it missed must not pass for one that missed nothing.
static void note_or_end(const char* event, const char* text)
{
    if(not note(event, text))
        _exit(125);
}

// A large model loads the same few operators very often.
static bool is_new(const char* name)
{
    static unsigned long long seen[4096];
    unsigned long long hash = 5381;
    while(*name)
        hash = hash * 1099511628211 + *name++;
    return __atomic_exchange_n(&seen[hash % 4096], hash, __ATOMIC_RELAXED) != hash;
}

// Like migraphx::operation, it is returned in memory that the caller provides.
struct operation
{
    ~operation() {}
};

// For load_op. `has` is the registry's own has_op, or else null.
#define LOAD(linkage, hook, real, has)                       \
    extern "C" operation real(const char* const*);           \
    linkage operation hook(const char* const* name)          \
    {                                                        \
        bool (*const holds)(const char* const*) = has;       \
        if(holds and not holds(name))                        \
            note_or_end("denied", *name);                    \
        else if(is_new(*name))                               \
            note("loaded", *name);                           \
        return real(name);                                   \
    }

// For a function such as has_op, after whose denial MIGraphX silently takes another way.
#define QUERY(linkage, hook, real, event)       \
    extern "C" bool real(const char* const*);   \
    linkage bool hook(const char* const* name)  \
    {                                           \
        const bool found = real(name);          \
        if(not found)                           \
            note_or_end(event, *name);          \
        return found;                           \
    }

// For a function that the build lacks, or that would not give the whole library's answer.
#define TRAP(linkage, symbol, name) \
    linkage void symbol()           \
    {                               \
        note("called", name);       \
        _exit(125);                 \
    }

#ifdef WATCH_FAILURES
// A pass may swallow the exception for a name that is missing.
extern "C" [[noreturn]] void __real___cxa_throw(void*, void*, void (*)(void*));
HIDDEN void __wrap___cxa_throw(void* thrown, void* type, void (*destroy)(void*))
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
HIDDEN void __wrap__ZSt20__throw_out_of_rangePKc(const char* what)
{
    note("out-of-range", what);
    __real__ZSt20__throw_out_of_rangePKc(what);
}

// With assertions on, one may end the run before such a key is looked up.
extern "C" void __real___assert_fail(const char*, const char*, unsigned, const char*);
HIDDEN void __wrap___assert_fail(const char* claim, const char* file, unsigned line, const char* in)
{
    note("asserted", claim);
    note("asserted", file);
    __real___assert_fail(claim, file, line, in);
}
#endif
