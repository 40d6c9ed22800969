// Loops that need a whole row, the optimizer steps and dropout.
#include "../../abi/custom_op.h"

LOOP double sum(const float * x, int64_t n) {
    struct total t = { 0 };
    EACH_VECTOR(n, add_to(&t, get(here, x)));
    return value_of(t);
}

LOOP double sum_halves(const uint16_t * x, enum ggml_type type, int64_t n) {
    struct total t = { 0 };
    EACH_VECTOR(n, add_to(&t, type == GGML_TYPE_F16 ? load_f16(x + here.at, here.count) : load_bf16(x + here.at, here.count)));
    return value_of(t);
}

LOOP double dot(const float * a, const float * b, int64_t n) {
    struct total t = { 0 };
    EACH_VECTOR(n, add_to(&t, get(here, a) * get(here, b)));
    return value_of(t);
}

// A NaN need not survive the maximum: it reaches the whole row through the sum of the exponentials.
INLINE vec largest(const float * x, int64_t n) {
    vec top = splat(-INFINITY), other = top;
    for (; n >= 2 * LANES; n -= 2 * LANES, x += 2 * LANES) {
        top   = max(top, load(x));
        other = max(other, load(x + LANES));
    }
    EACH_VECTOR(n, top = max(top, padded(here, get(here, x), -INFINITY)));
    return splat(max_lanes(max(top, other)));
}

// Sets y to e^(x - top) and returns its sum. Meanwhile the rows that come next are fetched.
INLINE double exponentials(float * y, const float * x, vec top, int64_t n, const float * next_x, const float * next_y) {
    enum { CHUNK = 16 * LANES }; // few enough terms to add in single precision
    struct total t = { 0 };
    for (int64_t i = 0; i < n; i += CHUNK) {
        const int64_t length = gg_min(CHUNK, n - i);
        vec           part   = splat(0);
        EACH_VECTOR(length, {
            __builtin_prefetch(next_x + i + here.at);
            __builtin_prefetch(next_y + i + here.at, 1);
            const vec e = padded(here, exp_of_limited(get(here, x + i) - top), 0);
            part += e;
            put(here, y + i, e);
        });
        add_to(&t, part);
    }
    return value_of(t);
}

LOOP void soft_max(float * y, const float * x, struct gg_softmax_mask mask, float scale, int64_t n) {
    const float * next_x = x + n;
    if (mask.data != NULL) {
        EACH_VECTOR(n, {
            const vec bias = mask.f16 ? load_f16((const ggml_fp16_t *) mask.data + here.at, here.count) : get(here, mask.data);
            put(here, y, mul_add(get(here, x), splat(scale), bias));
        });
        x = y;
    } else if (scale != 1) {
        map_MUL_SCALAR(y, x, &scale, n);
        x = y;
    }
    const vec top = largest(x, n);

    // A short row, such as a classifier's, stays in its register.
    if (n <= LANES) {
        const struct lanes row = { 0, n };
        const vec          e   = padded(row, exp_of_limited(get(row, x) - top), 0);
        put(row, y, e / sum_lanes(e));
        return;
    }
    const float inverse = 1 / exponentials(y, x, top, n, next_x, y + n);
    map_MUL_SCALAR(y, y, &inverse, n);
}

LOOP void soft_max_back(float * dx, const float * dy, const float * y, float scale, int64_t n) {
    const float expected = dot(y, dy, n);
    EACH_VECTOR(n, put(here, dx, (get(here, dy) - expected) * get(here, y) * scale));
}

LOOP float cross_entropy(const float * logits, const float * labels, int64_t n) {
    const vec    top = largest(logits, n);
    struct total t   = { 0 };
    EACH_VECTOR(n, add_to(&t, padded(here, exp_of_limited(get(here, logits) - top), 0)));
    const float log_sum = logf(value_of(t));

    struct total loss = { 0 };
    EACH_VECTOR(n, {
        // A class without a label adds nothing, even if its logit is -Inf. A NaN passes the minimum.
        const vec label = get(here, labels), surprise = log_sum - (get(here, logits) - top);
        add_to(&loss, padded(here, choose(at_most(magnitude(label), splat(0)), min(splat(FLT_MAX), surprise), surprise) * label, 0));
    });
    return value_of(loss);
}

