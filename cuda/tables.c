#include "tables.h"

#include <stdint.h>
#include <stdlib.h>

#include "_cgo_export.h"

// What cuMemAlloc guarantees, and what cuBLAS's fastest kernels want.
#define ALIGNMENT 256

struct device {
    struct gg_device      table; // first, so that ggml's handle points here too
    struct gg_buffer_type memory, pinned;
    int                   index;
    const char *          name, *description, *bus_id;
};

static struct device ** devices;
static int              device_count;

static struct device * as_device(ggml_backend_dev_t handle) { return (struct device *) handle; }

static struct device * device_of_type(ggml_backend_buffer_type_t type) { return as_device(((struct gg_buffer_type *) type)->device); }

static struct device * device_of_buffer(ggml_backend_buffer_t buffer) { return device_of_type(ggml_backend_buffer_get_type(buffer)); }

static struct device * device_of_backend(ggml_backend_t backend) { return as_device(ggml_backend_get_device(backend)); }

static uintptr_t address_of(const struct ggml_tensor * t, size_t offset) { return (uintptr_t) t->data + offset; }

static bool lives_in(const struct gg_buffer_type * type, const struct ggml_tensor * t) {
    ggml_backend_buffer_t buffer = t->view_src ? t->view_src->buffer : t->buffer;
    return buffer && ggml_backend_buffer_get_type(buffer) == (ggml_backend_buffer_type_t) type;
}

static bool lives_on(const struct device * device, const struct ggml_tensor * t) { return lives_in(&device->memory, t); }

// Buffers. The state of one is its address.

static void * buffer_base(ggml_backend_buffer_t buffer) { return ((struct gg_buffer *) buffer)->state; }

static void buffer_release(ggml_backend_buffer_t buffer) {
    ggCUDAFree(device_of_buffer(buffer)->index, (uintptr_t) buffer_base(buffer), ggml_backend_buffer_is_host(buffer));
}

static void buffer_fill(ggml_backend_buffer_t buffer, struct ggml_tensor * t, uint8_t byte, size_t at, size_t bytes) {
    ggCUDAFill(device_of_buffer(buffer)->index, address_of(t, at), byte, bytes);
}

static void buffer_fill_all(ggml_backend_buffer_t buffer, uint8_t byte) {
    ggCUDAFill(device_of_buffer(buffer)->index, (uintptr_t) buffer_base(buffer), byte, ggml_backend_buffer_get_size(buffer));
}

static void buffer_write(ggml_backend_buffer_t buffer, struct ggml_tensor * t, const void * from, size_t at, size_t bytes) {
    ggCUDAWrite(device_of_buffer(buffer)->index, address_of(t, at), (void *) from, bytes);
}

static void buffer_read(ggml_backend_buffer_t buffer, const struct ggml_tensor * t, void * to, size_t at, size_t bytes) {
    ggCUDARead(device_of_buffer(buffer)->index, to, address_of(t, at), bytes);
}

static bool buffer_copy_into(ggml_backend_buffer_t buffer, const struct ggml_tensor * from, struct ggml_tensor * to) {
    const struct device * device = device_of_buffer(buffer);
    if (!lives_on(device, from)) {
        return false;
    }
    ggCUDACopy(device->index, address_of(to, 0), address_of(from, 0), ggml_nbytes(from));
    return true;
}

static const char * memory_name(ggml_backend_buffer_type_t type) { return device_of_type(type)->name; }

static size_t memory_alignment(ggml_backend_buffer_type_t type) { return ALIGNMENT; }

static ggml_backend_buffer_t memory_allocate(ggml_backend_buffer_type_t type, size_t bytes) {
    static const struct gg_buffer_slots slots = {
        .release   = buffer_release,
        .base      = buffer_base,
        .fill      = buffer_fill,
        .write     = buffer_write,
        .read      = buffer_read,
        .copy_into = buffer_copy_into,
        .fill_all  = buffer_fill_all,
    };
    const uintptr_t at = ggCUDAAlloc(device_of_type(type)->index, bytes, false);
    return at ? ggml_backend_buffer_init(type, slots, (void *) at, bytes) : NULL;
}

static const char * pinned_name(ggml_backend_buffer_type_t type) { return "CUBLAS_Host"; }

