// Allocations, copies and fills.
#include "memory.h"

#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <cstring>
#include <map>

#include "access.h"

void * reserve(size_t bytes) {
    void * at = mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    if (at == MAP_FAILED) {
        throw std::bad_alloc();
    }
    return at;
}

void discard(void * at, size_t bytes) {
    const size_t system_page = getpagesize();
    if ((address(at) | bytes) % system_page != 0 || madvise(at, bytes, MADV_DONTNEED) != 0) {
        std::memset(at, 0, bytes);
    }
}

const address arena = address(reserve(ARENA_BYTES));
Page * const  pages = static_cast<Page *>(reserve(ARENA_BYTES / PAGE_BYTES * sizeof(Page)));

namespace {

constexpr size_t DEVICE_BYTES = size_t(4) << 30;
constexpr int    PINNED       = DEVICES; // as an owner of memory
constexpr int    PAGEABLE     = -1;

// Larger allocations, such as cuBLAS's workspaces, are left as zeros, which cost nothing until they are used.
constexpr size_t MOST_POISONED = 16 << 20;

struct Allocation {
    size_t bytes;
    int    owner;
};

auto & allocations = *new std::map<address, Allocation>;
size_t allocated[DEVICES + 1];

void * pointer(address at) { return reinterpret_cast<void *>(at); }

size_t whole_pages(size_t bytes) { return (bytes + PAGE_BYTES - 1) / PAGE_BYTES * PAGE_BYTES; }

const char * kind_of(int owner) { return owner == PINNED ? "pinned allocations" : "device allocations"; }

address first_gap(size_t bytes) {
    address at = arena + PAGE_BYTES;
    for (const auto & [start, allocation] : allocations) {
        if (at + whole_pages(bytes) + PAGE_BYTES <= start) {
            break;
        }
        at = start + whole_pages(allocation.bytes) + PAGE_BYTES;
    }
    if (at + bytes > arena + ARENA_BYTES) {
        throw OUT_OF_MEMORY;
    }
    return at;
}

address allocate(size_t bytes, int owner, uint8_t devices) {
    note_blocking();
    require(bytes > 0, INVALID_VALUE, "an allocation of no bytes");
    if (bytes > DEVICE_BYTES - allocated[owner]) {
        throw OUT_OF_MEMORY;
    }
    const address at = first_gap(bytes);
    for (size_t offset = 0; offset < bytes; offset += PAGE_BYTES) {
        pages[(at - arena + offset) / PAGE_BYTES] = { uint16_t(std::min(PAGE_BYTES, bytes - offset)), devices };
    }
    if (bytes <= MOST_POISONED) {
        std::memset(pointer(at), 0xff, bytes); // NaN as a float, and -1 as an index
    }
    allocations[at] = { bytes, owner };
    allocated[owner] += bytes;
    tally(kind_of(owner), 1);
    return at;
}

// CUDA does not promise to wait for queued work here, so work that still needs the memory will fault.
void release(address at, int owner) {
    note_blocking();
    const auto found = allocations.find(at);
    require(found != allocations.end() && found->second.owner == owner, INVALID_VALUE, "a release of memory that was not allocated so");
    const size_t bytes = found->second.bytes;
    std::fill_n(pages + (at - arena) / PAGE_BYTES, whole_pages(bytes) / PAGE_BYTES, Page{});
    if (bytes > MOST_POISONED) {
        discard(pointer(at), whole_pages(bytes));
        forget_accesses(at, whole_pages(bytes));
    }
    allocations.erase(found);
    allocated[owner] -= bytes;
    tally(kind_of(owner), -1);
}

// Returns the allocation that holds all of the bytes, or null.
const Allocation * holder(address at, size_t bytes) {
    auto after = allocations.upper_bound(at);
    if (after == allocations.begin()) {
        return nullptr;
    }
    const auto & [start, allocation] = *--after;
    return at + bytes <= start + allocation.bytes ? &allocation : nullptr;
}

int owner_of(address at, size_t bytes) {
    if (at - arena >= ARENA_BYTES) {
        return PAGEABLE;
    }
    const Allocation * allocation = holder(at, bytes);
    require(allocation != nullptr, INVALID_VALUE, "a range that is in no allocation");
    return allocation->owner;
}

void require_on_device(address at, size_t bytes) {
    require(owner_of(at, bytes) == current_device, INVALID_VALUE, "memory that is not of the current device");
}

bool is_pinned(const void * host, size_t bytes) {
    const int owner = owner_of(address(host), bytes);
    require(owner == PINNED || owner == PAGEABLE, INVALID_VALUE, "device memory given as the host's");
    return owner == PINNED;
}

// The source is read when the copy runs, not now.
void queue_copy(handle stream, address to, address from, size_t bytes, std::shared_ptr<void> keep_alive = nullptr) {
    require(to == from || std::max(to, from) - std::min(to, from) >= bytes, INVALID_VALUE, "a copy between overlapping ranges");
    enqueue(stream, [to, from, bytes, keep_alive] {
        begin_work("a copy");
        if (from - arena < ARENA_BYTES) {
            touch_range(from, bytes, Access::Read);
        }
        if (to - arena < ARENA_BYTES) {
            touch_range(to, bytes, Access::Write);
        }
        std::memmove(pointer(to), pointer(from), bytes);
    });
}

// Pageable memory is staged, for which the driver may wait for the stream. The rest of the copy is only queued.
void upload(handle stream, address to, const void * from, size_t bytes) {
    require_on_device(to, bytes);
    if (is_pinned(from, bytes)) {
        queue_copy(stream, to, address(from), bytes);
        return;
    }
    await(stream);
    const std::shared_ptr<char[]> staged(new char[bytes]);
    std::memcpy(staged.get(), from, bytes);
    queue_copy(stream, to, address(staged.get()), bytes, staged);
}

void download(handle stream, void * to, address from, size_t bytes) {
    note_download();
    require_on_device(from, bytes);
    const bool pinned = is_pinned(to, bytes);
    queue_copy(stream, address(to), from, bytes);
    if (!pinned) {
        await(stream);
    }
}

}  // namespace

