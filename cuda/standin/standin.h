// A strict stand-in for the CUDA driver, cuBLAS and NVRTC, on which the backend's tests run without a GPU.
// This header is what its parts share. docs/gpu.md lists the rules that it checks.
#pragma once

#include <functional>
#include <memory>
#include <random>
#include <string>
#include <vector>

#include "../internal/driver/api.h"

#define EXPORTED extern "C" __attribute__((visibility("default")))

// The definitions must agree with the prototypes that the backend binds.
#define PROTOTYPE(name, parameters, arguments) EXPORTED int name parameters;
DRIVER_CALLS(PROTOTYPE)
DRIVER_CONTEXT_CALLS(PROTOTYPE)
CUBLAS_CALLS(PROTOTYPE)
NVRTC_CALLS(PROTOTYPE)

constexpr int DEVICES = 2;

// The driver's statuses. cuBLAS and NVRTC translate them.
enum Status {
    SUCCESS             = 0,
    INVALID_VALUE       = 1,
    OUT_OF_MEMORY       = 2,
    INVALID_DEVICE      = 101,
    INVALID_IMAGE       = 200,
    INVALID_CONTEXT     = 201,
    INVALID_HANDLE      = 400,
    ILLEGAL_STATE       = 401,
    NOT_FOUND           = 500,
    NOT_READY           = 600,
    ILLEGAL_ADDRESS     = 700,
    ILLEGAL_INSTRUCTION = 715,
    MISALIGNED_ADDRESS  = 716,
    NOT_SUPPORTED       = 801,
    CAPTURE_UNSUPPORTED = 900,
    CAPTURE_INVALIDATED = 901,
    CAPTURE_IMPLICIT    = 906,
    UNKNOWN             = 999,
};

// calls.cpp: what every entry point goes through.

// The traits of an entry point.
enum Traits {
    PLAIN      = 0,
    IN_CONTEXT = 1, // it needs a current context, and reports it if that is ruined
    FINAL      = 2, // it takes effect even when it reports a failure, as a release does
};

// Runs the body of an entry point, one at a time. The body fails by throwing a Status.
Status serve(const char * name, int traits, const std::function<void()> & body);

// The device whose context is current on this thread, or -1.
extern thread_local int current_device;

// Records a broken rule, which fails the test that is running.
void complain(const std::string & rule);

// Complains, and ends the call or the queued work with a status.
[[noreturn]] void refuse(Status status, const std::string & rule);

inline void require(bool holds, Status status, const char * rule) {
    if (!holds) {
        refuse(status, rule);
    }
}

// Makes every later call in the context of a device fail, as a fault in a kernel does.
void ruin(int device, Status status);

// Say of the call in hand that it may wait for the device, or that it copies to the host.
void note_blocking();
void note_download();

// Reports whether a test has asked that a kernel or a cuBLAS routine should compute nothing.
bool is_disabled(const std::string & name);

// Returns a number from the environment.
int setting(const char * name, int otherwise);

// The source of every choice that CUDA leaves open, seeded by STANDIN_SEED.
std::mt19937 & chance();

// Something that a handle stands for. Handles are never reused.
struct Object {
    const int device = current_device;

    virtual ~Object() = default;
};

handle                  publish(const char * kind, std::shared_ptr<Object> object);
void                    withdraw(handle h);
std::shared_ptr<Object> published(handle h);

// Returns the live object of a handle, which must be of the current device unless any will do.
template <typename T> std::shared_ptr<T> find(handle h, bool any_device = false) {
    const auto object = std::dynamic_pointer_cast<T>(published(h));
    require(object != nullptr, INVALID_HANDLE, "a handle that is destroyed, or of another kind");
    require(any_device || object->device == current_device, INVALID_HANDLE, "a handle of a device that is not current");
    return object;
}

// Counts an object that was made (1) or released (-1), for the search for leaks.
void tally(const char * kind, int change);

// devices.cpp

// The compute capability of the devices, times ten.
int architecture();

// streams.cpp

using Job = std::function<void()>;

// Puts a job on a stream of the current device, or in the graph that the stream is capturing.
void enqueue(handle stream, Job job);

// Runs what a stream has queued, and only what that depends on.
void await(handle stream);

// Runs all that the current device has queued, which spoils its captures.
void await_device();

// Calls run for each index, after it has done so for after[index], and otherwise in an order left to chance.
void in_any_order(const std::vector<std::vector<size_t>> & after, const std::function<void(size_t)> & run);
