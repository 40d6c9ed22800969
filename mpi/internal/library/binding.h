// Defines the gg_mpi that is named BINDING, for the interface whose header came before this one.
#include <dlfcn.h>
#include <stddef.h>

#include "library.h"

#define DECLARE_CALL(name, parameters)      static int(*name) parameters;
#define DECLARE_CONSTANT(type, name, value) static type MPI_##name;
CALLS(DECLARE_CALL)
CONSTANTS(DECLARE_CONSTANT)

static communicator machine; // the ranks that share this one's memory
static request      under_way;

static void * find(void * library, const char * name, const char ** missing) {
    void * found = dlsym(library, name);
    if (found == NULL && *missing == NULL) {
        *missing = name;
    }
    return found;
}

#define ADDRESS_OF(name)                 find(library, #name, &missing)
#define BIND_CALL(name, parameters)      name = ADDRESS_OF(name);
#define BIND_CONSTANT(type, name, value) MPI_##name = (type) (value);

static const char * bind_library(void * library) {
    const char * missing = NULL;
    CALLS(BIND_CALL)
    CONSTANTS(BIND_CONSTANT)
    return missing;
}

#define TRY(call)                  \
    do {                           \
        const int failed = (call); \
        if (failed) {              \
            return failed;         \
        }                          \
    } while (0)

static int start(struct gg_place * place) {
    int started, threading;
    TRY(MPI_Initialized(&started));
    if (started) {
        return GG_ALREADY_STARTED;
    }
    TRY(MPI_Init_thread(NULL, NULL, MPI_THREAD_FUNNELED, &threading));
    if (threading < MPI_THREAD_FUNNELED) {
        return GG_NO_THREADS;
    }
    TRY(MPI_Comm_set_errhandler(MPI_COMM_WORLD, MPI_ERRORS_RETURN));
    TRY(MPI_Comm_rank(MPI_COMM_WORLD, &place->rank));
    TRY(MPI_Comm_size(MPI_COMM_WORLD, &place->size));
    TRY(MPI_Comm_split_type(MPI_COMM_WORLD, MPI_COMM_TYPE_SHARED, place->rank, MPI_INFO_NULL, &machine));
    return MPI_Comm_rank(machine, &place->local_rank);
}

static int begin(enum gg_collective kind, void * data, int count) {
    switch (kind) {
        case GG_SUM_FLOATS:            return MPI_Iallreduce(MPI_IN_PLACE, data, count, MPI_FLOAT, MPI_SUM, MPI_COMM_WORLD, &under_way);
        case GG_SUM_FLOATS_ON_MACHINE: return MPI_Iallreduce(MPI_IN_PLACE, data, count, MPI_FLOAT, MPI_SUM, machine, &under_way);
        case GG_MAX_DOUBLES:           return MPI_Iallreduce(MPI_IN_PLACE, data, count, MPI_DOUBLE, MPI_MAX, MPI_COMM_WORLD, &under_way);
        default:                       return MPI_Ibcast(data, count, MPI_BYTE, 0, MPI_COMM_WORLD, &under_way);
    }
}

static int poll_request(int * done) { return MPI_Test(&under_way, done, MPI_STATUS_IGNORE); }

static int finish(void) { return MPI_Finalize(); }

static void describe(int code, char text[ERROR_TEXT_BYTES]) {
    int length;
    if (MPI_Error_string(code, text, &length) != 0) {
        text[0] = '\0';
    }
}

const struct gg_mpi BINDING = { bind_library, start, begin, poll_request, finish, describe };
