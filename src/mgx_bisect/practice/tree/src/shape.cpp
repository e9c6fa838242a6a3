#include <migraphx/shape.hpp>
#include <ostream>

namespace migraphx {
inline namespace MIGRAPHX_INLINE_NS {

constexpr std::size_t max_elements = 1000000000;

void throw_error(const char* file, int line, const char* function, const std::string& message)
{
    throw exception(std::string(file) + ":" + std::to_string(line) + ": " + function + ": " +
                    message.substr(0, max_message));
}

static std::vector<std::size_t> packed_strides(const std::vector<std::size_t>& lens)
{
    std::vector<std::size_t> strides = lens;
    std::size_t stride               = 1;
    for(std::size_t d = lens.size(); d-- > 0; stride *= lens[d])
        strides[d] = stride;
    return strides;
}

shape::shape() = default;

shape::shape(type_t t, std::vector<std::size_t> lens) : shape(t, lens, packed_strides(lens)) {}

shape::shape(type_t, std::vector<std::size_t> lens, std::vector<std::size_t> strides)
    : m_lens(lens), m_strides(strides)
{
    if(lens.size() != strides.size() or ndim() > max_rank or elements() > max_elements)
        MIGRAPHX_THROW("Invalid shape: " + to_string(*this));
}

std::size_t shape::elements() const
{
    std::size_t n = m_lens.empty() ? 0 : 1;
    for(auto len : m_lens)
        n *= len;
    return n;
}

std::size_t shape::bytes() const
{
    return elements() == 0 ? 0 : (index(elements() - 1) + 1) * sizeof(float);
}

bool shape::standard() const { return m_strides == packed_strides(m_lens); }

std::size_t shape::index(std::size_t i) const
{
    std::size_t offset = 0;
    for(std::size_t d = ndim(); d-- > 0; i /= m_lens[d])
        offset += i % m_lens[d] * m_strides[d];
    return offset;
}

bool operator==(const shape& x, const shape& y)
{
    return x.lens() == y.lens() and x.strides() == y.strides();
}

bool operator!=(const shape& x, const shape& y) { return not(x == y); }

std::string to_string(const std::vector<std::size_t>& numbers)
{
    std::string text;
    for(auto n : numbers)
        text += (text.empty() ? "" : ", ") + std::to_string(n);
    return "{" + text + "}";
}

std::string to_string(const shape& s)
{
    return s.type_string() + ", " + to_string(s.lens()) + ", " + to_string(s.strides());
}

std::ostream& operator<<(std::ostream& os, const shape& s) { return os << to_string(s); }

} // namespace MIGRAPHX_INLINE_NS
} // namespace migraphx
