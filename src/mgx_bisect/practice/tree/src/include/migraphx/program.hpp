#pragma once

#include <migraphx/target.hpp>
#include <unordered_map>

namespace migraphx {
inline namespace MIGRAPHX_INLINE_NS {

using parameter_map = std::unordered_map<std::string, argument>;

class program
{
    public:
    module* get_main_module() { return &main; }
    const module* get_main_module() const { return &main; }

    std::vector<std::string> get_parameter_names() const;
    shape get_parameter_shape(const std::string& name) const;
    std::vector<shape> get_output_shapes() const;

    // A template, so that only its callers pay for compiling the hash table.
    template <class Map = std::unordered_map<std::string, shape>>
    Map get_parameter_shapes() const
    {
        Map shapes;
        for(const auto& name : get_parameter_names())
            shapes[name] = get_parameter_shape(name);
        return shapes;
    }

    void compile(const target& t, compile_options options = {});
    std::vector<argument> eval(const parameter_map& params) const;
    void finish() const {}

    private:
    module main;
};

std::string to_string(const program& p);
std::ostream& operator<<(std::ostream& os, const program& p);

} // namespace MIGRAPHX_INLINE_NS
} // namespace migraphx
