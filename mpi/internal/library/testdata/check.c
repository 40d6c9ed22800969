// Compares the header that is named OURS with the library's own mpi.h. It prints what differs.
#include <mpi.h>
#include <stdio.h>

#include OURS
#include "../calls.h"

#define CHECK_CALL(name, parameters) _Static_assert(__builtin_types_compatible_p(__typeof__(name), int parameters), #name);
CALLS(CHECK_CALL)

_Static_assert(ERROR_TEXT_BYTES >= MPI_MAX_ERROR_STRING, "ERROR_TEXT_BYTES");
_Static_assert(MPI_SUCCESS == 0, "MPI_SUCCESS");

#define ADDRESS_OF(name) &name
#define CHECK_CONSTANT(type, name, value) \
    if (MPI_##name != (type) (value)) {   \
        puts("MPI_" #name " differs");    \
    }

int main(void) {
    CONSTANTS(CHECK_CONSTANT)
    puts("compared");
}
