// Chooses the kernel for a node and the instruction set for this processor.
#include "custom.h"

#include <string.h>

enum gg_custom_isa gg_custom_best_isa(void) {
#if defined(__x86_64__)
    if (__builtin_cpu_supports("avx512f")) {
        return GG_CUSTOM_AVX512;
    }
    if (__builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma")) {
        return GG_CUSTOM_AVX2;
    }
#endif
    return GG_CUSTOM_PORTABLE;
}

static const struct gg_vector_loops * const loops_for[] = {
    [GG_CUSTOM_PORTABLE] = &gg_loops_portable,
#if defined(__x86_64__)
    [GG_CUSTOM_AVX2]   = &gg_loops_avx2,
    [GG_CUSTOM_AVX512] = &gg_loops_avx512,
#endif
};

static void dropout(const struct gg_vector_loops * loops, struct ggml_tensor * dst, struct gg_share share) {
    const int32_t bits = gg_custom_arg(dst, 0);
    float         rate;
    memcpy(&rate, &bits, sizeof(rate));

    const struct gg_dropout job = {
        .x         = dst->src[0]->data,
        .dst       = dst->data,
        .seed      = *(const uint32_t *) dst->src[1]->data,
        .threshold = (uint32_t) (rate * 0x1p24f),
        .scale     = 1.0f / (1.0f - rate),
    };
    loops->dropout(&job, gg_share_of(share, ggml_nelements(dst)));
}

void gg_custom_compute_with(enum gg_custom_isa isa, struct ggml_tensor * dst, struct gg_share share) {
    if (ggml_is_empty(dst)) {
        return;
    }
    switch (gg_custom_kind_of(dst)) {
        case GG_CUSTOM_SPMM:                gg_custom_spmm(loops_for[isa], dst, share);  break;
        case GG_CUSTOM_SDDMM:               gg_custom_sddmm(loops_for[isa], dst, share); break;
        case GG_CUSTOM_DROPOUT:             dropout(loops_for[isa], dst, share);         break;
        case GG_CUSTOM_GATHER:              gg_custom_gather(dst, share);                break;
        case GG_CUSTOM_CSR_TO_DENSE:        gg_custom_csr_to_dense(dst, share);          break;
        case GG_CUSTOM_CSR_SAMPLE:          gg_custom_csr_sample(dst, share);            break;
        case GG_CUSTOM_CONV_2D_BACK_INPUT:  gg_custom_conv_back_input(dst, share);       break;
        case GG_CUSTOM_CONV_2D_BACK_KERNEL: gg_custom_conv_back_kernel(dst, share);      break;
        case GG_CUSTOM_NONE:                                                             break;
    }
}

void gg_custom_compute(struct ggml_tensor * dst, int ith, int nth, void * userdata) {
    (void) userdata;
    gg_custom_compute_with(gg_custom_best_isa(), dst, (struct gg_share){ith, nth});
}
