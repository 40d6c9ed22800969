// Turns pairs of elements in a plane, each by its own angle.

LOOP void rotate_halves(float * y, const float * x, const float * cosines, const float * sines, int64_t pairs) {
    EACH_VECTOR(pairs, {
        const vec a = get(here, x), b = get(here, x + pairs), c = get(here, cosines), s = get(here, sines);
        put(here, y, mul_add(a, c, -b * s));
        put(here, y + pairs, mul_add(b, c, a * s));
    });
}

LOOP void rotate_pairs(float * y, const float * x, const float * cosines, const float * sines, int64_t pairs) {
    EACH_VECTOR(pairs, {
        const struct lanes low  = { 2 * here.at, gg_min(2 * here.count, LANES) };
        const struct lanes high = { 2 * here.at + LANES, gg_max(2 * here.count - LANES, 0) };
        const vec          c = get(here, cosines), s = get(here, sines);

        vec a, b;
        deinterleave(get(low, x), get(high, x), &a, &b);
        interleave(mul_add(a, c, -b * s), mul_add(b, c, a * s), &a, &b);
        put(low, y, a);
        put(high, y, b);
    });
}
