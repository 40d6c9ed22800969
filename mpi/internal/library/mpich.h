// The binary interface of MPICH's libmpi.so.12, which Intel MPI, MVAPICH and Cray's MPI share.
#pragma once

typedef int               communicator, datatype, operation, request, hints, error_handler;
typedef struct MPI_Status status;

// X(type, name without MPI_, value)
#define CONSTANTS(X)                            \
    X(communicator, COMM_WORLD, 0x44000000)     \
    X(datatype, BYTE, 0x4c00010d)               \
    X(datatype, FLOAT, 0x4c00040a)              \
    X(datatype, DOUBLE, 0x4c00080b)             \
    X(operation, MAX, 0x58000001)               \
    X(operation, SUM, 0x58000003)               \
    X(hints, INFO_NULL, 0x1c000000)             \
    X(error_handler, ERRORS_RETURN, 0x54000001) \
    X(void *, IN_PLACE, -1)                     \
    X(status *, STATUS_IGNORE, 1)               \
    X(int, COMM_TYPE_SHARED, 1)                 \
    X(int, THREAD_FUNNELED, 1)
