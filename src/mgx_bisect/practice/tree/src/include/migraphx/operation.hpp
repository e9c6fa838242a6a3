#pragma once

#include <migraphx/argument.hpp>

namespace migraphx {
inline namespace MIGRAPHX_INLINE_NS {

constexpr std::size_t max_inputs = 64;

// No operator here has more than one attribute: a list of numbers, or a word.
struct attribute
{
    attribute() = default;
    attribute(const char* k, const char* w) : key(k), word(w) {}
    attribute(const char* k, std::initializer_list<std::size_t> n) : key(k), numbers(n) {}
    template <class T>
    attribute(const char* k, const std::vector<T>& n) : key(k), numbers(n.begin(), n.end())
    {
    }

    std::string key;
    std::string word;
    std::vector<std::size_t> numbers;
};

struct operator_table
{
    const char* name;
    int cost;
    shape (*compute_shape)(const attribute&, const std::vector<shape>&);
    argument (*compute)(const attribute&, const shape&, const std::vector<argument>&);
};

struct operation
{
    const operator_table* table;
    attribute attr;

    std::string name() const { return table->name; }
    shape compute_shape(const std::vector<shape>& inputs) const;
    argument compute(const shape& output, const std::vector<argument>& args) const;
};

std::string to_string(const operation& op);

} // namespace MIGRAPHX_INLINE_NS
} // namespace migraphx
