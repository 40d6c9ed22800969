// Turns a formula into instructions, and points them at each run of their tensors.
#include "formula.h"

enum {
    SHORTEST_RUN  = 48,  // with shorter ones, pointing the instructions would take longer than running them
    BUFFER_FLOATS = 256,
    FAR_ELEMENTS  = 3 << 20, // with its operands, a larger result would not stay in the caches
    MAX_STREAMS   = 2 * GG_MAX_LINKS + 1,
};

// A tensor that an instruction goes through. Unless its elements are adjacent in long runs, that is by way of a buffer.
struct stream {
    struct gg_instruction * user;
    char *                  packed; // the whole tensor, if it is contiguous; then there is no walk
    struct gg_walk          walk;
    int                     array;    // which of the walk's the tensor is
    gg_map_loop             transfer; // between the tensor and the buffer, or NULL
    int64_t                 stride;   // along a run
    _Alignas(GG_CACHE_LINE) float buffer[BUFFER_FLOATS];
};

struct machine {
    const struct gg_team *     team;
    const struct ggml_tensor * result;

    struct gg_instruction code[5 * GG_MAX_LINKS], *end;
    struct stream         streams[MAX_STREAMS], *streams_end; // the last is the result's

    _Alignas(GG_CACHE_LINE) float held[GG_MAX_LINKS][GG_TILE_FLOATS]; // the values of terms that are needed later
    _Alignas(GG_CACHE_LINE) float widened[GG_TILE_FLOATS];            // a second operand that is not F32
};

static void emit(struct machine * m, int op, const void * operand, int64_t step) {
    *m->end++ = (struct gg_instruction){ op, (char *) operand, step };
}

static int64_t size_of(enum ggml_type type) { return type == GGML_TYPE_F32 ? sizeof(float) : sizeof(ggml_fp16_t); }

static enum gg_map widening(enum ggml_type type, int64_t stride) {
    switch (type) {
    case GGML_TYPE_F16:  return stride == sizeof(ggml_fp16_t) ? GG_MAP_FROM_F16 : GG_MAP_GATHER_F16;
    case GGML_TYPE_BF16: return stride == sizeof(ggml_bf16_t) ? GG_MAP_FROM_BF16 : GG_MAP_GATHER_BF16;
    default:             return stride == sizeof(float) ? GG_MAP_COPY : stride == 0 ? GG_MAP_FILL : GG_MAP_GATHER;
    }
}

// Adds the stream of the next instruction.
static struct stream * add_stream(struct machine * m, const struct ggml_tensor * t, bool is_whole) {
    struct stream * s = m->streams_end++;
    s->user           = m->end;
    s->packed         = is_whole && gg_is_packed(t, t->type, size_of(t->type)) ? t->data : NULL;
    s->stride         = size_of(t->type);
    s->transfer       = NULL;
    return s;
}

// Emits an instruction whose operand is a tensor. Only a COPY takes halves where they lie.
static void emit_reading(struct machine * m, enum gg_map map, const struct ggml_tensor * t, const int64_t * ne) {
    const bool      is_whole = gg_elements(t) == gg_elements(m->result), is_f32 = t->type == GGML_TYPE_F32;
    struct stream * s        = add_stream(m, t, is_whole && (is_f32 || map == GG_MAP_COPY));
    bool            is_long  = true;
    if (s->packed == NULL) {
        ne = is_whole ? t->ne : ne;
        gg_walk_init(&s->walk, ne, gg_buffer_array(s->buffer, ne), gg_array_of(t), (struct gg_array){ .data = (char *) &s->stride });
        s->array  = GG_WALK_A;
        s->stride = s->walk.arrays[GG_WALK_A].step[0];
        is_long   = s->walk.ne[0] >= SHORTEST_RUN;
    }
    if (is_long && s->stride == size_of(t->type) && (is_f32 || map == GG_MAP_COPY)) {
        emit(m, is_f32 ? map : widening(t->type, s->stride), NULL, s->stride);
    } else if (is_long && s->stride == 0 && is_f32 && gg_with_constant_operand(map) != GG_MAP_NONE) {
        emit(m, gg_with_constant_operand(map), NULL, 0);
    } else {
        s->transfer = m->team->loops->maps[widening(t->type, s->stride)];
        emit(m, map, s->buffer, sizeof(float));
    }
}