LOOP void norm(float * y, const float * x, float eps, int64_t n) {
    const float  mean = (float) sum(x, n) / n;
    struct total t    = { 0 };
    EACH_VECTOR(n, {
        const vec centred = padded(here, get(here, x) - mean, 0);
        add_to(&t, centred * centred);
    });
    const float scale = 1 / sqrtf((float) (value_of(t) / n) + eps);
    EACH_VECTOR(n, put(here, y, (get(here, x) - mean) * scale));
}

LOOP void rms_norm(float * y, const float * x, float eps, int64_t n) {
    const float scale = 1 / sqrtf((float) (dot(x, x, n) / n) + eps);
    map_MUL_SCALAR(y, x, &scale, n);
}

LOOP void rms_norm_back(float * dx, const float * dy, const float * x, float eps, int64_t n) {
    const float squares = dot(x, x, n);
    const float along_x = (float) -dot(x, dy, n) / (squares + eps * n);
    const float scale   = 1 / sqrtf(squares / n + eps);
    EACH_VECTOR(n, put(here, dx, mul_add(get(here, x), splat(along_x), get(here, dy)) * scale));
}

LOOP void adamw(float * w, const float * grad, float * m, float * v, const float * params, int64_t n) {
    const float rate = params[0], beta1 = params[1], beta2 = params[2], eps = params[3], keep = 1 - rate * params[4];
    const float unbias1 = params[5], unbias2 = params[6];
    EACH_VECTOR(n, {
        const vec g      = get(here, grad);
        const vec mean   = mul_add(get(here, m), splat(beta1), g * (1 - beta1));
        const vec square = mul_add(get(here, v), splat(beta2), g * g * (1 - beta2));
        const vec step   = rate * (mean * unbias1) / (square_root(square * unbias2) + eps);
        const vec weight = mul_add(get(here, w), splat(keep), -step);
        put(here, m, mean);
        put(here, v, square);
        put(here, w, weight);
    });
}

LOOP void sgd(float * w, const float * grad, const float * params, int64_t n) {
    const float rate = params[0], keep = 1 - rate * params[1];
    EACH_VECTOR(n, put(here, w, mul_add(get(here, w), splat(keep), -rate * get(here, grad))));
}

LOOP void dropout(float * y, const float * x, uint32_t seed, float rate, struct gg_span elements) {
    const uint32_t threshold = rate * 0x1p24f;
    const float    scale     = 1 / (1 - rate);
    EACH_VECTOR(gg_length(elements), {
        words hash = lane_numbers() + (uint32_t) (elements.begin + here.at);
        GG_DROPOUT_HASH(hash, seed);
        put(here, y + elements.begin, (vec) ((words) (get(here, x + elements.begin) * scale) & (words) (hash >> 8 >= threshold)));
    });
}

// Of equal elements it takes the last. The binding has replaced any NaN.
LOOP int32_t argmax(const float * x, int64_t n) {
    enum { CHUNK = 16 * LANES };

    float   top   = -INFINITY;
    int64_t after = 1; // the end of the last chunk that has it
    for (int64_t begin = 0; begin < n; begin += CHUNK) {
        const int64_t length = gg_min(CHUNK, n - begin);

        vec tops = splat(-INFINITY);
        EACH_VECTOR(length, tops = max(padded(here, get(here, x + begin), -INFINITY), tops));
        const float chunk_top = max_lanes(tops);
        if (chunk_top >= top) {
            top   = chunk_top;
            after = begin + length;
        }
    }
    int64_t at = after - 1;
    while (at > 0 && x[at] != top) {
        at--;
    }
    return at;
}

LOOP struct gg_magnitudes magnitudes(const float * x, int64_t n) {
    vec   least = splat(INFINITY), most = splat(0);
    words nan   = { 0 };
    EACH_VECTOR(n, {
        const vec v = (vec) ((words) get(here, x) & INT32_MAX);
        least       = min(choose(above(v, splat(0)), v, splat(INFINITY)), least);
        most        = max(v, most);
        nan |= 0x7f800000 - (words) v; // goes negative above infinity
    });
    const bool has_nan = max_lanes((vec) (nan >> 31 << 30)) > 0;
    return (struct gg_magnitudes){ -max_lanes(-least), has_nan ? NAN : max_lanes(most) };
}
