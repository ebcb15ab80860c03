// Functions that stand in for those of a library that may be opened later, or never. A binary whose imports
// are bound to them loads without that library, and starts to use it as soon as it is there.
#pragma once

#include <string>

namespace nk::system {

// A function of any signature that jumps to `fallback`, until `forwardTo` finds the function called `name`.
void* forwardingFunction(const std::string& name, void* fallback);

// Points each forwarding function, and each that is made later, at any namesake in `library` or its
// dependencies.
void forwardTo(void* library);

}  // namespace nk::system
