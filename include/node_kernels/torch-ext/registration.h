// kernel-builder generates a header of this name for every [torch] project. `node-kernels build` puts this
// one on the include path instead. It offers the same macros, and needs none of Python's headers.
#pragma once

#define NK_PASTE(first, second) first##second
#define NK_QUOTE(text) #text
#define CONCAT(first, second) NK_PASTE(first, second)
#define STRINGIFY(text) NK_QUOTE(text)

// torch's macros quote the namespace as it is written. Going through these expands it first.
#define TORCH_LIBRARY_EXPAND(...) TORCH_LIBRARY(__VA_ARGS__)
#define TORCH_LIBRARY_IMPL_EXPAND(...) TORCH_LIBRARY_IMPL(__VA_ARGS__)
#define STABLE_TORCH_LIBRARY_EXPAND(...) STABLE_TORCH_LIBRARY(__VA_ARGS__)
#define STABLE_TORCH_LIBRARY_IMPL_EXPAND(...) STABLE_TORCH_LIBRARY_IMPL(__VA_ARGS__)

// A variant's `_ops.py` opens the library with `torch.ops.load_library`, so it needs no Python entry point.
#define REGISTER_EXTENSION(name)
