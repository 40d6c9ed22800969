// Functions of a vector. Each gives for NaN and the infinities what ggml's does.
#pragma once

typedef int32_t integers __attribute__((vector_size(sizeof(vec))));

// Splits x into n*ln 2 and the rest, which is at most 0.35, for |x| < 2^15.
INLINE vec reduce_by_ln2(vec x, vec * n) {
    const float rounder = 0x1.8p23f;   // a sum with this has no bits left for a fraction
    const float ln2     = 0.693359375; // few enough bits for its product with n to be exact

    *n = mul_add(x, splat(M_LOG2E), splat(rounder)) - rounder;
    return mul_add(*n, splat(ln2 - M_LN2), mul_add(*n, splat(-ln2), x));
}

// For such a rest. The polynomial is a minimax fit with a relative error of 1e-7, summed in pairs for low latency.
INLINE vec exp_of_rest(vec r) {
    const vec r2     = r * r;
    const vec low    = mul_add(r, splat(0.999999702f), splat(1));
    const vec middle = mul_add(r, splat(0.166676372f), splat(0.499991506f));
    const vec high   = mul_add(r, splat(0.00829030853f), splat(0.0418979637f));
    return mul_add(r2, mul_add(r2, high, middle), low);
}

// For x <= 89. Lanes that would underflow to zero, as masked logits do, skip the processor's slow path for that.
INLINE vec exp_of_limited(vec x) {
    const vec floor = splat(-104);
    vec       n;
    const vec r = reduce_by_ln2(max(floor, x), &n);
    return times_power_of_2(choose(at_most(x, floor), splat(0), exp_of_rest(r)), n);
}

// Returns 2^n for whole numbers n from -126 to 127, and infinity for 128.
INLINE vec power_of(vec n) { return (vec) ((words) (n + (0x1.8p23f + 127)) << 23); }

INLINE vec exp_of(vec x) { return exp_of_limited(min(splat(89), x)); }

// e^x - 1 without cancellation near 0, from seven terms of its series. x is first limited to [-20,20].
INLINE vec bounded_expm1(vec x) {
    vec       n;
    const vec r = reduce_by_ln2(max(splat(-20), min(splat(20), x)), &n), r2 = r * r;

    const vec low    = mul_add(r, splat(1.f / 6), splat(1.f / 2));
    const vec middle = mul_add(r, splat(1.f / 120), splat(1.f / 24));
    const vec high   = mul_add(r, splat(1.f / 5040), splat(1.f / 720));
    const vec power  = power_of(n);
    return mul_add(mul_add(r2 * r2, mul_add(r2, high, middle), mul_add(r2, low, r)), power, power - 1);
}

INLINE vec if_positive(vec x, vec yes, vec no) { return choose(above(x, splat(0)), yes, no); }
INLINE vec magnitude(vec x) { return (vec) ((words) x & 0x7fffffff); }

// Computed on the positive side, so that the function is exactly odd.
INLINE vec tanh_of(vec x) {
    const vec e = bounded_expm1(2 * magnitude(x));
    const vec y = e / (e + 2);
    return choose(above(splat(0), x), -y, y);
}

// Beside 1, an exponential needs no care for underflow. It overflows a little early, where the sigmoid is subnormal.
INLINE vec times_sigmoid(vec factor, vec x) {
    vec       n;
    const vec r = reduce_by_ln2(max(splat(-30), min(splat(89), -x)), &n);
    return factor / mul_add(exp_of_rest(r), power_of(n), splat(1));
}

// (1 + tanh u) / 2 is the sigmoid of 2u. Like ggml's, the result is 0 from -10 down, whatever the gate.
INLINE vec gated_gelu(vec x, vec gate) {
    const float twice_root = M_2_SQRTPI * M_SQRT2; // 2 * sqrt(2/pi)
    const vec   y          = times_sigmoid(x, x * mul_add(x * x, splat(twice_root * 0.044715f), splat(twice_root)));
    return choose(at_most(x, splat(-10)), splat(0), y * gate);
}

// Takes erfc from formula 7.1.26 of Abramowitz and Stegun, which is good to 1.5e-7.
INLINE vec gelu_erf(vec x) {
    const vec t = 1 / mul_add(magnitude(x), splat(0.3275911 * M_SQRT1_2), splat(1));

    vec p = mul_add(t, splat(1.061405429f), splat(-1.453152027f));
    p     = mul_add(t, p, splat(1.421413741f));
    p     = mul_add(t, p, splat(-0.284496736f));
    p     = mul_add(t, p, splat(0.254829592f));

    const vec tail = 0.5f * t * p * exp_of(-0.5f * x * x);
    return x * if_positive(x, 1 - tail, tail);
}

