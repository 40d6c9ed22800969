// Contiguous F32 copies of operands, for kernels that take nothing else.
#pragma once

#include "scratch.h"

// Reports whether t is F32 or F16, with contiguous rows.
bool gg_can_widen(const struct ggml_tensor * t);

// Returns t's own data if that is contiguous F32 and need not be rounded to F16. Otherwise the team makes such a
// copy in the shared scratch and meets. A planner passes no team.
float * gg_widen(const struct gg_team * team, const struct ggml_tensor * t, bool round_to_f16, struct gg_scratch * shared);
