// Convolution in which each plane has one filter of its own.
#include "conv.h"
#include "long_sum.h"
#include "slide.h"

enum { MIN_PLANES = 4 }; // fewer are better cut into blocks for the threads

static bool has_usual_window(const struct gg_conv * c) {
    const struct gg_axis x = c->x, y = c->y;
    return x.taps == y.taps && (x.taps == 3 || x.taps == 5 || x.taps == 7) && x.stride == y.stride && x.stride <= 2 && x.dilation == 1 &&
           y.dilation == 1;
}

static void by_planes(const struct gg_team * team, const struct gg_conv * c) {
    const int64_t planes = c->images * c->groups, pixels = c->x.out * c->y.out;
    const int64_t jobs   = gg_plane_jobs(team, planes * pixels, planes);
    for (int64_t job; gg_claim(team, jobs, &job);) {
        const struct gg_span part = gg_part(planes, 1, job, jobs);
        for (int64_t i = part.begin; i < part.end; i++) {
            const struct gg_plane plane = { c->x, c->y, gg_unit_input(c, i), gg_unit_kernel(c, i), gg_unit_output(c, i) };
            gg_window_loops(team)->depthwise(&plane);
        }
        if (c->finished != NULL) {
            gg_finish(team, c->finished, part.begin * pixels, pixels, gg_length(part), pixels);
        }
    }
}

bool gg_conv_depthwise(struct gg_workspace * w, const struct gg_conv * c) {
    const int64_t planes = c->images * c->groups;
    if (c->channels != 1 || c->filters != 1 || gg_filter_size(c) > GG_SHORT_SUM) {
        return false;
    }
    if (!has_usual_window(c) || planes < MIN_PLANES) {
        gg_slide(w->team, &(struct gg_slide){ c->x, c->y, planes, GG_WEIGHTED_SUM, c->input, c->output, c->kernel, c->groups, c->finished },
                 &w->own);
    } else if (w->team != NULL) {
        by_planes(w->team, c);
    }
    return true;
}
