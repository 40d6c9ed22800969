// The devices and their primary contexts.
#include <cstdio>

#include "standin.h"

namespace {

bool started, retained[DEVICES];

void require_device(int device) {
    require(started, ILLEGAL_STATE, "the driver has not been started");
    require(device >= 0 && device < DEVICES, INVALID_DEVICE, "no such device");
}

}  // namespace

int architecture() { return setting("STANDIN_ARCH", 90); }

int cuInit(unsigned flags) {
    return serve(__func__, PLAIN, [&] {
        require(flags == 0, INVALID_VALUE, "flags that are not 0");
        started = true;
    });
}

int cuDriverGetVersion(int * version) {
    return serve(__func__, PLAIN, [&] { *version = setting("STANDIN_DRIVER", 13000); });
}

int cuGetErrorString(int status, const char ** text) {
    return serve(__func__, PLAIN, [&] { *text = status == ILLEGAL_ADDRESS ? "an illegal address" : "an error of the stand-in"; });
}

int cuDeviceGetCount(int * count) {
    return serve(__func__, PLAIN, [&] {
        require_device(0);
        *count = DEVICES;
    });
}

int cuDeviceGet(int * device, int ordinal) {
    return serve(__func__, PLAIN, [&] {
        require_device(ordinal);
        *device = ordinal;
    });
}

int cuDeviceGetName(char * name, int size, int device) {
    return serve(__func__, PLAIN, [&] {
        require_device(device);
        std::snprintf(name, size, "CUDA stand-in");
    });
}

int cuDeviceGetPCIBusId(char * id, int size, int device) {
    return serve(__func__, PLAIN, [&] {
        require_device(device);
        std::snprintf(id, size, "0000:%02X:00.0", 10 + device);
    });
}

int cuDeviceGetAttribute(int * value, int attribute, int device) {
    enum { L2_CACHE_SIZE = 38, CAPABILITY_MAJOR = 75, CAPABILITY_MINOR = 76 };

    return serve(__func__, PLAIN, [&] {
        require_device(device);
        switch (attribute) {
            case L2_CACHE_SIZE:    *value = 50 << 20; break;
            case CAPABILITY_MAJOR: *value = architecture() / 10; break;
            case CAPABILITY_MINOR: *value = architecture() % 10; break;
            default:               refuse(NOT_SUPPORTED, "an attribute that the stand-in does not know");
        }
    });
}

// The handle of a context is the number of its device, plus one.
int cuDevicePrimaryCtxRetain(handle * context, int device) {
    return serve(__func__, PLAIN, [&] {
        require_device(device);
        tally("references to contexts", 1);
        retained[device] = true;
        *context         = device + 1;
    });
}

int cuCtxSetCurrent(handle context) {
    return serve(__func__, PLAIN, [&] {
        require(context == 0 || (context <= DEVICES && retained[context - 1]), INVALID_CONTEXT, "a context that was not retained");
        current_device = int(context) - 1;
    });
}
