// cuBLAS: its rules for arguments, and plain loops for its arithmetic.
#include <algorithm>
#include <cstring>

#include "access.h"
#include "memory.h"
#include "streams.h"
#include "toolkit.h"

namespace {

enum DataType { F32 = 0, F16 = 2, BF16 = 14 };

struct Library : Object {
    handle  stream    = 0;
    address workspace = 0;
    bool    tf32      = false;
};

int blas_status(Status status) {
    enum { ALLOC_FAILED = 3, BAD_VALUE = 7, ARCH_MISMATCH = 8, EXECUTION_FAILED = 13 };

    switch (status) {
        case SUCCESS:        return 0;
        case OUT_OF_MEMORY:  return ALLOC_FAILED;
        case INVALID_VALUE:  return BAD_VALUE;
        case INVALID_DEVICE: return ARCH_MISMATCH;
        default:             return EXECUTION_FAILED;
    }
}

// Serves a call on a handle, whose stream must have outlived it.
int serve_blas(const char * name, handle h, const std::function<void(Library &)> & body, int traits = IN_CONTEXT) {
    return blas_status(serve(name, traits, [&] {
        const auto library = find<Library>(h);
        if (library->stream != 0 && !published(library->stream)) {
            complain("the stream of a cuBLAS handle was destroyed");
        }
        body(*library);
    }));
}

// Queues a routine. It counts as writing the workspace, so two that share one must not run at once.
void queue_routine(const Library & library, const char * name, Job job) {
    require(library.workspace != 0, INVALID_VALUE, "no workspace, so cuBLAS would allocate one, even during a capture");
    enqueue(library.stream, [name, job = std::move(job), workspace = library.workspace] {
        begin_work(name);
        touch_range(workspace, sizeof(float), Access::Write);
        if (!is_disabled(name)) {
            job();
        }
    });
}

float from_bits(uint32_t bits) { return __builtin_bit_cast(float, bits); }

float rounded_to_tf32(float value) { return from_bits((__builtin_bit_cast(uint32_t, value) + 0x1000) & ~0x1fffu); }

// The elements of a matrix, packed column by column.
using Values = std::vector<float>;

// An operand of rows by columns, as the routine means it.
struct Matrix {
    address at;
    size_t  rows, columns, step;
    bool    transposed;
    int     type;

    Matrix(address at, int rows, int columns, int step, int operation = 0, int type = F32) :
        at(at), rows(rows), columns(columns), step(step), transposed(operation != 0), type(type) {
        require(operation >= 0 && operation <= 2, INVALID_VALUE, "an unknown operation");
        require(type == F32 || type == F16 || type == BF16, INVALID_VALUE, "an unknown type");
        require(rows >= 0 && columns >= 0, INVALID_VALUE, "a negative size");
        require(step >= std::max(1, transposed ? columns : rows), INVALID_VALUE, "a leading dimension or an increment that is too small");
        require(at % element_bytes() == 0, INVALID_VALUE, "a misaligned operand");
    }

    static Matrix row(address at, int length, int increment) { return Matrix(at, 1, length, increment); }

    static Matrix column(address at, int length, int increment) { return Matrix(at, length, 1, increment, 1); }

    size_t element_bytes() const { return type == F32 ? 4 : 2; }

    Matrix in_batch(long long elements) const {
        Matrix moved = *this;
        moved.at += elements * element_bytes();
        return moved;
    }

    // Calls visit(address, index in Values) for each element.
    template <typename Visit> void each(Access access, Visit visit) const {
        const size_t length = transposed ? columns : rows, lines = transposed ? rows : columns, size = element_bytes();
        for (size_t line = 0; line < lines && length > 0; line++) {
            const address start = at + line * step * size;
            touch_range(start, length * size, access);
            for (size_t i = 0; i < length; i++) {
                visit(start + i * size, transposed ? i * rows + line : line * rows + i);
            }
        }
    }

    Values read() const {
        Values values(rows * columns);
        each(Access::Read, [&](address element, size_t i) {
            values[i] = type == F32 ? *reinterpret_cast<float *>(element) :
                        type == F16 ? float(*reinterpret_cast<_Float16 *>(element)) :
                                      from_bits(uint32_t(*reinterpret_cast<uint16_t *>(element)) << 16);
        });
        return values;
    }