static bool pinned_on_host(ggml_backend_buffer_type_t type) { return true; }

// A pinned buffer is an ordinary host buffer but for where its memory comes from.
static ggml_backend_buffer_t pinned_allocate(ggml_backend_buffer_type_t type, size_t bytes) {
    const uintptr_t at = ggCUDAAlloc(device_of_type(type)->index, bytes, true);
    if (!at) {
        return NULL;
    }
    struct gg_buffer * buffer = (struct gg_buffer *) ggml_backend_cpu_buffer_from_ptr((void *) at, bytes);
    buffer->type              = type;
    buffer->slots.release     = buffer_release;
    return (ggml_backend_buffer_t) buffer;
}

// Backends.

static const char * backend_name(ggml_backend_t backend) { return device_of_backend(backend)->name; }

static void backend_release(ggml_backend_t backend) {
    ggCUDAClose(backend);
    free(backend);
}

static void backend_write(ggml_backend_t backend, struct ggml_tensor * t, const void * from, size_t at, size_t bytes) {
    if (lives_on(device_of_backend(backend), t)) {
        ggCUDAQueueWrite(backend, address_of(t, at), (void *) from, bytes);
    } else {
        ggCUDADrain(backend);
        ggml_backend_tensor_set(t, from, at, bytes);
    }
}

static void backend_read(ggml_backend_t backend, const struct ggml_tensor * t, void * to, size_t at, size_t bytes) {
    if (lives_on(device_of_backend(backend), t)) {
        ggCUDAQueueRead(backend, to, address_of(t, at), bytes);
    } else {
        ggCUDADrain(backend);
        ggml_backend_tensor_get(t, to, at, bytes);
    }
}

static bool backend_copy(ggml_backend_t source, ggml_backend_t target, const struct ggml_tensor * from, struct ggml_tensor * to) {
    const struct device * device = device_of_backend(target);
    const bool            from_here = lives_on(device, from), to_here = lives_on(device, to);
    const bool            staged = (from_here && lives_in(&device->pinned, to)) || (to_here && lives_in(&device->pinned, from));
    if (source == target && (staged || (from_here && to_here))) {
        ggCUDAQueueCopy(target, address_of(to, 0), address_of(from, 0), ggml_nbytes(from));
        return true;
    }
    // The shared stream keeps the order between two backends.
    return to_here && buffer_copy_into(to->view_src ? to->view_src->buffer : to->buffer, from, to);
}

// An event of another kind of device can only be awaited on the host.
static void backend_wait(ggml_backend_t backend, ggml_backend_event_t event) {
    if (!ggCUDAQueueWait(backend, event)) {
        ggml_backend_event_synchronize(event);
    }
}

ggml_backend_t gg_cuda_new_backend(int device) {
    static ggml_guid guid = { 0x5b, 0x1e, 0x93, 0xc4, 0x07, 0xd2, 0x4a, 0x68, 0xb1, 0x3f, 0xe0, 0x76, 0x29, 0x8c, 0x54, 0xad };

    struct gg_backend * backend = malloc(sizeof *backend);
    if (backend) {
        *backend = (struct gg_backend){
            .guid         = &guid,
            .name         = backend_name,
            .release      = backend_release,
            .queue_write  = backend_write,
            .queue_read   = backend_read,
            .queue_copy   = backend_copy,
            .drain        = ggCUDADrain,
            .compute      = ggCUDACompute,
            .queue_signal = ggCUDAQueueSignal,
            .queue_wait   = backend_wait,
            .device       = (ggml_backend_dev_t) devices[device],
        };
    }
    return (ggml_backend_t) backend;
}

// Devices.

static const char * device_name(ggml_backend_dev_t d) { return as_device(d)->name; }

static const char * device_description(ggml_backend_dev_t d) { return as_device(d)->description; }

static void device_memory(ggml_backend_dev_t d, size_t * available, size_t * total) { ggCUDAMemory(as_device(d)->index, available, total); }

static enum ggml_backend_dev_type device_kind(ggml_backend_dev_t d) { return GGML_BACKEND_DEVICE_TYPE_GPU; }

