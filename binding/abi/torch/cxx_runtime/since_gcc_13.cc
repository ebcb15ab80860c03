// Part of libcxx_support.so (see cmake/torch.cmake), not of the addon.
//
// These are the libstdc++ functions that libtorch exports and that came with GCC 13, for builds whose
// compiler is older. They are weak, so the definitions in a newer compiler's archive replace them.
#include <cstddef>
#include <cstring>
#include <vector>

namespace {

// Replaces `removed` characters at `place` with `added` characters of the same string. The string has room,
// and `tail` characters follow the removed ones.
template <class Char>
void replaceOverlapping(Char* place, size_t removed, const Char* source, size_t added, size_t tail) {
  std::vector<Char> saved(source, source + added);
  std::memmove(place + added, place + removed, tail * sizeof(Char));
  std::copy(saved.begin(), saved.end(), place);
}

}  // namespace

#define NK_WEAK extern "C" __attribute__((weak, visibility("default")))

// std::string::_M_replace_cold
NK_WEAK void _ZNSt7__cxx1112basic_stringIcSt11char_traitsIcESaIcEE15_M_replace_coldEPcmPKcmm(
    void*, char* place, size_t removed, const char* source, size_t added, size_t tail) {
  replaceOverlapping(place, removed, source, added, tail);
}

// std::wstring::_M_replace_cold
NK_WEAK void _ZNSt7__cxx1112basic_stringIwSt11char_traitsIwESaIwEE15_M_replace_coldEPwmPKwmm(
    void*, wchar_t* place, size_t removed, const wchar_t* source, size_t added, size_t tail) {
  replaceOverlapping(place, removed, source, added, tail);
}

// std::ios_base_library_init. <iostream> refers to it only so that the linker includes the standard streams.
NK_WEAK void _ZSt21ios_base_library_initv() {}
