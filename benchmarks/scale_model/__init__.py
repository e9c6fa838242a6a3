"""A C++ project in the shape of MIGraphX, and a clock that charges what MIGraphX would cost."""
