#include "openmpi.h"
#define BINDING gg_open_mpi
#include "binding.h"
