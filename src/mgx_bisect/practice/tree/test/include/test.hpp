#pragma once

#include <cstdio>
#include <cstdlib>
#include <fnmatch.h>
#include <string>
#include <vector>

namespace test {

struct failure
{
};

struct test_case
{
    const char* name;
    void (*body)();
};

inline std::vector<test_case> cases;
inline bool quiet = false;

inline void say(const std::string& line)
{
    if(not quiet)
        std::puts(line.c_str());
    std::fflush(stdout);
}

inline void expect(bool holds, const char* text, const char* file, int line)
{
    if(holds)
        return;
    say(std::string(file) + ":" + std::to_string(line) + ":\n    FAILED: " + text);
    throw failure{};
}

// Any other exception is left to abort the process, as in MIGraphX.
inline bool passes(const test_case& c)
{
    say(std::string("[   RUN    ] ") + c.name);
    try
    {
        c.body();
    }
    catch(const failure&)
    {
        say(std::string("[  FAILED  ] ") + c.name + ": Test failure");
        return false;
    }
    say(std::string("[ COMPLETE ] ") + c.name);
    return true;
}

inline int run_matching(const std::string& pattern, std::vector<std::string>& failed)
{
    int ran = 0;
    for(const auto& c : cases)
    {
        if(fnmatch(pattern.c_str(), c.name, 0) != 0)
            continue;
        ran++;
        if(not passes(c))
            failed.push_back(c.name);
    }
    if(ran == 0)
    {
        say("[  ERROR   ] Test case '" + pattern + "' not found.");
        failed.push_back(pattern);
    }
    return ran;
}

inline void run_patterns(const std::vector<std::string>& patterns)
{
    std::vector<std::string> failed;
    int ran = 0;
    for(const auto& pattern : patterns)
        ran += run_matching(pattern, failed);
    say("[==========] " + std::to_string(ran) + " tests ran");
    if(failed.empty())
        return;
    say("[  FAILED  ] " + std::to_string(failed.size()) + " tests failed");
    for(const auto& name : failed)
        say("[  FAILED  ] " + name);
    std::exit(1);
}

inline void run(int argc, const char* argv[])
{
    std::vector<std::string> patterns;
    for(const auto& arg : std::vector<std::string>(argv + 1, argv + argc))
    {
        if(arg == "--list")
        {
            for(const auto& c : cases)
                say(c.name);
            return;
        }
        if(arg == "--quiet")
            quiet = true;
        else if(arg != "--continue")
            patterns.push_back(arg);
    }
    run_patterns(patterns.empty() ? std::vector<std::string>{"*"} : patterns);
}

} // namespace test

#define EXPECT(...) test::expect(static_cast<bool>(__VA_ARGS__), #__VA_ARGS__, __FILE__, __LINE__)

#define TEST_CASE(name)                                                                         \
    static void name();                                                                         \
    [[maybe_unused]] static const bool name##_added = (test::cases.push_back({#name, name}), true); \
    static void name()
