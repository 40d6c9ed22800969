// Defines the table of window_loops.h for the level whose float layer was included before it.
#include "window_loops.h"
#include "window_loops_depthwise.h"
#include "window_loops_pool.h"
#include "window_loops_strips.h"
#include "window_loops_winograd.h"

const struct gg_window_loops AT_LEVEL(gg_window_loops) = {
    .gather           = gather,
    .scatter          = scatter,
    .blend            = blend,
    .depthwise        = depthwise,
    .route            = route,
    .largest          = largest,
    .max_pool         = max_pool,
    .max_pool_back    = max_pool_back,
    .transform_kernel = transform_kernel,
    .transform_input  = transform_input,
    .transform_output = transform_output,
};
