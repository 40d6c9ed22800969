// Rotary position embedding and fused attention.

// A thread turns one pair of a by the angle of position b, with optional frequency factors c.
// i = rotated dimensions, whether a pair is split over the two halves (NeoX), direction.
// f = ratio of successive frequencies, frequency scale, YaRN's mix, magnitude, and the two ends of its ramp.
KERNEL(rope) {
    const u32 i = thread_index();
    if (i >= p.dst.count / 2) {
        return;
    }
    At        first = p.dst.element(2 * i), second = first;
    const u32 pair = first.x / 2, pairs = p.i[0] / 2;

    float cosine = 1, sine = 0;
    second.x++;
    if (pair < pairs) {
        const float plain = p.b.flat<int>()[first.z] * powf(p.f[0], pair) / (p.c.data ? p.c.flat()[pair] : 1);
        const float mix   = p.f[2] * (1 - __saturatef((pair - p.f[4]) / fmaxf(0.001f, p.f[5] - p.f[4])));
        sincosf(p.f[1] * plain * (1 - mix) + plain * mix, &sine, &cosine);
        cosine *= p.f[3];
        sine *= p.f[3] * p.i[2];
        if (p.i[1]) {
            first.x  = pair;
            second.x = pair + pairs;
        }
    }
    const float x = load(p.a, first), y = load(p.a, second);
    store(p.dst, first, pair < pairs ? x * cosine - y * sine : x);
    store(p.dst, second, pair < pairs ? x * sine + y * cosine : y);
}

// A block attends with one query of a over keys b and values c, with optional
// mask d and sinks e. It scores a key per thread, then folds that tile of keys
// into the running result. f = scale, ALiBi bias, soft cap.
KERNEL(attend) {
    __shared__ float weights[ATTEND_THREADS];

    const At    query = p.a.row(blockIdx.x);
    const u32   keys = p.b.ne[1], width = p.c.ne[0];
    const u32   key_head = query.z / (p.a.ne[2] / p.b.ne[2]), key_batch = query.w / (p.a.ne[3] / p.b.ne[3]);
    const u32   value_head = query.z / (p.a.ne[2] / p.c.ne[2]), value_batch = query.w / (p.a.ne[3] / p.c.ne[3]);
    const float slope = head_slope(p.f[1], query.z, p.a.ne[2]);

    const float * q   = p.a.at(query);
    float *       out = p.dst.at({ 0, query.z, query.y, query.w });
    for (u32 j = threadIdx.x; j < width; j += blockDim.x) {
        out[j] = 0;
    }

    float top = p.e.data ? p.e.flat()[query.z] : -INF, total = p.e.data ? 1 : 0;
    for (u32 base = 0; base < keys; base += blockDim.x) {
        const u32 key   = base + threadIdx.x;
        float     score = -INF;
        if (key < keys) {
            score = p.d.data ? slope * load(p.d, p.d.wrapped({ key, query.y, query.z, query.w })) : 0;
        }
        if (score != -INF) {
            float dot = 0;
            for (u32 j = 0; j < p.a.ne[0]; j++) {
                dot += q[j] * load(p.b, { j, key, key_head, key_batch });
            }
            score += p.f[2] != 0 ? p.f[2] * tanhf(dot * p.f[0] / p.f[2]) : dot * p.f[0];
        }

        const float new_top = fmaxf(top, across_block<Max>(score));
        const float fade    = top == -INF ? 0 : expf(top - new_top);
        const float mine    = score == -INF ? 0 : expf(score - new_top);

        weights[threadIdx.x] = mine;
        total                = total * fade + across_block<Sum>(mine); // its barriers also publish weights
        top                  = new_top;

        const u32 tile = min(blockDim.x, keys - base);
        for (u32 j = threadIdx.x; j < width; j += blockDim.x) {
            float sum = out[j] * fade;
            for (u32 k = 0; k < tile; k++) {
                if (weights[k] != 0) { // a masked value may be anything
                    sum += weights[k] * load(p.c, { j, base + k, value_head, value_batch });
                }
            }
            out[j] = sum;
        }
    }
    for (u32 j = threadIdx.x; j < width; j += blockDim.x) {
        out[j] = total == 0 ? 0 : out[j] / total;
    }
}
