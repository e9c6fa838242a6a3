// Finds functions in the libraries that a process has loaded, even privately, as Python does.
#pragma once

#include "../report.hpp"

#include <dlfcn.h>
#include <link.h>
#include <string>
#include <vector>

namespace mgx {

// The first definition that is not the virtual GPU's own.
template <class Function>
Function* real_function(const std::string& symbol)
{
    std::vector<std::string> paths;
    const auto list = [](dl_phdr_info* library, std::size_t, void* found) {
        return static_cast<decltype(paths)*>(found)->push_back(library->dlpi_name), 0;
    };
    dl_iterate_phdr(list, &paths);
    for(const auto& path : paths)
    {
        if(path.empty() or path.find("libmgx_") != std::string::npos)
            continue;
        void* library = dlopen(path.c_str(), RTLD_LAZY | RTLD_NOLOAD);
        if(void* function = library == nullptr ? nullptr : dlsym(library, symbol.c_str()))
            return reinterpret_cast<Function*>(function);
    }
    untestable(("the virtual GPU needs " + symbol + ", which no library has").c_str());
}

} // namespace mgx
