// Products of quantized weights with many columns. A panel is one decoded strip of each of PANEL_ROWS rows, turned so
// that a row is a lane: word i of the rows' strips is panel[0][i] and panel[1][i]. Products then need no sum across lanes.

enum { PANEL_ROWS = 2 * LANES, TILE_COLUMNS = REGISTERS / 8 + 2, FACTORS = GG_STRIP / 4 };

typedef ivec panel[2][sizeof(struct decoded) / 4];

// Turns so many words of the rows, from the given one on.
INLINE void turn(const struct decoded rows[LANES], int from, int count, ivec * words) {
    for (int i = from; i < from + count; i += 4) {
        ivec v[4];
        UNROLLED for (int r = 0; r < 4; r++) { // four words of every fourth row
            v[r] = split_runs((const uint8_t *) &rows[r] + 4 * i, 4 * sizeof *rows / SPLIT_STEP);
        }
        transpose_fours(v);
        UNROLLED for (int j = 0; j < 4; j++) {
            words[i + j] = v[j];
        }
    }
}

// Runs the statement for each column c of a tile, and each half h of its rows.
#define EACH_SUM(...)                            \
    UNROLLED for (int c = 0; c < columns; c++) { \
        UNROLLED for (int h = 0; h < 2; h++) {   \
            __VA_ARGS__;                         \
        }                                        \
    }

// Adds the products of a panel with some columns to their sums.
INLINE void tile_of(enum gg_range range, const int columns, const struct form * f, const panel w, const struct gg_strip * y, int runs,
                    vec (*sums)[2]) {
    const int  halves = f->halves, group_words = GG_RUN / 4 / halves;
    const bool one_scale = f->activations == LIKE_Q8_K; // which can then wait until the end

    vec total[TILE_COLUMNS][2];
    EACH_SUM(total[c][h] = splat(0));
    for (int g = 0, word = 0; g < runs * halves; g++) {
        const int run = g >> (halves - 1), half = g & (halves - 1), group = half * GG_STRIP_RUNS + run;
        dot_sums  dots[TILE_COLUMNS][2];
        EACH_SUM(dots[c][h] = (dot_sums) splat_word(y[c].start[half][run]));
        const int end = word + group_words;
        do {
#define FOUR(i) w[h][word + (i)], splat_word(read32(y[c].bytes + 4 * (word + (i))))
            if (range == GG_SIXES || range == GG_NIBBLES || !RANGE_MATTERS) { // the others need more registers
                EACH_SUM(dots[c][h] = dot_bytes_twice(range, dots[c][h], FOUR(0), FOUR(1)));
                word++;
            } else {
                EACH_SUM(dots[c][h] = dot_bytes(range, dots[c][h], FOUR(0)));
            }
#undef FOUR
        } while (++word < end);
        if (one_scale) {
            EACH_SUM(total[c][h] = mul_add(to_floats(widen(range, dots[c][h])), (vec) w[h][FACTORS + group], total[c][h]));
        } else {
            EACH_SUM(total[c][h] = mul_add(to_floats(widen(range, dots[c][h])), (vec) w[h][FACTORS + group] * y[c].scale[run], total[c][h]));
        }
    }
    if (one_scale) {
        EACH_SUM(total[c][h] *= y[c].scale[0]);
    }
    for (int half = 0; f->has_offsets && half < halves; half++) {
        for (int run = 0; run < runs; run++) {
            const int offset = FACTORS + (halves + half) * GG_STRIP_RUNS + run;
            EACH_SUM(total[c][h] = mul_add(-(vec) w[h][offset], splat(y[c].sum[half][run]), total[c][h]));
        }
    }
    EACH_SUM(sums[c][h] += total[c][h]);
}

// Takes any number of columns, rounded up to an even one.
INLINE void tiles_of(enum gg_range range, const struct form * f, const panel w, const struct gg_strip * y, int runs, int64_t columns,
                     vec (*sums)[2]) {
    int64_t c = 0;
    UNROLLED for (int width = TILE_COLUMNS; width > 0; width -= 2) {
        for (; c + width <= columns + GG_COLUMN_SLACK; c += width) {
            tile_of(range, width, f, w, y + c, runs, sums + c);
        }
    }
}

LOOP __attribute__((noinline)) void tiles(const struct form * f, const panel w, const struct gg_strip * y, int runs, int64_t columns,
                                          vec (*sums)[2]) {
    switch (RANGE_MATTERS ? f->range : GG_SMALL) {
    case GG_NIBBLES:
        return tiles_of(GG_NIBBLES, f, w, y, runs, columns, sums);
    case GG_SIXES:
        return tiles_of(GG_SIXES, f, w, y, runs, columns, sums);
    case GG_SMALL:
        return tiles_of(GG_SMALL, f, w, y, runs, columns, sums);
    case GG_SIGNED:
        return tiles_of(GG_SIGNED, f, w, y, runs, columns, sums);
    }
}

LOOP __attribute__((noinline)) void matmul(const struct form * f, const struct gg_weight_job * p) {
    _Static_assert(GG_COLUMN_GRAIN % TILE_COLUMNS == 0 && GG_MAX_COLUMNS % 2 == 0, "tiles must fit");
    vec            sums[GG_MAX_COLUMNS][2];
    panel          w;
    struct decoded decoded[LANES];
    if (p->rows < LANES) {
        memset(decoded, 0, sizeof decoded);
    }
    for (int64_t top = 0; top < p->rows; top += PANEL_ROWS) {
        const int64_t rows = gg_min(p->rows - top, PANEL_ROWS);
        memset(sums, 0, sizeof *sums * gg_round_up(p->columns, 2));
        for (int64_t s = 0; s * GG_STRIP < p->k; s++) {
            const int       runs   = gg_min(p->k - s * GG_STRIP, GG_STRIP) / GG_RUN;
            const uint8_t * corner = (const uint8_t *) p->weights + top * p->row_bytes + s * f->strip_bytes;
            // What the next panel is made of: the rows' next strips, or the first strips of the next rows.
            const ptrdiff_t ahead = (s + 1) * GG_STRIP < p->k ? f->strip_bytes : (ptrdiff_t) (PANEL_ROWS * p->row_bytes) - s * f->strip_bytes;
            for (int h = 0; h < 2; h++) { // lanes past the last row keep what they had
                f->decode(corner + h * LANES * p->row_bytes, p->row_bytes, gg_min(rows - h * LANES, LANES), runs, ahead, decoded);
                turn(decoded, 0, runs * GG_RUN / 4, w[h]);
                turn(decoded, FACTORS, (1 + f->has_offsets) * f->halves * GG_STRIP_RUNS, w[h]);
            }
            tiles(f, w, (const struct gg_strip *) p->y + s * p->y_stride, runs, p->columns, sums);
        }
        for (int64_t c = 0; c < p->columns; c++) {
            float * out = p->out + c * p->out_stride + top;
            store_if(first(rows), out, sums[c][0]);
            store_if(first(gg_max(rows - LANES, 0)), out + LANES, sums[c][1]);
        }
    }
}
