// Compiled kernels, kept from run to run in the folder that MGX_VIRTUAL_KERNELS names.
#pragma once

#include <llvm-c/blake3.h>

#include <optional>
#include <string>
#include <string_view>

namespace mgx {

class cache_key
{
    public:
    explicit cache_key(std::string_view kind);

    cache_key& add(std::string_view part);
    std::string name() const;

    private:
    llvm_blake3_hasher hasher;
};

std::optional<std::string> find_in_cache(const cache_key& key);
void keep_in_cache(const cache_key& key, const std::string& content);

template <class Make>
std::string cached(const cache_key& key, Make make)
{
    if(auto found = find_in_cache(key))
        return *found;
    const std::string made = make();
    keep_in_cache(key, made);
    return made;
}

} // namespace mgx
