// Makes a program from the words that `encoding.py` writes. It goes before `runner.cpp`, and like
// that it keeps to interfaces that every MIGraphX from rocm-6.1.0 on has.
//
//   file       operators LIST(NAME) module
//   module     (entry | module NAME BYPASS module)... end
//   entry      parameter LINE ID NAME shape | place LINE ID | return LINE ID LIST(ID)
//              | literal LINE ID shape (given LIST(NUMBER) | random SEED LEAST LIMIT)
//              | instruction LINE ID operator LIST(ID) LIST(MODULE) LIST(shape)
//   operator   NAME LIST(KEY IS_EMPTY value)
//
// A LIST is a count and then its items. A shape and a value each start with the name of their form.
#include <migraphx/instruction.hpp>
#include <migraphx/make_op.hpp>
#include <migraphx/program.hpp>
// The practice compiler has only operators with one attribute, on static shapes of floats.
#if __has_include(<migraphx/serialize.hpp>)
#include <migraphx/literal.hpp>
#include <migraphx/serialize.hpp>
#define MGX_WHOLE_IR
#endif

#include <cmath>
#include <cstdint>
#include <cstdlib>
#include <fstream>
#include <iomanip>
#include <map>
#include <set>
#include <sstream>
#include <stdexcept>
#include <string>
#include <type_traits>
#include <vector>

namespace {

void warn(const std::string& text);
[[noreturn]] void cannot_test(const std::string& why);

class ir_loader
{
    using shape   = migraphx::shape;
    using module  = migraphx::module;
    using ref     = migraphx::instruction_ref;
    using numbers = std::vector<std::size_t>;

    std::ifstream file;
    migraphx::program result;
    std::map<std::size_t, ref> instructions;
    std::map<std::string, module*> modules;
    std::size_t line    = 0;
    bool strides_differ = false;

    template <class T>
    T read()
    {
        T x{};
        if(not(file >> x))
            throw std::runtime_error("the file of the program is damaged");
        return x;
    }

    std::string word()
    {
        std::string text;
        if(not(file >> std::quoted(text)))
            throw std::runtime_error("the file of the program is damaged");
        return text;
    }

    // A stream reads neither "inf" nor "nan". This type holds every 64-bit integer too.
    long double real() { return std::strtold(word().c_str(), nullptr); }

    template <class F>
    auto list(F item)
    {
        std::vector<decltype(item())> items;
        for(auto left = read<std::size_t>(); left > 0; left--)
            items.push_back(item());
        return items;
    }

    numbers sizes()
    {
        return list([&] { return read<std::size_t>(); });
    }

    std::vector<ref> inputs()
    {
        return list([&] { return instructions.at(read<std::size_t>()); });
    }

    [[noreturn]] void lacks(const std::string& what) const
    {
        cannot_test("this MIGraphX has no " + what + ", which line " + std::to_string(line) +
                    " of the IR uses");
    }

    shape static_shape()
    {
        const auto t       = type();
        const auto lens    = sizes();
        const auto strides = sizes();
        return shape(t, lens, strides);
    }

#ifdef MGX_WHOLE_IR
    using value = migraphx::value;

    shape::type_t type()
    {
        const auto name = word();
        try
        {
            return shape::parse_type(name);
        }
        catch(const std::out_of_range&)
        {
            lacks(name);
        }
    }

    shape::dynamic_dimension range()
    {
        const auto least    = read<std::size_t>();
        const auto most     = read<std::size_t>();
        const auto optimals = sizes();
        return shape::dynamic_dimension{
            least, most, std::set<std::size_t>(optimals.begin(), optimals.end())};
    }

    shape any_shape()
    {
        const auto form = word();
        if(form == "static")
            return static_shape();
        if(form == "tuple")
            return shape(list([&]() -> shape { return any_shape(); }));
        const auto t = type();
        return shape(t, list([&] { return range(); }));
    }

    value any_value(bool takes_words = false)
    {
        const auto form = word();
        if(form == "int")
            return value(read<std::int64_t>());
        if(form == "unsigned")
            return value(read<std::uint64_t>());
        if(form == "float")
            return value(static_cast<double>(real()));
        if(form == "word")
            return value(word());
        if(form == "type")
            return migraphx::to_value(type());
        if(form == "range")
            return migraphx::to_value(range());
        if(form == "shape")
            return migraphx::to_value(any_shape());
        if(form == "operator")
            return migraphx::to_value(any_operator());
        if(form == "list")
            return value(list([&]() -> value { return any_value(); }));
        if(form != "choice")
            return value();
        const auto name   = word();
        const auto number = read<std::int64_t>();
        return takes_words ? value(name) : value(number);
    }

    migraphx::operation any_operator()
    {
        const auto name = word();
        auto op         = migraphx::make_op(name);
        auto attributes = op.to_value();
        for(auto left = read<std::size_t>(); left > 0; left--)
        {
            const auto key   = word();
            const auto empty = read<bool>();
            const auto known = attributes.contains(key);
            const auto given = any_value(known and attributes.at(key).is_string());
            if(known)
                attributes.at(key) = given;
            else if(not empty)
                lacks("attribute " + key + " of " + name);
        }
        op.from_value(attributes);
        return op;
    }

    template <class T>
    static T converted(long double x)
    {
        // Some commits round a small float towards zero, and six digits may be just below one.
        if constexpr(std::is_arithmetic<T>::value)
            return static_cast<T>(x);
        else
            return static_cast<T>(static_cast<float>(x * (1 + 1e-5)));
    }

