#include "long_sum.h"

void gg_carry(struct gg_sums * s) {
    for (int64_t row = 0; row < s->rows; row++) {
        float *  y       = s->y + row * s->step;
        double * carried = s->carried + row * s->n;
        for (int64_t i = 0; i < s->n; i++) {
            carried[i] = s->is_long ? carried[i] + y[i] : y[i];
            y[i]       = 0;
        }
    }
    s->terms   = 0;
    s->is_long = true;
}

void gg_settle(struct gg_sums * s) {
    for (int64_t row = 0; s->is_long && row < s->rows; row++) {
        float * y = s->y + row * s->step;
        for (int64_t i = 0; i < s->n; i++) {
            y[i] = s->carried[row * s->n + i] + y[i];
        }
    }
}