static void device_describe(ggml_backend_dev_t d, struct ggml_backend_dev_props * props) {
    *props = (struct ggml_backend_dev_props){
        .name        = device_name(d),
        .description = device_description(d),
        .type        = device_kind(d),
        .device_id   = as_device(d)->bus_id,
        .caps        = { .async = true, .host_buffer = true, .events = true },
    };
    device_memory(d, &props->memory_free, &props->memory_total);
}

static ggml_backend_t device_open(ggml_backend_dev_t d, const char * params) { return ggCUDAOpen(as_device(d)->index); }

static ggml_backend_buffer_type_t device_buffer_type(ggml_backend_dev_t d) { return (ggml_backend_buffer_type_t) &as_device(d)->memory; }

static ggml_backend_buffer_type_t device_pinned_type(ggml_backend_dev_t d) { return (ggml_backend_buffer_type_t) &as_device(d)->pinned; }

static bool device_can_compute(ggml_backend_dev_t d, const struct ggml_tensor * node) { return ggCUDASupports(as_device(d)->index, (void *) node); }

static bool device_can_address(ggml_backend_dev_t d, ggml_backend_buffer_type_t type) { return type == device_buffer_type(d); }

// Weights in host memory are worth uploading for a product with many columns.
static bool device_wants(ggml_backend_dev_t d, const struct ggml_tensor * node) {
    return node->op == GGML_OP_MUL_MAT && node->ne[1] >= 32;
}

static ggml_backend_event_t device_event_new(ggml_backend_dev_t d) {
    struct gg_event * event = calloc(1, sizeof *event);
    if (!event || !ggCUDAEventNew(as_device(d)->index, (ggml_backend_event_t) event)) {
        free(event);
        return NULL;
    }
    event->device = d;
    return (ggml_backend_event_t) event;
}

static void device_event_release(ggml_backend_dev_t d, ggml_backend_event_t event) {
    ggCUDAEventFree(event);
    free(event);
}

static void device_event_await(ggml_backend_dev_t d, ggml_backend_event_t event) { ggCUDAEventAwait(event); }

// The registry.

static const char * registry_name(ggml_backend_reg_t r) { return "CUBLAS"; }

static size_t registry_device_count(ggml_backend_reg_t r) { return device_count; }

static ggml_backend_dev_t registry_device(ggml_backend_reg_t r, size_t index) { return (ggml_backend_dev_t) devices[index]; }

static struct gg_registry registry = {
    .revision     = GG_REGISTRY_REVISION,
    .name         = registry_name,
    .device_count = registry_device_count,
    .device       = registry_device,
};

ggml_backend_dev_t gg_cuda_add_device(const char * name, const char * description, const char * bus_id) {
    struct device *  device = malloc(sizeof *device);
    struct device ** grown  = device ? realloc(devices, (device_count + 1) * sizeof *devices) : NULL;
    if (!grown) {
        free(device);
        return NULL;
    }
    ggml_backend_dev_t handle = (ggml_backend_dev_t) device;

    *device = (struct device){
        .table = {
            .name               = device_name,
            .description        = device_description,
            .memory             = device_memory,
            .kind               = device_kind,
            .describe           = device_describe,
            .open               = device_open,
            .buffer_type        = device_buffer_type,
            .pinned_buffer_type = device_pinned_type,
            .can_compute        = device_can_compute,
            .can_address        = device_can_address,
            .wants              = device_wants,
            .event_new          = device_event_new,
            .event_release      = device_event_release,
            .event_await        = device_event_await,
            .registry           = (ggml_backend_reg_t) &registry,
        },
        .memory      = { .name = memory_name, .allocate = memory_allocate, .alignment = memory_alignment, .device = handle },
        .pinned      = { .name = pinned_name, .allocate = pinned_allocate, .alignment = memory_alignment, .on_host = pinned_on_host, .device = handle },
        .index       = device_count,
        .name        = name,
        .description = description,
        .bus_id      = bus_id,
    };
    devices                 = grown;
    devices[device_count++] = device;
    return handle;
}

void gg_cuda_register(void) { ggml_backend_register((ggml_backend_reg_t) &registry); }

int gg_cuda_index(ggml_backend_dev_t device) {
    return ggml_backend_dev_backend_reg(device) == (ggml_backend_reg_t) &registry ? as_device(device)->index : -1;
}
