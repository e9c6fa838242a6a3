#pragma once

#ifndef MIGRAPHX_HAS_EXECUTORS
#error "MIGRAPHX_HAS_EXECUTORS is not defined: compile with the library's own definitions"
#endif

#ifdef BUILD_DEV
#define MIGRAPHX_INLINE_NS version_1
#else
#include <migraphx/version.h>
#define MIGRAPHX_JOIN_VERSION(x, y, z) version_##x##_##y##_##z
#define MIGRAPHX_EXPAND_VERSION(x, y, z) MIGRAPHX_JOIN_VERSION(x, y, z)
#define MIGRAPHX_INLINE_NS \
    MIGRAPHX_EXPAND_VERSION(MIGRAPHX_VERSION_MAJOR, MIGRAPHX_VERSION_MINOR, MIGRAPHX_VERSION_PATCH)
#endif
