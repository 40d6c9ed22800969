// The MPI calls in use, in terms of the types that mpich.h or openmpi.h defines.
// A test checks this file and those two against each library's own mpi.h.
#pragma once

// X(name, parameters)
#define CALLS(X)                                                                             \
    X(MPI_Initialized, (int *))                                                              \
    X(MPI_Init_thread, (int *, char ***, int, int *))                                        \
    X(MPI_Finalize, (void))                                                                  \
    X(MPI_Error_string, (int, char *, int *))                                                \
    X(MPI_Comm_set_errhandler, (communicator, error_handler))                                \
    X(MPI_Comm_split_type, (communicator, int, int, hints, communicator *))                  \
    X(MPI_Comm_rank, (communicator, int *))                                                  \
    X(MPI_Comm_size, (communicator, int *))                                                  \
    X(MPI_Iallreduce, (const void *, void *, int, datatype, operation, communicator, request *)) \
    X(MPI_Ibcast, (void *, int, datatype, int, communicator, request *))                     \
    X(MPI_Test, (request *, int *, status *))

// At least MPI_MAX_ERROR_STRING.
#define ERROR_TEXT_BYTES 1024
