#include "printing.hpp"

#include "numbers.hpp"

#include <cstdio>
#include <deque>
#include <string>

namespace mgx {
namespace {

struct argument
{
    std::uint64_t bits;
    std::string text;
};

using arguments = std::deque<argument>;

argument take(arguments& left)
{
    const argument first = left.empty() ? argument{} : left.front();
    if(not left.empty())
        left.pop_front();
    return first;
}

// Prints by one conversion, such as "%.*s".
void print_one(std::string conversion, arguments& left)
{
    for(auto star = conversion.find('*'); star != std::string::npos; star = conversion.find('*'))
        conversion.replace(star, 1, std::to_string(int(take(left).bits)));
    const char kind  = conversion.back();
    const auto given = kind == '%' ? argument{} : take(left);
    if(kind == 's')
        std::printf(conversion.c_str(), given.text.c_str());
    else if(std::strchr("aAeEfFgG", kind) != nullptr)
        std::printf(conversion.c_str(), same_bits<double>(given.bits));
    else if(std::strchr("cdiopuxX%", kind) != nullptr)
        std::printf(conversion.c_str(), given.bits);
}

void print(arguments left)
{
    const std::string format = take(left).text;
    flockfile(stdout);
    for(std::size_t at = 0; at < format.size(); at++)
    {
        const auto end = format[at] == '%' ? format.find_first_not_of("-+ #.*0123456789hljzt", at + 1)
                                           : std::string::npos;
        if(end == std::string::npos)
            std::putchar(format[at]);
        else
            print_one(format.substr(at, end + 1 - at), left), at = end;
    }
    funlockfile(stdout);
}

std::uint64_t append(std::uint64_t message, argument added, bool is_last)
{
    auto* all = reinterpret_cast<arguments*>(message);
    all->push_back(std::move(added));
    if(not is_last)
        return message;
    print(std::move(*all));
    delete all;
    return 0;
}

} // namespace

std::uint64_t begin_message() { return reinterpret_cast<std::uint64_t>(new arguments); }

std::uint64_t append_text(std::uint64_t message, const char* text, std::uint64_t size, std::uint64_t is_last)
{
    return append(message, {0, text == nullptr ? "(null)" : std::string{text, strnlen(text, size)}}, is_last != 0);
}

std::uint64_t append_number(std::uint64_t message, std::uint64_t bits, std::uint64_t is_last)
{
    return append(message, {bits, {}}, is_last != 0);
}

} // namespace mgx
