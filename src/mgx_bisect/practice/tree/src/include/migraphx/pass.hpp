#pragma once

#include <migraphx/module.hpp>

namespace migraphx {
inline namespace MIGRAPHX_INLINE_NS {

class pass
{
    public:
    template <class Pass>
    pass(Pass p) : self(new holder<Pass>(p))
    {
    }

    std::string name() const { return self->name(); }
    void apply(module& m) const { self->apply(m); }

    private:
    struct interface : counted
    {
        virtual std::string name() const    = 0;
        virtual void apply(module& m) const = 0;
    };

    template <class Pass>
    struct holder : interface
    {
        explicit holder(Pass p) : held(p) {}
        std::string name() const override { return held.name(); }
        void apply(module& m) const override { held.apply(m); }
        Pass held;
    };

    shared<interface> self;
};

} // namespace MIGRAPHX_INLINE_NS
} // namespace migraphx
