// How ggml 0.12 to 0.21 lays out the objects behind its opaque backend handles.
// ggml does not install a header for them, yet a backend has to fill them in.
// Cast a handle to the matching struct only after abi.Check has passed.
#pragma once

#include <ggml-backend.h>
#include <ggml.h>

// A bit of ggml_tensor.flags, set on a node that has exactly one consumer and
// that nobody reads after the run. A backend may leave only such a node unwritten.
#define GG_FLAG_TRANSIENT (1 << 16)

// What gg_registry.revision must hold.
#define GG_REGISTRY_REVISION 2

// A slot that the binding leaves empty and never calls.
typedef void (*gg_unused_slot)(void);

// Behind ggml_backend_buffer_type_t.
struct gg_buffer_type {
    const char * (*name)(ggml_backend_buffer_type_t);
    ggml_backend_buffer_t (*allocate)(ggml_backend_buffer_type_t, size_t bytes);
    size_t (*alignment)(ggml_backend_buffer_type_t);
    gg_unused_slot size_limits[2];
    bool (*on_host)(ggml_backend_buffer_type_t);

    ggml_backend_dev_t device;
    void *             state;
};

struct gg_buffer_slots {
    void (*release)(ggml_backend_buffer_t);
    void * (*base)(ggml_backend_buffer_t);
    gg_unused_slot tensor_placed;
    void (*fill)(ggml_backend_buffer_t, struct ggml_tensor *, uint8_t byte, size_t at, size_t bytes);
    void (*write)(ggml_backend_buffer_t, struct ggml_tensor *, const void * from, size_t at, size_t bytes);
    void (*read)(ggml_backend_buffer_t, const struct ggml_tensor *, void * to, size_t at, size_t bytes);
    gg_unused_slot pitched_transfers[2];
    bool (*copy_into)(ggml_backend_buffer_t, const struct ggml_tensor * from, struct ggml_tensor * to);
    void (*fill_all)(ggml_backend_buffer_t, uint8_t byte);
    gg_unused_slot forget_tensors;
};

// Behind ggml_backend_buffer_t.
struct gg_buffer {
    struct gg_buffer_slots         slots;
    ggml_backend_buffer_type_t     type;
    void *                         state;
    size_t                         bytes;
    enum ggml_backend_buffer_usage usage;
};

// Exported by libggml-base, which also frees the result.
ggml_backend_buffer_t ggml_backend_buffer_init(ggml_backend_buffer_type_t, struct gg_buffer_slots, void * state, size_t bytes);

// Behind ggml_backend_t.
struct gg_backend {
    ggml_guid_t guid;

    const char * (*name)(ggml_backend_t);
    void (*release)(ggml_backend_t);
    void (*queue_write)(ggml_backend_t, struct ggml_tensor *, const void * from, size_t at, size_t bytes);
    void (*queue_read)(ggml_backend_t, const struct ggml_tensor *, void * to, size_t at, size_t bytes);
    gg_unused_slot pitched_transfers[2];
    bool (*queue_copy)(ggml_backend_t source, ggml_backend_t target, const struct ggml_tensor * from, struct ggml_tensor * to);
    void (*drain)(ggml_backend_t);
    ggml_backend_graph_plan_t (*plan_new)(ggml_backend_t, const struct ggml_cgraph *);
    void (*plan_release)(ggml_backend_t, ggml_backend_graph_plan_t);
    gg_unused_slot plan_update;
    enum ggml_status (*plan_compute)(ggml_backend_t, ggml_backend_graph_plan_t);
    enum ggml_status (*compute)(ggml_backend_t, struct ggml_cgraph *);
    void (*queue_signal)(ggml_backend_t, ggml_backend_event_t);
    void (*queue_wait)(ggml_backend_t, ggml_backend_event_t);
    gg_unused_slot reorder_graph;

    ggml_backend_dev_t device;
    void *             state;
};

// Behind ggml_backend_event_t.
struct gg_event {
    ggml_backend_dev_t device;
    void *             state;
};

// Behind ggml_backend_dev_t.
struct gg_device {
    const char * (*name)(ggml_backend_dev_t);
    const char * (*description)(ggml_backend_dev_t);
    void (*memory)(ggml_backend_dev_t, size_t * available, size_t * total);
    enum ggml_backend_dev_type (*kind)(ggml_backend_dev_t);
    void (*describe)(ggml_backend_dev_t, struct ggml_backend_dev_props *);
    ggml_backend_t (*open)(ggml_backend_dev_t, const char * params);
    ggml_backend_buffer_type_t (*buffer_type)(ggml_backend_dev_t);
    ggml_backend_buffer_type_t (*pinned_buffer_type)(ggml_backend_dev_t);
    gg_unused_slot adopt_host_memory;
    bool (*can_compute)(ggml_backend_dev_t, const struct ggml_tensor *);
    bool (*can_address)(ggml_backend_dev_t, ggml_backend_buffer_type_t);
    bool (*wants)(ggml_backend_dev_t, const struct ggml_tensor *);
    ggml_backend_event_t (*event_new)(ggml_backend_dev_t);
    void (*event_release)(ggml_backend_dev_t, ggml_backend_event_t);
    void (*event_await)(ggml_backend_dev_t, ggml_backend_event_t);

    ggml_backend_reg_t registry;
    void *             state;
};

// Behind ggml_backend_reg_t.
struct gg_registry {
    int revision;

    const char * (*name)(ggml_backend_reg_t);
    size_t (*device_count)(ggml_backend_reg_t);
    ggml_backend_dev_t (*device)(ggml_backend_reg_t, size_t index);
    void * (*lookup)(ggml_backend_reg_t, const char * symbol);

    void * state;
};