static void emit_result(struct machine * m) {
    const struct ggml_tensor * t = m->result;
    struct stream *            s = add_stream(m, t, true);
    if (s->packed == NULL) {
        gg_walk_init(&s->walk, t->ne, gg_array_of(t), gg_buffer_array(s->buffer, t->ne), (struct gg_array){ .data = t->data });
        s->array = GG_WALK_RESULT;
        if (s->walk.arrays[GG_WALK_RESULT].step[0] != s->stride) {
            gg_walk_singly(&s->walk); // its rows have one element
        }
        if (s->walk.ne[0] < SHORTEST_RUN) {
            s->transfer = m->team->loops->maps[gg_conversion(GGML_TYPE_F32, t->type)];
            emit(m, GG_STORE, s->buffer, sizeof(float));
            return;
        }
    }
    emit(m, t->type == GGML_TYPE_F32 ? GG_STORE : (int) gg_conversion(GGML_TYPE_F32, t->type), NULL, s->stride);
}

static bool is_term(struct gg_input input, int term) { return input.tensor == NULL && input.term == term; }

// Returns which input of term i is to be the value in the registers: the first, or the term before if the order is free.
static int leading_input(const struct gg_formula * f, int i) {
    const struct gg_term * t = &f->terms[i];
    return (t->map == GG_MAP_ADD || t->map == GG_MAP_MUL) && is_term(t->inputs[1], i - 1);
}

// Reports whether the value of a term is needed when it is no longer in the registers.
static bool is_needed_later(const struct gg_formula * f, int term) {
    for (int i = term + 1; i < f->n_terms; i++) {
        for (int k = 0; k < f->terms[i].n_inputs; k++) {
            if (is_term(f->terms[i].inputs[k], term) && (i > term + 1 || k != leading_input(f, i))) {
                return true;
            }
        }
    }
    return false;
}

static void emit_input(struct machine * m, enum gg_map map, const struct gg_term * t, int k) {
    if (t->inputs[k].tensor != NULL) {
        emit_reading(m, map, t->inputs[k].tensor, t->ne);
    } else {
        emit(m, map, m->held[t->inputs[k].term], 0);
    }
}

static void compile(struct machine * m, const struct gg_formula * f) {
    m->end         = m->code;
    m->streams_end = m->streams;
    for (int i = 0; i < f->n_terms; i++) {
        const struct gg_term * t       = &f->terms[i];
        const int              leading = leading_input(f, i);
        const bool             loads   = !is_term(t->inputs[leading], i - 1);
        const bool             widens  = loads && t->n_inputs == 2 && t->inputs[1].tensor != NULL && t->inputs[1].tensor->type != GGML_TYPE_F32;
        if (widens) {
            emit_input(m, GG_MAP_COPY, t, 1);
            emit(m, GG_STORE, m->widened, 0);
        }
        if (loads) {
            emit_input(m, GG_MAP_COPY, t, leading);
        }
        if (widens) {
            emit(m, t->map, m->widened, 0);
        } else if (t->n_inputs == 2) {
            emit_input(m, t->map, t, 1 - leading);
        } else if (t->map != GG_MAP_COPY) {
            emit(m, t->map, t->constants, 0);
        }
        if (is_needed_later(f, i)) {
            emit(m, GG_STORE, m->held[i], 0);
        }
    }
    emit_result(m);
}

// Reports whether the result is best stored past the caches: it is large, and no operand has brought its memory into them.
static bool is_far(const struct machine * m) {
    const struct stream * result = m->streams_end - 1;

    bool is_far = result->packed != NULL && m->result->type == GGML_TYPE_F32 && gg_elements(m->result) >= FAR_ELEMENTS;
    for (const struct stream * s = m->streams; is_far && s < result; s++) {
        is_far = s->packed != result->packed;
    }
    return is_far;
}