INLINE vec gelu_quick(vec x) { return times_sigmoid(x, 1.702f * x); }

INLINE vec silu_back(vec dy, vec x) {
    const vec s = times_sigmoid(splat(1), x);
    return dy * s * mul_add(x, 1 - s, splat(1));
}

INLINE vec hardsigmoid(vec x) { return min(max((x + 3) * (1.f / 6), splat(0)), splat(1)); }

// Returns y, which is not negative, with the sign of x.
INLINE vec with_sign_of(vec x, vec y) { return (vec) ((words) y | ((words) x & 0x80000000)); }

// Rounds x >= 0 to a whole number, a tie to the even one. From 2^23 on, every float is whole.
INLINE vec nearest_whole(vec x) { return choose(above(x, splat(0x1p23f)), x, x + 0x1p23f - 0x1p23f); }

INLINE vec floor_of(vec x) {
    const vec nearest = with_sign_of(x, nearest_whole(magnitude(x)));
    return choose(above(nearest, x), nearest - 1, nearest);
}

// A tie goes away from zero.
INLINE vec round_of(vec x) {
    const vec size = magnitude(x), nearest = nearest_whole(size);
    return with_sign_of(x, choose(at_most(splat(0.5f), size - nearest), nearest + 1, nearest));
}

// Returns log((1 + s) / (1 - s)) for |s| <= 1/3, from its series.
INLINE vec twice_atanh(vec s) {
    const vec s2 = s * s;

    vec series = splat(2.f / 15);
    UNROLLED for (int k = 13; k > 0; k -= 2) {
        series = mul_add(series, s2, splat(2.f / k));
    }
    return s * series;
}

// Splits x into a power of 2 and a factor within a root of 2 from 1.
INLINE vec log_of(vec x) {
    enum { ROOT_OF_HALF = 0x3f3504f3, FRACTION_BITS = 23 };

    const mask     subnormal = above(splat(FLT_MIN), x);
    const words    bits      = (words) choose(subnormal, x * 0x1p23f, x);
    const integers power     = (integers) (bits - ROOT_OF_HALF) >> FRACTION_BITS;
    const vec      factor    = (vec) (bits - ((words) power << FRACTION_BITS));
    const vec      exponent  = __builtin_convertvector(power, vec) - choose(subnormal, splat(23), splat(0));

    const vec finite = mul_add(exponent, splat(M_LN2), twice_atanh((factor - 1) / (factor + 1)));
    return if_positive(x, choose(above(x, splat(FLT_MAX)), x, finite), choose(at_most(splat(0), x), splat(-INFINITY), splat(NAN)));
}

INLINE vec softplus(vec x) {
    const vec e = exp_of_limited(-magnitude(x));
    return max(splat(0), x) + twice_atanh(e / (2 + e));
}

enum { LARGEST_REDUCED_ANGLE = 1 << 17 };

// Replaces the lanes of y whose angles are too large for three floats of π/2.
LOOP __attribute__((noinline, cold, unused)) vec with_far_sines(vec y, vec x, int quarter_turns) {
    for (int i = 0; i < LANES; i++) {
        if (fabsf(x[i]) > LARGEST_REDUCED_ANGLE) {
            y[i] = quarter_turns == 0 ? sinf(x[i]) : cosf(x[i]);
        }
    }
    return y;
}

// Returns the sine of x after 0 or 1 more quarter turns, from the series of the rest of x after the nearest quarter.
INLINE vec sine(vec x, const int quarter_turns) {
    const float rounder = 0x1.8p23f; // a sum with this has the nearest whole number in its last bits
    const vec   shifted = mul_add(x, splat(M_2_PI), splat(rounder)), n = shifted - rounder;
    const vec   r = mul_add(n, splat(1.71512451e-15f), mul_add(n, splat(4.37113883e-8f), mul_add(n, splat(-1.57079637f), x))), r2 = r * r;

    vec odd = splat(1.f / 362880), even = splat(1.f / 40320);
    odd  = mul_add(mul_add(mul_add(odd, r2, splat(-1.f / 5040)), r2, splat(1.f / 120)), r2, splat(-1.f / 6));
    even = mul_add(mul_add(mul_add(even, r2, splat(-1.f / 720)), r2, splat(1.f / 24)), r2, splat(-1.f / 2));

    const words quarter = (words) shifted + quarter_turns, is_odd = -(quarter & 1);
    const words size    = ((words) mul_add(odd * r2, r, r) & ~is_odd) | ((words) mul_add(even, r2, splat(1)) & is_odd);
    const vec   y       = (vec) (size ^ (quarter & 2) << 30);
    return max_lanes(max(magnitude(x), splat(0))) > LARGEST_REDUCED_ANGLE ? with_far_sines(y, x, quarter_turns) : y;
}
