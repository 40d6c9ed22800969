// The binary interface of Open MPI's libmpi.so.40, whose handles are the addresses of its variables.
#pragma once

typedef struct ompi_communicator_t * communicator;
typedef struct ompi_datatype_t *     datatype;
typedef struct ompi_op_t *           operation;
typedef struct ompi_request_t *      request;
typedef struct ompi_info_t *         hints;
typedef struct ompi_errhandler_t *   error_handler;
typedef struct ompi_status_public_t  status;

// X(type, name without MPI_, value)
#define CONSTANTS(X)                                                    \
    X(communicator, COMM_WORLD, ADDRESS_OF(ompi_mpi_comm_world))        \
    X(datatype, BYTE, ADDRESS_OF(ompi_mpi_byte))                        \
    X(datatype, FLOAT, ADDRESS_OF(ompi_mpi_float))                      \
    X(datatype, DOUBLE, ADDRESS_OF(ompi_mpi_double))                    \
    X(operation, MAX, ADDRESS_OF(ompi_mpi_op_max))                      \
    X(operation, SUM, ADDRESS_OF(ompi_mpi_op_sum))                      \
    X(hints, INFO_NULL, ADDRESS_OF(ompi_mpi_info_null))                 \
    X(error_handler, ERRORS_RETURN, ADDRESS_OF(ompi_mpi_errors_return)) \
    X(void *, IN_PLACE, 1)                                              \
    X(status *, STATUS_IGNORE, 0)                                       \
    X(int, COMM_TYPE_SHARED, 0)                                         \
    X(int, THREAD_FUNNELED, 1)