// Makes the store of a far result go past the caches if it is at the start of a line, and otherwise stop at the next.
static int64_t aim_store(struct gg_instruction * store, int64_t n) {
    const int64_t into_line = (uintptr_t) store->operand % GG_CACHE_LINE / sizeof(float);
    store->op               = into_line == 0 ? GG_STORE_PAST_CACHES : GG_STORE;
    return into_line == 0 ? n : gg_min(n, GG_LINE_FLOATS - into_line);
}

// Points the instructions at element first, and returns how many of the next n elements they can then go through.
static int64_t point(struct machine * m, int64_t first, int64_t n) {
    for (struct stream * s = m->streams; s < m->streams_end; s++) {
        if (s->packed != NULL) {
            s->user->operand = s->packed + first * s->stride;
        } else if (s->transfer != NULL) {
            n = gg_min(n, BUFFER_FLOATS);
        } else {
            const struct gg_run run = gg_run_at(&s->walk, s->array, first);
            s->user->operand        = run.data;
            n                       = gg_min(n, run.length);
        }
    }
    return n;
}

// Returns through how many of the runs, at the first of which they point, the instructions can go as rows, and gives them the steps.
static int64_t count_rows(struct machine * m, struct gg_runs runs) {
    for (struct stream * s = m->streams; s < m->streams_end && runs.count > 1; s++) {
        const int64_t * ne = s->walk.ne;
        s->user->row_step  = runs.step * s->stride;
        if (s->packed != NULL) {
            continue;
        }
        if (s->transfer != NULL) {
            return 1;
        }
        if (runs.step % ne[0] == 0) {
            const int64_t apart = runs.step / ne[0];
            s->user->row_step   = apart * s->walk.arrays[s->array].step[1];
            runs.count          = gg_min(runs.count, gg_ceil_div(ne[1] - runs.first / ne[0] % ne[1], apart));
        } else { // they must stay within one run of the walk
            runs.count = gg_min(runs.count, (ne[0] - runs.first % ne[0] - runs.length) / runs.step + 1);
        }
    }
    return runs.count;
}

static void transfer(const struct stream * s, struct gg_span elements) {
    if (s->transfer != NULL) {
        gg_walk_span(&s->walk, s->transfer, elements);
    }
}

// Computes the given elements, as rows where the tensors' runs are shorter.
static void evaluate_span(struct machine * m, const struct gg_formula_loops * loops, int64_t at, int64_t end) {
    const bool far = is_far(m);
    for (int64_t n, rows; at < end; at += n * rows) {
        n    = point(m, at, end - at);
        n    = far ? aim_store(m->end - 1, n) : n;
        rows = far || 2 * n > end - at ? 1 : count_rows(m, (struct gg_runs){ at, n, (end - at) / n, n });
        for (const struct stream * s = m->streams; s < m->streams_end - 1; s++) {
            transfer(s, (struct gg_span){ at, at + n });
        }
        loops->run(m->code, m->end, n, rows);
        transfer(m->streams_end - 1, (struct gg_span){ at, at + n });
    }
    if (far) {
        loops->await_stores();
    }
}

void gg_evaluate(const struct gg_team * team, const struct gg_formula * formula, const struct ggml_tensor * result, struct gg_runs runs) {
    const struct gg_formula_loops * loops = GG_FOR_LEVEL(gg_formula_loops, team->level);

    struct machine m;
    m.team   = team;
    m.result = result;
    compile(&m, formula);

    for (int64_t rows; runs.count > 0; runs.count -= rows, runs.first += rows * runs.step) {
        rows = runs.count > 1 && point(&m, runs.first, runs.length) == runs.length ? count_rows(&m, runs) : 1;
        if (rows > 1) {
            loops->run(m.code, m.end, runs.length, rows);
        } else {
            evaluate_span(&m, loops, runs.first, runs.first + runs.length);
        }
    }
}
