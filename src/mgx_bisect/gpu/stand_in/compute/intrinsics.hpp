// The functions that retargeted kernels call in the place of the device's own instructions.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

namespace mgx {

struct intrinsic
{
    // Parameters and results are 64 bits wide. A float is a double, except between lanes.
    enum kind
    {
        pure,   // gives a lane the same answer every time
        effect, // must be called where it stands
        site    // waits for other lanes; its first parameter is the site's number
    };

    std::string name; // LLVM's, without "llvm.amdgcn." and the types at the end
    kind behaviour;
    void* function;
};

const std::vector<intrinsic>& intrinsics();

// LLVM's code for the host calls these by their names, and an old C library may lack them.
const std::vector<intrinsic>& conversions();

// The operations and types of the "dpp.combine" intrinsic, as the assembler spells them.
inline const std::vector<std::string> dpp_operations{"add", "mul", "max", "min"};
inline const std::vector<std::string> dpp_types{"f16", "f32", "f64", "i32", "u32"};

} // namespace mgx