    // With a factor of 0 the memory is not read.
    Values read_times(float factor) const {
        Values values = factor == 0 ? Values(rows * columns) : read();
        for (float & value : values) {
            value *= factor;
        }
        return values;
    }

    void write(const Values & values) const {
        each(Access::Write, [&](address element, size_t i) { *reinterpret_cast<float *>(element) = values[i]; });
    }

    // An output may be an input only if it is laid out the same.
    void require_apart_or_same(const Matrix & input) const {
        require(at != input.at || (!input.transposed && step == input.step), INVALID_VALUE, "an output in place with another layout");
    }
};

// c = alpha a b + beta c
void multiply(float alpha, const Matrix & a, const Matrix & b, float beta, const Matrix & c, bool tf32 = false) {
    Values x = a.read(), y = b.read(), z = c.read_times(beta);
    if (tf32) {
        std::transform(x.begin(), x.end(), x.begin(), rounded_to_tf32);
        std::transform(y.begin(), y.end(), y.begin(), rounded_to_tf32);
    }
    const size_t m = a.rows, k = a.columns;
    for (size_t j = 0; j < b.columns && alpha != 0; j++) {
        for (size_t l = 0; l < k; l++) {
            const float factor = alpha * y[j * k + l];
            for (size_t i = 0; i < m; i++) {
                z[j * m + i] += factor * x[l * m + i];
            }
        }
    }
    c.write(z);
}

}  // namespace

int standin_blas_create(handle * h, int oldest_architecture) {
    return blas_status(serve("cublasCreate_v2", IN_CONTEXT, [&] {
        note_blocking();
        if (architecture() < oldest_architecture) {
            throw INVALID_DEVICE;
        }
        *h = publish("cuBLAS handles", std::make_shared<Library>());
    }));
}

int cublasDestroy_v2(handle h) {
    const auto destroy = [&](Library &) {
        await_device();
        withdraw(h);
    };
    return serve_blas(__func__, h, destroy, IN_CONTEXT | FINAL);
}

int cublasSetStream_v2(handle h, handle s) {
    return serve_blas(__func__, h, [&](Library & library) {
        find_stream(s);
        library.stream    = s;
        library.workspace = 0;
    });
}

int cublasSetWorkspace_v2(handle h, address at, size_t bytes) {
    return serve_blas(__func__, h, [&](Library & library) {
        require(at % 256 == 0 && addressable(current_device, at, bytes), INVALID_VALUE, "a workspace that is misaligned or out of bounds");
        library.workspace = at;
    });
}

int cublasSetMathMode(handle h, int mode) {
    enum { DEFAULT = 0, TF32_TENSOR_OPS = 3 };

    return serve_blas(__func__, h, [&](Library & library) {
        require(mode == DEFAULT || mode == TF32_TENSOR_OPS, INVALID_VALUE, "an unknown math mode");
        library.tf32 = mode == TF32_TENSOR_OPS && architecture() >= 80;
    });
}

int cublasSgemm_v2(handle h, int ta, int tb, int m, int n, int k, const float * alpha, address a, int lda, address b, int ldb,
                   const float * beta, address c, int ldc) {
    return serve_blas(__func__, h, [&](Library & library) {
        const Matrix x(a, m, k, lda, ta), y(b, k, n, ldb, tb), z(c, m, n, ldc);
        queue_routine(library, "sgemm", [=, alpha = *alpha, beta = *beta, tf32 = library.tf32] { multiply(alpha, x, y, beta, z, tf32); });
    });
}

