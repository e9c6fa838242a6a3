#include <migraphx/program.hpp>

int main() { migraphx::program{}.validate(); }