bool addressable(int device, address at, size_t bytes) {
    return holder(at, bytes) != nullptr && pages[(at - arena) / PAGE_BYTES].devices >> device & 1;
}

int cuMemGetInfo_v2(size_t * available, size_t * total) {
    return serve(__func__, IN_CONTEXT, [&] {
        *total     = DEVICE_BYTES;
        *available = DEVICE_BYTES - allocated[current_device];
    });
}

int cuMemAlloc_v2(address * at, size_t bytes) {
    return serve(__func__, IN_CONTEXT, [&] { *at = allocate(bytes, current_device, 1 << current_device); });
}

int cuMemHostAlloc(address * at, size_t bytes, unsigned flags) {
    constexpr unsigned PORTABLE = 1;
    return serve(__func__, IN_CONTEXT, [&] { *at = allocate(bytes, PINNED, flags & PORTABLE ? (1 << DEVICES) - 1 : 1 << current_device); });
}

int cuMemFree_v2(address at) {
    return serve(__func__, IN_CONTEXT | FINAL, [&] { release(at, current_device); });
}

int cuMemFreeHost(address at) {
    return serve(__func__, IN_CONTEXT | FINAL, [&] { release(at, PINNED); });
}

int cuMemcpyHtoD_v2(address to, const void * from, size_t bytes) {
    return serve(__func__, IN_CONTEXT, [&] {
        upload(0, to, from, bytes);
        if (is_pinned(from, bytes)) {
            await(0);
        }
    });
}

int cuMemcpyDtoH_v2(void * to, address from, size_t bytes) {
    return serve(__func__, IN_CONTEXT, [&] {
        download(0, to, from, bytes);
        await(0);
    });
}

int cuMemcpyHtoDAsync_v2(address to, const void * from, size_t bytes, handle s) {
    return serve(__func__, IN_CONTEXT, [&] { upload(s, to, from, bytes); });
}

int cuMemcpyDtoHAsync_v2(void * to, address from, size_t bytes, handle s) {
    return serve(__func__, IN_CONTEXT, [&] { download(s, to, from, bytes); });
}

int cuMemcpyAsync(address to, address from, size_t bytes, handle s) {
    return serve(__func__, IN_CONTEXT, [&] {
        require(addressable(current_device, to, bytes) && addressable(current_device, from, bytes), INVALID_VALUE,
                "a copy of memory that the current device cannot address");
        if (owner_of(to, bytes) == PINNED) {
            note_download();
        }
        queue_copy(s, to, from, bytes);
    });
}

int cuMemsetD8Async(address at, unsigned char byte, size_t bytes, handle s) {
    return serve(__func__, IN_CONTEXT, [&] {
        require_on_device(at, bytes);
        enqueue(s, [=] {
            begin_work("a fill");
            touch_range(at, bytes, Access::Write);
            std::memset(pointer(at), byte, bytes);
        });
    });
}
