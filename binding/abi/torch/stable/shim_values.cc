// The stable interface's constants, and the containers that slots point at.
#include <cstdio>

#include "shim.h"
#include "views.h"

namespace nk::torch {

#define NK_CONSTANT(name, number) \
  NK_SHIM int32_t name() { return number; }

#define NK_DTYPE(name, number, ...) NK_CONSTANT(aoti_torch_dtype_##name, number)
NK_TORCH_DTYPES(NK_DTYPE)
// The names that 2.11 gave these two.
NK_CONSTANT(torch_dtype_float8_e8m0fnu, aoti_torch_dtype_float8_e8m0fnu())
NK_CONSTANT(torch_dtype_float4_e2m1fn_x2, aoti_torch_dtype_float4_e2m1fn_x2())

#define NK_LAYOUT(name, number) NK_CONSTANT(aoti_torch_layout_##name, number)
NK_TORCH_LAYOUTS(NK_LAYOUT)

#define NK_MEMORY_FORMAT(name, number) NK_CONSTANT(aoti_torch_memory_format_##name, number)
NK_TORCH_MEMORY_FORMATS(NK_MEMORY_FORMAT)

NK_CONSTANT(aoti_torch_device_type_cpu, kCpuType)
NK_CONSTANT(aoti_torch_device_type_cuda, kCudaType)
NK_CONSTANT(aoti_torch_device_type_xpu, 12)
NK_CONSTANT(aoti_torch_device_type_mps, 13)
NK_CONSTANT(aoti_torch_device_type_meta, 14)
NK_CONSTANT(aoti_torch_device_type_mtia, 19)
NK_CONSTANT(aoti_torch_device_type_privateuse1, 20)

// Tags advise torch's compiler and are ignored here, so any distinct numbers do.
#define NK_TAG(name) NK_CONSTANT(torch_tag_##name, __COUNTER__)
NK_TAG(core)
NK_TAG(cudagraph_unsafe)
NK_TAG(data_dependent_output)
NK_TAG(dynamic_output_shape)
NK_TAG(flexible_layout)
NK_TAG(generated)
NK_TAG(inplace_view)
NK_TAG(maybe_aliasing_or_mutating)
NK_TAG(needs_contiguous_strides)
NK_TAG(needs_exact_strides)
NK_TAG(needs_fixed_stride_order)
NK_TAG(nondeterministic_bitwise)
NK_TAG(nondeterministic_seeded)
NK_TAG(out_variant)
NK_TAG(pointwise)
NK_TAG(pt2_compliant_tag)
NK_TAG(reduction)
NK_TAG(view_copy)

// Major and minor, as in lib/loaders/torch/versions.ts.
NK_SHIM uint64_t aoti_torch_abi_version() { return uint64_t{2} << 56 | uint64_t{16} << 48; }

NK_SHIM size_t aoti_torch_dtype_element_size(int32_t dtype) {
  size_t bytes = 0;
  attempt([&] { bytes = fromScalarType(dtype).bits / 8; });
  return bytes;
}

NK_SHIM Status torch_parse_device_string(const char* text, uint32_t* type, int32_t* index) {
  return attempt([&] {
    std::string_view name(text);
    name = name.substr(0, name.find(':'));
    const char* suffix = text + name.size();
    int length = 0;
    *index = -1;
    bool numbered = std::sscanf(suffix, ":%d%n", index, &length) == 1 && *index >= 0;
    if ((name != "cpu" && name != "cuda") || suffix[numbered ? length : 0])
      refuse("the device " + std::string(text));
    *type = name == "cpu" ? kCpuType : kCudaType;
  });
}

// Optionals. Older targets use new and delete directly, so these must as well.

NK_SHIM Status torch_new_stable_ivalue(Slot** result) {
  return attempt([&] { *result = new Slot(); });
}

NK_SHIM Status torch_delete_stable_ivalue(Slot* value) {
  return attempt([&] { delete value; });
}

// Lists. Deleting one leaves its items to whoever read them.

NK_SHIM Status torch_new_list_reserve_size(size_t size, StableListOpaque** result) {
  return attempt([&] {
    auto list = std::make_unique<StableListOpaque>();
    list->items.reserve(size);
    *result = list.release();
  });
}

NK_SHIM Status torch_list_size(StableListOpaque* list, size_t* result) {
  return attempt([&] { *result = list->items.size(); });
}

NK_SHIM Status torch_list_get_item(StableListOpaque* list, size_t index, Slot* result) {
  return attempt([&] { *result = list->items.at(index); });
}

NK_SHIM Status torch_list_set_item(StableListOpaque* list, size_t index, Slot item) {
  return attempt([&] { list->items.at(index) = item; });
}

NK_SHIM Status torch_list_push_back(StableListOpaque* list, Slot item) {
  return attempt([&] { list->items.push_back(item); });
}

NK_SHIM Status torch_delete_list(StableListOpaque* list) {
  return attempt([&] { delete list; });
}

// Strings

NK_SHIM Status torch_new_string_handle(const char* data, size_t length, StringOpaque** result) {
  return attempt([&] { *result = new StringOpaque{{data, length}}; });
}

NK_SHIM Status torch_string_length(StringOpaque* string, size_t* result) {
  return attempt([&] { *result = string->text.size(); });
}

NK_SHIM Status torch_string_c_str(StringOpaque* string, const char** result) {
  return attempt([&] { *result = string->text.c_str(); });
}

NK_SHIM Status torch_delete_string(StringOpaque* string) {
  return attempt([&] { delete string; });
}

// Nothing is symbolic here, so a SymInt's word is its value, also in the range that torch keeps for
// references.

NK_SHIM Status torch_symint_from_int(int64_t value, int64_t* word) {
  return attempt([&] { *word = value; });
}

NK_SHIM Status torch_symint_guard_int(int64_t word, const char*, int64_t, int64_t* value) {
  return attempt([&] { *value = word; });
}

NK_SHIM Status torch_symint_maybe_as_int(int64_t word, int64_t* value, bool* known) {
  return attempt([&] { std::tie(*value, *known) = std::pair(word, true); });
}

NK_SHIM Status torch_incref_symint(int64_t) { return 0; }

NK_SHIM Status torch_decref_symint(int64_t) { return 0; }

// A `Generator?` is always none, so these exist only for kernels to link.

NK_SHIM Status torch_new_generator_handle(AtenGeneratorOpaque*, AtenGeneratorOpaque**) {
  return attempt([] { refuse("a random generator, which needs libtorch"); });
}

NK_SHIM Status torch_generator_get_device(AtenGeneratorOpaque* generator, int32_t*, int32_t*) {
  return torch_new_generator_handle(generator, nullptr);
}

NK_SHIM Status torch_delete_generator(AtenGeneratorOpaque*) { return 0; }

}  // namespace nk::torch
