#pragma once

#include <migraphx/instruction.hpp>

namespace migraphx {
inline namespace MIGRAPHX_INLINE_NS {

class module
{
    public:
    module();
    module(const module& other);
    module& operator=(module other);
    ~module();

    instruction_ref add_parameter(const std::string& name, const shape& s);
    instruction_ref add_return(std::vector<instruction_ref> args);
    instruction_ref add_instruction(const operation& op, std::vector<instruction_ref> args);
    template <class... Refs>
    instruction_ref add_instruction(const operation& op, instruction_ref first, Refs... rest)
    {
        return insert_instruction(nullptr, op, {first, rest...});
    }

    instruction_ref
    insert_instruction(instruction_ref before, const operation& op, std::vector<instruction_ref> args);
    void replace_instruction(instruction_ref ins, const operation& op, std::vector<instruction_ref> args);
    void replace_instruction(instruction_ref ins, instruction_ref replacement);
    void remove_instruction(instruction_ref ins);

    // A copy, so that a pass can edit the module while it walks at most `budget` instructions.
    std::vector<instruction_ref> instructions(std::size_t budget = -1) const;
    std::vector<instruction_ref> users(instruction_ref ins) const;
    std::vector<instruction_ref> get_returns() const;
    std::size_t position(instruction_ref ins) const;
    std::size_t size() const { return body.size(); }

    private:
    void update_shapes();

    std::vector<instruction_ref> body;
};

std::string to_string(const module& m);
bool operator==(const module& x, const module& y);

} // namespace MIGRAPHX_INLINE_NS
} // namespace migraphx
