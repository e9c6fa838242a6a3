#pragma once

#include <migraphx/errors.hpp>
#include <iosfwd>
#include <vector>

namespace migraphx {
inline namespace MIGRAPHX_INLINE_NS {

constexpr std::size_t max_rank = 16;

class shape
{
    public:
    enum type_t
    {
        float_type
    };

    shape();
    shape(type_t, std::vector<std::size_t> lens);
    shape(type_t, std::vector<std::size_t> lens, std::vector<std::size_t> strides);

    type_t type() const { return float_type; }
    std::string type_string() const { return "float_type"; }
    const std::vector<std::size_t>& lens() const { return m_lens; }
    const std::vector<std::size_t>& strides() const { return m_strides; }
    std::size_t ndim() const { return m_lens.size(); }
    std::size_t elements() const;
    std::size_t bytes() const;
    bool standard() const;
    bool dynamic() const { return false; }
    // Where the i-th element, counted in row-major order, is stored.
    std::size_t index(std::size_t i) const;

    private:
    std::vector<std::size_t> m_lens;
    std::vector<std::size_t> m_strides;
};

bool operator==(const shape& x, const shape& y);
bool operator!=(const shape& x, const shape& y);
std::string to_string(const shape& s);
std::string to_string(const std::vector<std::size_t>& numbers);
std::ostream& operator<<(std::ostream& os, const shape& s);

} // namespace MIGRAPHX_INLINE_NS
} // namespace migraphx