int cublasGemmStridedBatchedEx(handle h, int ta, int tb, int m, int n, int k, const float * alpha, address a, int type_a, int lda,
                               long long sa, address b, int type_b, int ldb, long long sb, const float * beta, address c, int type_c,
                               int ldc, long long sc, int batches, int compute, int algorithm) {
    enum { COMPUTE_32F = 68, DEFAULT_ALGORITHM = -1 };

    return serve_blas(__func__, h, [&](Library & library) {
        require(type_a == type_b && type_c == F32 && compute == COMPUTE_32F && algorithm == DEFAULT_ALGORITHM, INVALID_VALUE,
                "types or an algorithm that do not go together");
        require(type_a != BF16 || architecture() >= 80, INVALID_DEVICE, "BF16 on a GPU that lacks it");
        require(batches == 1 || (batches > 1 && sc != 0), INVALID_VALUE, "a batch that is empty, or has one output");
        const Matrix x(a, m, k, lda, ta, type_a), y(b, k, n, ldb, tb, type_b), z(c, m, n, ldc);
        queue_routine(library, "batched gemm", [=, alpha = *alpha, beta = *beta, tf32 = library.tf32] {
            for (int i = 0; i < batches; i++) {
                multiply(alpha, x.in_batch(i * sa), y.in_batch(i * sb), beta, z.in_batch(i * sc), tf32);
            }
        });
    });
}

int cublasSgemv_v2(handle h, int ta, int m, int n, const float * alpha, address a, int lda, address x, int incx, const float * beta,
                   address y, int incy) {
    return serve_blas(__func__, h, [&](Library & library) {
        const Matrix matrix(a, ta ? n : m, ta ? m : n, lda, ta);
        const Matrix in = Matrix::column(x, matrix.columns, incx), out = Matrix::column(y, matrix.rows, incy);
        if (m > 0 && n > 0) { // otherwise not even beta is applied
            queue_routine(library, "sgemv", [=, alpha = *alpha, beta = *beta] { multiply(alpha, matrix, in, beta, out); });
        }
    });
}

int cublasSger_v2(handle h, int m, int n, const float * alpha, address x, int incx, address y, int incy, address a, int lda) {
    return serve_blas(__func__, h, [&](Library & library) {
        const Matrix left = Matrix::column(x, m, incx), right = Matrix::row(y, n, incy), sum(a, m, n, lda);
        queue_routine(library, "sger", [=, alpha = *alpha] { multiply(alpha, left, right, 1, sum); });
    });
}

int cublasSswap_v2(handle h, int n, address x, int incx, address y, int incy) {
    return serve_blas(__func__, h, [&](Library & library) {
        const Matrix first = Matrix::row(x, n, incx), second = Matrix::row(y, n, incy);
        queue_routine(library, "sswap", [=] {
            const Values held = first.read();
            first.write(second.read());
            second.write(held);
        });
    });
}

int cublasSscal_v2(handle h, int n, const float * alpha, address x, int incx) {
    return serve_blas(__func__, h, [&](Library & library) {
        const Matrix vector = Matrix::row(x, n, incx);
        queue_routine(library, "sscal", [=, alpha = *alpha] {
            Values values = vector.read();
            std::transform(values.begin(), values.end(), values.begin(), [&](float value) { return alpha * value; });
            vector.write(values);
        });
    });
}

int cublasSgeam(handle h, int ta, int tb, int m, int n, const float * alpha, address a, int lda, const float * beta, address b, int ldb,
                address c, int ldc) {
    return serve_blas(__func__, h, [&](Library & library) {
        const Matrix x(a, m, n, lda, ta), y(b, m, n, ldb, tb), z(c, m, n, ldc);
        z.require_apart_or_same(x);
        z.require_apart_or_same(y);
        queue_routine(library, "sgeam", [=, alpha = *alpha, beta = *beta] {
            Values sum = x.read_times(alpha);
            std::transform(sum.begin(), sum.end(), y.read_times(beta).begin(), sum.begin(), std::plus<>());
            z.write(sum);
        });
    });
}

int cublasSdgmm(handle h, int side, int m, int n, address a, int lda, address x, int incx, address c, int ldc) {
    enum { LEFT = 0, RIGHT = 1 };

    return serve_blas(__func__, h, [&](Library & library) {
        require(side == LEFT || side == RIGHT, INVALID_VALUE, "an unknown side");
        const Matrix in(a, m, n, lda), diagonal = Matrix::row(x, side == RIGHT ? n : m, incx), out(c, m, n, ldc);
        out.require_apart_or_same(in);
        queue_routine(library, "sdgmm", [=] {
            Values       values  = in.read();
            const Values factors = diagonal.read();
            for (size_t i = 0; i < values.size(); i++) {
                values[i] *= factors[side == RIGHT ? i / m : i % m];
            }
            out.write(values);
        });
    });
}
