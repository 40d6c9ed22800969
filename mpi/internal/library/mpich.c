#include "mpich.h"
#define BINDING gg_mpich
#include "binding.h"
