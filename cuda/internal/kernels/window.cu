// Kernels that slide a window over images of shape (w, h, channels, n).

// The arguments i of every kernel here.
struct Window {
    int kw, kh, sx, sy, px, py, dx, dy;

    __device__ Window(const Args & p) :
        kw(p.i[0]), kh(p.i[1]), sx(p.i[2]), sy(p.i[3]), px(p.i[4]), py(p.i[5]), dx(p.i[6]), dy(p.i[7]) {}

    // The pixel under tap (kx, ky) of window `at`. Left of or above the image, it wraps to a huge position.
    __device__ At pixel(At at, int kx, int ky) const { return { at.x * sx + kx * dx - px, at.y * sy + ky * dy - py, at.z, at.w }; }

    // Calls visit(window, tap) for each window of a grid like `windows` that covers pixel `at`.
    template <typename Visit> __device__ void covering(At at, u32 columns, u32 rows, Visit visit) const {
        for (int ky = 0; ky < kh; ky++) {
            const int y = (int) at.y + py - ky * dy;
            const u32 row = sy == 1 ? y : y / sy;
            if (y < 0 || row * sy != y || row >= rows) {
                continue;
            }
            for (int kx = 0; kx < kw; kx++) {
                const int x = (int) at.x + px - kx * dx;
                const u32 column = sx == 1 ? x : x / sx;
                if (x >= 0 && column * sx == x && column < columns) {
                    visit(At{ column, row, at.z, at.w }, ky * kw + kx);
                }
            }
        }
    }
};

__device__ inline bool inside(const Tensor & image, At at) { return at.x < image.ne[0] && at.y < image.ne[1]; }

// Copies the windows of a to dst (windows across, windows down, taps * channels, n),
// which may have any strides. A thread copies one channel of one window.
KERNEL(unfold) {
    const Window window(p);
    const u32    taps = window.kw * window.kh, i = thread_index();
    if (i >= p.b.count) {
        return;
    }
    const At at = p.b.element(i); // b has the shape (windows across, windows down, channels, n)
    At       to = { at.x, at.y, at.z * taps, at.w };
    for (int ky = 0; ky < window.kh; ky++) {
        for (int kx = 0; kx < window.kw; kx++, to.z++) {
            const At from = window.pixel(at, kx, ky);
            store(p.dst, to, inside(p.a, from) ? *p.a.at(from) : 0);
        }
    }
}

// The transpose of unfold: sums the windows a back into images dst.
KERNEL(refold) {
    const Window window(p);
    const u32    taps = window.kw * window.kh, i = thread_index();
    if (i >= p.dst.count) {
        return;
    }
    const At at  = p.dst.element(i);
    float    sum = 0;
    window.covering(at, p.a.ne[0], p.a.ne[1], [&](At w, u32 tap) { sum += *p.a.at({ w.x, w.y, w.z * taps + tap, w.w }); });
    *p.dst.at(at) = sum;
}

struct Pooled {
    float sum = 0, top = -FLOAT_MAX;
    int   count = 0, top_tap = -1; // the first tap that holds the maximum
};

__device__ inline Pooled pool_window(const Window & window, const Tensor & image, At at) {
    Pooled pooled;
    for (int ky = 0; ky < window.kh; ky++) {
        float of_row = 0; // one running sum over a whole image would lose its precision
        for (int kx = 0; kx < window.kw; kx++) {
            const At from = window.pixel(at, kx, ky);
            if (inside(image, from)) {
                const float v = *image.at(from);
                of_row += v;
                pooled.count++;
                if (!(v <= pooled.top)) {
                    pooled.top     = v;
                    pooled.top_tap = ky * window.kw + kx;
                }
            }
        }
        pooled.sum += of_row;
    }
    return pooled;
}

KERNEL(max_pool) {
    const u32 i = thread_index();
    if (i < p.dst.count) {
        const At at   = p.dst.element(i);
        *p.dst.at(at) = pool_window(Window(p), p.a, at).top;
    }
}

// Divides by f[0] or, if that is 0, by the number of taps inside the image.
KERNEL(mean_pool) {
    const u32 i = thread_index();
    if (i < p.dst.count) {
        const At     at     = p.dst.element(i);
        const Pooled pooled = pool_window(Window(p), p.a, at);
        *p.dst.at(at)       = pooled.sum / (p.f[0] != 0 ? p.f[0] : max(pooled.count, 1));
    }
}

// a is the gradient of the pooled result. b is the input of a max pool, and absent for a mean pool.
KERNEL(pool_back) {
    const Window window(p);
    const u32    i = thread_index();
    if (i >= p.dst.count) {
        return;
    }
    const At at  = p.dst.element(i);
    float    sum = 0;
    window.covering(at, p.a.ne[0], p.a.ne[1], [&](At w, int tap) {
        if (!p.b.data) {
            sum += *p.a.at(w) / (window.kw * window.kh);
        } else if (pool_window(window, p.b, w).top_tap == tap) {
            sum += *p.a.at(w);
        }
    });
    *p.dst.at(at) = sum;
}
