#include <migraphx/gpu/kernel.hpp>
#include <iostream>

int main(int argc, const char* argv[])
{
    using namespace migraphx::gpu;
    if(argc != 3)
        std::cout << "Usage: migraphx-hiprtc-driver EXPRESSION ARCH\n";
    else
        std::cout << compile_kernel("kernel", pointwise_body(argv[1]), argv[2]);
}
