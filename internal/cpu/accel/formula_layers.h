// The formulas that end most layers: a bias, a residual and an activation, or some of them.
// They do so little for each element that choosing each instruction would take longer, so they have loops of their own.

enum { MAX_ADDENDS = 2 };

// The instructions of such a formula, in their order.
struct layer_ending {
    const struct gg_instruction *load, *shift, *addends, *activation, *store;
};

INLINE float * row_of(const struct gg_instruction * i, int64_t row) { return (float *) (i->operand + row * i->row_step); }

#define RESULT(name, result) case GG_MAP_##name: return result;

INLINE vec activate(const int op, const vec a, const vec b, const vec c) {
    switch (op) {
        GG_FUNCTIONS(RESULT, RESULT, RESULT, RESULT)
    default: return a;
    }
}

// The activation has so many constants.
INLINE void end_rows(const int op, const int constants, const int addends, const struct layer_ending * e, int64_t n, int64_t rows) {
    for (int64_t row = 0; row < rows; row++) {
        const float *x = row_of(e->load, row), *u = addends > 0 ? row_of(&e->addends[0], row) : NULL;
        const float *v = addends > 1 ? row_of(&e->addends[1], row) : NULL;
        float *      y = row_of(e->store, row);
        const vec    shift = splat(*row_of(e->shift, row));
        const vec    b = splat(constants > 0 ? row_of(e->activation, 0)[0] : 0), c = splat(constants > 1 ? row_of(e->activation, 0)[1] : 0);
        EACH_VECTOR(n, {
            vec a = get(here, x) + shift;
            a     = addends > 0 ? a + get(here, u) : a;
            a     = addends > 1 ? a + get(here, v) : a;
            put(here, y, activate(op, a, b, c));
        });
    }
}

INLINE bool end_with(const int op, const int constants, const struct layer_ending * e, int64_t n, int64_t rows) {
    switch (e->activation - e->addends) {
    case 0:  end_rows(op, constants, 0, e, n, rows); break;
    case 1:  end_rows(op, constants, 1, e, n, rows); break;
    default: end_rows(op, constants, 2, e, n, rows); break;
    }
    return true;
}

INLINE bool goes_along(const struct gg_instruction * i, int op) { return i->op == op && i->step == sizeof(float); }

// Runs the code and returns true if it is such a formula. Like all code, it ends with a store.
LOOP bool run_as_layer(const struct gg_instruction * i, const struct gg_instruction * end, int64_t n, int64_t rows) {
    static const float                 nothing  = -0.0f; // adding it changes no number, not even the sign of a zero
    static const struct gg_instruction no_shift = { .operand = (char *) &nothing };

    if (!goes_along(i, GG_MAP_COPY) || !goes_along(end - 1, GG_STORE)) {
        return false;
    }
    struct layer_ending e = { .load = i++, .store = end - 1 };
    e.shift               = i->op == GG_MAP_ADD_SCALAR ? i++ : &no_shift;
    e.addends             = i;
    while (i < e.addends + MAX_ADDENDS && goes_along(i, GG_MAP_ADD)) {
        i++;
    }
    e.activation = i;
    switch (end - i <= 2 ? i->op : GG_MAP_NONE) {
    case GG_MAP_RELU:       return end_with(GG_MAP_RELU, 0, &e, n, rows);
    case GG_MAP_LEAKY_RELU: return end_with(GG_MAP_LEAKY_RELU, 1, &e, n, rows);
    case GG_MAP_CLAMP:      return end_with(GG_MAP_CLAMP, 2, &e, n, rows);
    case GG_MAP_HARDSWISH:  return end_with(GG_MAP_HARDSWISH, 0, &e, n, rows);
    case GG_MAP_SILU:       return end_with(GG_MAP_SILU, 0, &e, n, rows);
    default:                return i == e.store && i > e.load + 1 && end_with(GG_MAP_COPY, 0, &e, n, rows);
    }
}
