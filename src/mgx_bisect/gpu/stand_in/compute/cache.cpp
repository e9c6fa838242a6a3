#include "cache.hpp"

#include "../calls.hpp"

#include <fstream>
#include <sstream>
#include <unistd.h>
#include <utime.h>

namespace mgx {
namespace {

std::string path_of(const cache_key& key)
{
    return std::string{property("MGX_VIRTUAL_KERNELS")} + "/" + key.name();
}

// A file starts with this, so that one which is damaged or cut short is made again.
std::string checksum(cache_key key, std::string_view content) { return key.add(content).name(); }

} // namespace

cache_key::cache_key(std::string_view kind)
{
    llvm_blake3_hasher_init(&hasher);
    add(kind);
}

cache_key& cache_key::add(std::string_view part)
{
    const std::size_t size = part.size();
    llvm_blake3_hasher_update(&hasher, &size, sizeof size);
    llvm_blake3_hasher_update(&hasher, part.data(), size);
    return *this;
}

std::string cache_key::name() const
{
    std::uint8_t hash[20];
    llvm_blake3_hasher_finalize(&hasher, hash, sizeof hash);
    std::string name;
    for(auto byte : hash)
        name += {"0123456789abcdef"[byte >> 4], "0123456789abcdef"[byte & 15]};
    return name;
}

std::optional<std::string> find_in_cache(const cache_key& key)
{
    std::ifstream file(path_of(key), std::ios::binary);
    std::string sum;
    std::ostringstream content;
    if(not std::getline(file, sum) or not(content << file.rdbuf()) or
       sum != checksum(key, content.str()))
        return std::nullopt;
    utime(path_of(key).c_str(), nullptr); // mgx-bisect removes those that were used longest ago
    return content.str();
}

void keep_in_cache(const cache_key& key, const std::string& content)
{
    std::string temporary = path_of(key) + ".XXXXXX";
    const int made        = mkstemp(temporary.data());
    if(made < 0)
        return;
    close(made);
    std::ofstream(temporary, std::ios::binary) << checksum(key, content) << '\n' << content;
    std::rename(temporary.c_str(), path_of(key).c_str());
}

} // namespace mgx
