// The host's side of matrix products: planning, and running a plan.
#pragma once

#include "problem.h"

namespace nk::matmul {

void run_on_cpu(const Problem& problem);

}  // namespace nk::matmul
