// What a test that was copied out of MIGraphX's tree needs in order to run at other commits.
#pragma once

#include <algorithm>
#include <cmath>
#include <csignal>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <fstream>
#include <functional>
#include <initializer_list>
#include <iostream>
#include <iterator>
#include <map>
#include <numeric>
#include <set>
#include <sstream>
#include <string>
#include <string_view>
#include <type_traits>
#include <unordered_map>
#include <vector>

#include <sys/wait.h>
#include <unistd.h>

namespace mgx {

// `assign` can be called only on a pass that has the member.
template <class Pass, class Assign>
void set(Pass& pass, const char* member, Assign assign)
{
    if constexpr(std::is_invocable_v<Assign, Pass&>)
        assign(pass);
    else
        std::cout << "mgx-bisect: " << member << " does not exist at this commit" << std::endl;
}

// MIGraphX's build embeds the tests' models. A case has them as files.
inline auto read_files(std::initializer_list<const char*> names)
{
    static std::map<std::string, std::string> contents;
    std::unordered_map<std::string_view, std::string_view> files;
    for(const char* name : names)
    {
        std::ifstream file(name, std::ios::binary);
        const std::string bytes(std::istreambuf_iterator<char>(file), {});
        files[name] = contents.emplace(name, bytes).first->second;
    }
    return files;
}

} // namespace mgx

#define MGX_SET(type, pass, member, ...) \
    mgx::set(pass, #type "::" #member, [&](auto& mgx_p) -> decltype(void(mgx_p.member)) { mgx_p.member = __VA_ARGS__; })

#if __has_include(<test.hpp>)
#include <test.hpp>
#else

// An installed MIGraphX has no test harness. This one prints the same lines.
namespace test {

struct stop
{
};

inline int failures = 0;

inline auto& cases()
{
    static std::vector<std::pair<std::string, std::function<void()>>> all;
    return all;
}

inline void add_test_case(std::string name, std::function<void()> body)
{
    cases().emplace_back(std::move(name), std::move(body));
}

inline bool check(bool holds, const char* text, const char* file, int line)
{
    if(not holds)
    {
        failures++;
        std::cout << file << ":" << line << ":\n    FAILED: " << text << std::endl;
    }
    return holds;
}

template <class Error = std::exception, class Action>
bool throws(Action action, const std::string& words = "")
{
    try
    {
        action();
    }
    catch(const Error& error)
    {
        return std::string(error.what()).find(words) != std::string::npos;
    }
    return false;
}

template <class A, class B>
bool within_abs(A a, B b, double tolerance = 1e-6)
{
    return std::abs(a - b) < tolerance;
}

inline void run(int argc, const char* argv[])
{
    const std::vector<std::string> wanted(argv + 1, argv + argc);
    const auto has = [&](const std::string& word) {
        return std::count(wanted.begin(), wanted.end(), word) != 0;
    };
    int ran = 0;
    for(const auto& [name, body] : cases())
    {
        if(has("--list"))
            std::cout << name << std::endl;
        if(not wanted.empty() and not has(name))
            continue;
        const int before = failures;
        std::cout << "[   RUN    ] " << name << std::endl;
        try
        {
            body();
        }
        catch(const stop&)
        {
        }
        std::cout << (failures == before ? "[ COMPLETE ] " : "[  FAILED  ] ") << name << std::endl;
        ran++;
    }
    if(not has("--list"))
        std::cout << "[==========] " << ran << " tests ran" << std::endl;
    if(failures != 0)
        std::exit(1);
}

} // namespace test

#define MGX_JOIN_NOW(a, b) a##b
#define MGX_JOIN(a, b) MGX_JOIN_NOW(a, b)
#define CHECK(...) test::check(static_cast<bool>(__VA_ARGS__), #__VA_ARGS__, __FILE__, __LINE__)
#define EXPECT(...) (CHECK(__VA_ARGS__) ? void() : throw test::stop{})
#define TEST_CASE_REGISTER(...) \
    static const bool MGX_JOIN(mgx_added_, __COUNTER__) = (test::add_test_case(#__VA_ARGS__, &__VA_ARGS__), true);
#define TEST_CASE(name) static void name(); TEST_CASE_REGISTER(name) static void name()

#endif

namespace mgx {

// Runs the program with one argument, and gives its status as waitpid does.
inline int run_again(const char* program, const char* argument, int output = STDOUT_FILENO)
{
    const pid_t child = fork();
    if(child == 0)
    {
        dup2(output, STDOUT_FILENO);
        execlp(program, program, argument, static_cast<char*>(nullptr));
        _exit(125);
    }
    int status = 0;
    if(child < 0 or waitpid(child, &status, 0) < 0)
        std::exit(125);
    return status;
}

// Each version of the harness keeps its tests in its own way, but all of them have --list.
inline std::vector<std::string> listed_tests(const char* program)
{
    std::vector<std::string> names;
    if(std::FILE* list = std::tmpfile())
    {
        run_again(program, "--list", fileno(list));
        std::rewind(list);
        for(char line[4096]; std::fgets(line, sizeof(line), list) != nullptr;)
            names.emplace_back(line, std::strcspn(line, "\n"));
        std::fclose(list);
    }
    return names;
}

// In MIGraphX's harness a test that throws ends the program, so each test gets a process here.
// The harness's own --continue does that too, but reports a skipped test as one that passed.
inline int run_apart(int argc, const char* argv[])
{
    std::vector<std::string> names(argv + 1, argv + argc);
    if(names.empty())
        names = listed_tests(argv[0]);
    const std::set<std::string> distinct(names.begin(), names.end());
    const auto is_flag = [](const std::string& word) { return word[0] == '-'; };
    // Tests of two files may have one name, and the harness would select only the first.
    if(names.size() < 2 or distinct.size() < names.size() or
       std::any_of(names.begin(), names.end(), is_flag))
    {
        test::run(argc, argv);
        return 0;
    }
    int worst = 0;
    for(const auto& name : names)
    {
        const int status = run_again(argv[0], name.c_str());
        const int code   = WIFEXITED(status) ? WEXITSTATUS(status) : 128 + WTERMSIG(status);
        if((code >= 125 and code < 128) or code == 128 + SIGKILL) // no verdict on the test
            return code;
        if(WIFSIGNALED(status))
            std::cout << "[  FAILED  ] " << name << ": " << strsignal(WTERMSIG(status)) << std::endl;
        worst = std::max(worst, code);
    }
    return worst;
}

} // namespace mgx
