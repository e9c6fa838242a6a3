# The images in which mgx-bisect builds and replays MIGraphX. The tool picks the stage and passes
# the arguments. It builds through the Docker SDK, so nothing here may need BuildKit.
ARG BASE_IMAGE=debian:13

# Builds without the GPU target. Debian 13's packages stand in for the pinned dependencies.
FROM ${BASE_IMAGE} AS host
RUN apt-get update && DEBIAN_FRONTEND=noninteractive apt-get install -y --no-install-recommends \
        binutils ca-certificates ccache clang cmake g++ git make ninja-build python3 \
        libeigen3-dev libhalf-dev libmsgpack-cxx-dev libprotobuf-dev libsqlite3-dev \
        nlohmann-json3-dev protobuf-compiler rocm-cmake \
    && rm -rf /var/lib/apt/lists/*
# Before f5df0044f4 MIGraphX includes <half/half.hpp>; Debian has the header without the folder.
# Before cd0629973f it wants a package and target named msgpackc-cxx; Debian's is msgpack-cxx.
RUN mkdir -p /usr/include/half /usr/local/lib/cmake/msgpackc-cxx \
    && ln -sf ../half.hpp /usr/include/half/half.hpp \
    && printf '%s\n' \
        'if(NOT TARGET msgpackc-cxx)' \
        '  add_library(msgpackc-cxx INTERFACE IMPORTED)' \
        '  target_compile_definitions(msgpackc-cxx INTERFACE MSGPACK_NO_BOOST)' \
        'endif()' > /usr/local/lib/cmake/msgpackc-cxx/msgpackc-cxx-config.cmake
ENV CC=clang CXX=clang++
