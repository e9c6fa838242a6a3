#include <migraphx/module.hpp>

namespace migraphx {
inline namespace MIGRAPHX_INLINE_NS {

constexpr std::size_t max_instructions = 100000;

static const operator_table parameter_table{"@param", 0, nullptr, nullptr};
static const operator_table return_table{"@return", 0, nullptr, nullptr};

static shape shape_of(const operation& op, const std::vector<instruction_ref>& args)
{
    std::vector<shape> inputs(args.size());
    for(std::size_t i = 0; i < args.size(); i++)
        inputs[i] = args[i]->get_shape();
    return op.compute_shape(inputs);
}

module::module() = default;

module::module(const module& other)
{
    for(auto ins : other.body)
    {
        body.push_back(new instruction(*ins));
        for(auto& input : body.back()->arguments)
            input = body[other.position(input)];
    }
}

module& module::operator=(module other)
{
    body.swap(other.body);
    return *this;
}

module::~module()
{
    for(auto ins : body)
        delete ins;
}

instruction_ref module::add_parameter(const std::string& name, const shape& s)
{
    body.push_back(new instruction{{&parameter_table, {"parameter", name.c_str()}}, s, {}});
    return body.back();
}

instruction_ref module::add_return(std::vector<instruction_ref> args)
{
    body.push_back(new instruction{{&return_table, {}}, {}, args});
    return body.back();
}

instruction_ref module::add_instruction(const operation& op, std::vector<instruction_ref> args)
{
    return insert_instruction(nullptr, op, args);
}

instruction_ref module::insert_instruction(instruction_ref before,
                                           const operation& op,
                                           std::vector<instruction_ref> args)
{
    if(size() >= max_instructions)
        MIGRAPHX_THROW("Module is too large");
    auto ins = new instruction{op, shape_of(op, args), args};
    body.insert(body.begin() + position(before), ins);
    return ins;
}

void module::replace_instruction(instruction_ref ins,
                                 const operation& op,
                                 std::vector<instruction_ref> args)
{
    ins->op = op;
    ins->arguments.swap(args);
    update_shapes();
}

void module::replace_instruction(instruction_ref ins, instruction_ref replacement)
{
    for(auto user : body)
        for(auto& input : user->arguments)
            if(input == ins)
                input = replacement;
    update_shapes();
}

void module::remove_instruction(instruction_ref ins)
{
    body.erase(body.begin() + position(ins));
    delete ins;
}

std::vector<instruction_ref> module::instructions(std::size_t budget) const
{
    auto first = body;
    while(first.size() > budget)
        first.pop_back();
    return first;
}

std::vector<instruction_ref> module::users(instruction_ref ins) const
{
    std::vector<instruction_ref> found;
    for(auto user : body)
        for(auto input : user->arguments)
            if(input == ins)
                found.push_back(user);
    return found;
}

std::vector<instruction_ref> module::get_returns() const
{
    if(body.empty())
        return {};
    if(body.back()->op.table == &return_table)
        return body.back()->arguments;
    return {body.back()};
}

std::size_t module::position(instruction_ref ins) const
{
    std::size_t i = 0;
    while(i < size() and body[i] != ins)
        i++;
    return i;
}

void module::update_shapes()
{
    for(auto ins : body)
        if(ins->op.table->compute_shape != nullptr)
            ins->result = shape_of(ins->op, ins->arguments);
}

static std::string label(const module& m, instruction_ref ins)
{
    if(ins->op.table == &parameter_table)
        return ins->op.attr.word;
    return "@" + std::to_string(m.position(ins));
}

static std::string call(const module& m, instruction_ref ins)
{
    if(ins->op.table == &parameter_table)
        return "@param:" + ins->op.attr.word;
    std::string inputs;
    for(auto input : ins->arguments)
        inputs += (inputs.empty() ? "" : ",") + label(m, input);
    return to_string(ins->op) + "(" + inputs + ")";
}

std::string to_string(const module& m)
{
    std::string text;
    for(auto ins : m.instructions())
    {
        text += label(m, ins) + " = " + call(m, ins);
        if(ins->op.table != &return_table)
            text += " -> " + to_string(ins->result);
        text += "\n";
    }
    return text;
}

bool operator==(const module& x, const module& y) { return to_string(x) == to_string(y); }

} // namespace MIGRAPHX_INLINE_NS
} // namespace migraphx
