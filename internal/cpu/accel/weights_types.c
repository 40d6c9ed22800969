// Finds the loops of a type. The tables of codes are not kept here: they are learnt from the linked ggml, by having
// it decode blocks whose first elements have each code in turn.
#include <math.h>
#include <pthread.h>

#include "weights.h"

bool                  gg_has_bf16_products;
struct gg_code_tables gg_codes;

struct probe {
    enum ggml_type type;
    void *         table;
    int            table_bytes, code_bytes;
    struct {
        int at, value;
    } unit[2];          // the bytes that give a block of zeros the scale 1
    int low, high;      // the bytes that hold the first code, and what it has beyond 8 bits
    int factor, zero;   // an entry is factor * value + zero
};

#define TABLE(name) gg_codes.name, sizeof gg_codes.name, sizeof *gg_codes.name
#define LEADING_ONE { { 0, 0x00 }, { 1, 0x3c } } // in F16

static const struct probe probes[] = {
    { GGML_TYPE_IQ4_NL, TABLE(iq4), LEADING_ONE, 2, 2, 1, 0 },
    { GGML_TYPE_MXFP4, TABLE(fp4), { { 0, 128 }, { 0, 128 } }, 1, 1, 1, GG_FP4_ZERO },
    { GGML_TYPE_IQ3_XXS, TABLE(iq3_xxs), LEADING_ONE, 2, 2, 4, GG_LATTICE_ZERO },
    { GGML_TYPE_IQ3_S, TABLE(iq3_s), LEADING_ONE, 2, 66, 1, GG_IQ3_S_ZERO },
    { GGML_TYPE_IQ2_XXS, TABLE(iq2_xxs), LEADING_ONE, 2, 2, 8, GG_LATTICE_ZERO },
    { GGML_TYPE_IQ2_XS, TABLE(iq2_xs), LEADING_ONE, 2, 3, 8, GG_LATTICE_ZERO },
    { GGML_TYPE_IQ2_S, TABLE(iq2_s), LEADING_ONE, 2, 66, 8, GG_LATTICE_ZERO },
    { GGML_TYPE_IQ1_S, TABLE(iq1_s), LEADING_ONE, 2, 34, 1, 1 }, // rounding drops its shift of an eighth
    { GGML_TYPE_IQ1_M, TABLE(iq1_m), { { 53, 0xc0 }, { 55, 0x30 } }, 0, 32, 8, GG_IQ1_M_ZERO },
};

static void learn(const struct probe * p) {
    const struct ggml_type_traits * traits = ggml_get_type_traits(p->type);
    for (int code = 0; code < p->table_bytes / p->code_bytes; code++) {
        _Alignas(8) uint8_t block[GG_STRIP] = { 0 };
        float               values[GG_STRIP];
        block[p->unit[0].at] = p->unit[0].value;
        block[p->unit[1].at] = p->unit[1].value;
        block[p->high]       = code >> 8;
        block[p->low]        = code & 0xff;
        traits->to_float(block, values, traits->blck_size);
        for (int i = 0; i < p->code_bytes; i++) {
            ((uint8_t *) p->table)[code * p->code_bytes + i] = (uint8_t) (lroundf(values[i] * p->factor) + p->zero);
        }
    }
}

static void learn_all(void) {
    for (size_t i = 0; i < sizeof probes / sizeof *probes; i++) {
        learn(&probes[i]);
    }
}

// The formats with codes are all numbered after the K formats, so the common types never wait for the tables.
static bool may_have_codes(enum ggml_type type) { return type > GGML_TYPE_Q8_K && type != GGML_TYPE_BF16; }

#if defined(__x86_64__)
#define TABLE_OF(name, level) ((level) == GG_AVX512 ? name##_avx512 : (level) == GG_AVX2 ? name##_avx2 : NULL)
#else
#define TABLE_OF(name, level) NULL
#endif

const struct gg_weight_loops * gg_weight_loops(enum ggml_type type, enum gg_level level) {
    static pthread_once_t          learnt = PTHREAD_ONCE_INIT;
    const struct gg_weight_loops * table  = TABLE_OF(gg_weights, level);
    if (table == NULL || table[type].matvec == NULL) {
        return NULL;
    }
    if (may_have_codes(type)) {
        pthread_once(&learnt, learn_all);
    }
    return &table[type];
}

gg_encoder gg_encoder_of(enum ggml_type type, enum gg_level level) {
    const gg_encoder * table = TABLE_OF(gg_encoders, level);
    return gg_weight_loops(type, level) != NULL ? table[type] : NULL;
}

gg_decoder gg_decoder_of(enum ggml_type type, enum gg_level level) {
    const struct gg_weight_loops * loops = gg_weight_loops(type, level);
    return loops != NULL ? loops->to_float : ggml_get_type_traits(type)->to_float;
}