    ref add_literal(module& m)
    {
        const auto s = any_shape();
        // Packed values cannot be visited, and are printed as bytes.
        const bool packed = s.type_string() == "fp4x2_type";
        migraphx::argument values{packed ? shape(shape::uint8_type, s.lens(), s.strides()) : s};
        const bool given    = word() == "given";
        const auto printed  = given ? list([&] { return real(); }) : std::vector<long double>{};
        std::uint64_t state = given ? 0 : read<std::uint64_t>();
        const double least  = given ? 0 : real();
        const double span   = given ? 0 : real() - least;
        if(s.elements() > 0)
            values.visit([&](auto view) {
                using T = std::remove_cv_t<std::remove_reference_t<decltype(view[0])>>;
                for(std::size_t i = 0; i < printed.size(); i++)
                    view[i] = converted<T>(printed[i]);
                T* data = view.data();
                for(std::size_t i = 0, n = given ? 0 : s.bytes() / sizeof(T); i < n; i++)
                {
                    state          = state * 6364136223846793005ULL + 1442695040888963407ULL;
                    const double x = least + span * (state >> 32) / 4294967296.0;
                    data[i]        = converted<T>(std::is_integral<T>::value ? std::floor(x) : x);
                }
            });
        return place(m, m.add_literal(migraphx::literal{s, values.data()}));
    }

    // MIGraphX puts each new parameter and literal first.
    static ref place(module& m, ref ins) { return m.move_instruction(ins, m.end()); }

    void add_module()
    {
        const auto name = word();
        auto* inner     = modules[name] = result.create_module(name);
        inner->set_bypass(read<bool>());
        fill(*inner);
    }

    ref add(module& m, const migraphx::operation& op, const std::vector<ref>& args)
    {
        return m.add_instruction(op, args, list([&] { return modules.at(word()); }));
    }

    static bool is_static(const shape& s) { return not s.dynamic() and s.sub_shapes().empty(); }
#else
    shape::type_t type()
    {
        const auto name = word();
        if(name != "float_type")
            lacks(name);
        return shape::float_type;
    }

    shape any_shape()
    {
        const auto form = word();
        if(form != "static")
            lacks(form + " shapes");
        return static_shape();
    }

    migraphx::operation any_operator()
    {
        const auto name = word();
        auto op         = migraphx::make_op(name);
        for(auto left = read<std::size_t>(); left > 0; left--)
        {
            const auto key   = word();
            const auto empty = read<bool>();
            const auto form  = word();
            if(not empty and (not op.attr.key.empty() or (form != "list" and form != "word")))
                lacks("attribute " + key + " of " + name);
            const auto item = [&] { return word(), read<std::int64_t>(); };
            if(form == "word")
                op = migraphx::make_op(name, {{key.c_str(), word().c_str()}});
            const auto items = form == "list" ? list(item) : std::vector<std::int64_t>{};
            if(not items.empty())
                op = migraphx::make_op(name, {{key.c_str(), items}});
        }
        return op;
    }

    ref add_literal(module&) { lacks("literals"); }
    static ref place(module&, ref ins) { return ins; }
    void add_module() { cannot_test("this MIGraphX has no submodules"); }

    ref add(module& m, const migraphx::operation& op, const std::vector<ref>& args)
    {
        read<std::size_t>(); // no modules
        return m.add_instruction(op, args);
    }

    static bool is_static(const shape&) { return true; }
#endif

    // With other dimensions, the commit would be testing another program.
    void compare(const shape& made, const shape& printed)
    {
        if(not is_static(made) or not is_static(printed) or made == printed)
            return;
        std::ostringstream text;
        text << "line " << line << " of the IR has " << printed << ", and this MIGraphX makes it "
             << made;
        if(made.type() != printed.type() or made.lens() != printed.lens())
            cannot_test(text.str());
        if(not strides_differ)
            warn(text.str());
        strides_differ = true;
    }

    ref entry(module& m, const std::string& form, std::size_t id)
    {
        if(form == "place")
            return place(m, instructions.at(id));
        if(form == "literal")
            return add_literal(m);
        if(form == "return")
            return m.add_return(inputs());
        if(form == "parameter")
        {
            const auto name = word();
            return m.add_parameter(name, any_shape());
        }
        const auto op  = any_operator();
        const auto ins = add(m, op, inputs());
        for(const auto& printed : list([&] { return any_shape(); }))
            compare(ins->get_shape(), printed);
        return ins;
    }

    void fill(module& m)
    {
        for(auto form = word(); form != "end"; form = word())
        {
            if(form == "module")
            {
                add_module();
                continue;
            }
            line             = read<std::size_t>();
            const auto id    = read<std::size_t>();
            const auto made  = entry(m, form, id);
            instructions[id] = made;
        }
    }

    // Tries them all, so that a partial build learns in one run of every operator that it lacks.
    void require_operators()
    {
        word();
        std::string missing;
        for(const auto& name : list([&] { return word(); }))
        {
            try
            {
                migraphx::make_op(name);
            }
            catch(const std::exception&)
            {
                missing += (missing.empty() ? "" : ", ") + name;
            }
        }
        if(not missing.empty())
            cannot_test("this MIGraphX has no operator " + missing + ", which the IR uses");
    }

    public:
    static migraphx::program load(const std::string& path)
    {
        ir_loader loader;
        loader.file.open(path);
        try
        {
            loader.require_operators();
            loader.fill(*loader.result.get_main_module());
        }
        catch(const std::exception& error)
        {
            cannot_test("this MIGraphX refuses line " + std::to_string(loader.line) +
                        " of the IR: " + error.what());
        }
        return std::move(loader.result);
    }
};

} // namespace

#define MGX_PRINTED_IR

