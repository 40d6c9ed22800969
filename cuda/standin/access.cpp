// Races are found with a logical clock. Each thread gets a time of its own for each
// stretch between barriers, and each word remembers the time of a write and of a read.
#include "access.h"

#include <algorithm>
#include <cstring>

#include "kernel.h"
#include "memory.h"

int running_device;

namespace {

using Time = uint32_t;

// An access to a word: its time, above a bit for each of the four bytes.
using Stamp = uint32_t;

constexpr int    BYTE_BITS    = 4;
constexpr Time   LATEST_START = (1 << (32 - BYTE_BITS)) - (1 << 24); // leaves a block time for its barriers
constexpr size_t SHARED_BYTES = 48 << 10;

struct Word {
    Stamp written, read;
};

Word * const words = static_cast<Word *>(reserve(ARENA_BYTES / 4 * sizeof(Word)));
Word         shared_words[SHARED_BYTES / 4];

// When each of these began. They never decrease in this order, and anything before `unordered` has finished.
struct {
    Time unordered, work, block, stretch, thread, next = 1;
} now;

struct Replayed {
    Time   start;
    size_t node;
};

std::string                 work_name;
bool                        blamed; // for a race; once is enough
unsigned                    block_threads;
Range                       local_memory, shared_memory;
bool                        shared_is_poisoned;
bool                        replaying;
std::vector<Replayed>       replayed;
std::function<bool(size_t)> node_precedes;
Range                       known_to_precede; // the times of the node that was last looked up

// Forgets all accesses when the clock is about to overflow, which at worst hides a race.
void wind_clock() {
    if (now.next > LATEST_START) {
        discard(words, ARENA_BYTES / 4 * sizeof(Word));
        std::fill(std::begin(shared_words), std::end(shared_words), Word{});
        replayed.clear();
        known_to_precede = {};
        now.unordered = now.work = now.next = 1;
    }
}

void report_race(const char * what) {
    if (!blamed) {
        blame(what);
    }
    blamed = true;
}

void check_earlier_node(Time then) {
    const auto after = std::upper_bound(replayed.begin(), replayed.end(), then, [](Time t, const Replayed & r) { return t < r.start; });
    if (after == replayed.begin()) {
        return;
    }
    if (after != replayed.end() && !node_precedes(after[-1].node)) {
        report_race("a race with a graph node that it does not wait for");
    }
    known_to_precede = { after[-1].start, after == replayed.end() ? now.work : after->start };
}

// Checks an earlier access to a word against the present one, of which at least one is a write.
inline void check_order(Stamp earlier, unsigned bytes, bool shared) {
    const Time then = earlier >> BYTE_BITS;
    if (then < (shared ? now.block : now.unordered) || then == now.thread || (earlier & bytes) == 0) {
        return;
    }
    if (then >= now.stretch) {
        report_race("a race between threads of a block");
    } else if (then < now.work) {
        if (!known_to_precede.holds(then)) {
            check_earlier_node(then);
        }
    } else if (then < now.block) {
        report_race("a race between blocks");
    }
}

template <Access ACCESS> inline void touch_word(Word & word, unsigned bytes, bool shared) {
    const Stamp stamp = now.thread << BYTE_BITS | bytes;
    check_order(word.written, bytes, shared);
    if (ACCESS == Access::Write) {
        check_order(word.read, bytes, shared);
        word.written = stamp;
        return;
    }
    // A read that could still race with a write of this thread is worth more than this one.
    const Time then = word.read >> BYTE_BITS;
    if (then < now.stretch && (shared || then < now.work || then >= now.block)) {
        word.read = stamp;
    }
}

template <Access ACCESS> inline void touch_words(Word * all, size_t offset, size_t bytes, bool shared) {
    const size_t end = offset + bytes;
    if ((offset | end) % 4 == 0) {
        for (size_t i = offset / 4; i < end / 4; i++) {
            touch_word<ACCESS>(all[i], 15, shared);
        }
        return;
    }
    for (size_t count; offset < end; offset += count) {
        count = std::min(4 - offset % 4, end - offset);
        touch_word<ACCESS>(all[offset / 4], ((1 << count) - 1) << offset % 4, shared);
    }
}

template <Access ACCESS> void touch_outside_arena(address at, size_t bytes) {
    if (!shared_memory.holds(at) || !shared_memory.holds(at + bytes - 1)) {
        fault(ILLEGAL_ADDRESS, "an address of the host");
    }
    if (!shared_is_poisoned) {
        std::memset(reinterpret_cast<void *>(shared_memory.from), 0xff, shared_memory.to - shared_memory.from);
        shared_is_poisoned = true;
    }
    touch_words<ACCESS>(shared_words, at - shared_memory.from, bytes, true);
}

// Checks one load or store of a kernel, which a GPU makes in aligned units of up to 16 bytes.
template <Access ACCESS> inline void touch(address at, size_t bytes) {
    const size_t offset = at - arena;
    if (offset >= ARENA_BYTES) {
        if (!local_memory.holds(at)) {
            touch_outside_arena<ACCESS>(at, bytes);
        }
        return;
    }
    if ((at & (bytes - 1) & 15) != 0) {
        fault(MISALIGNED_ADDRESS, "a misaligned access");
    }
    const Page page = pages[offset / PAGE_BYTES];
    if (offset % PAGE_BYTES + bytes > page.used) {
        fault(ILLEGAL_ADDRESS, "an access out of bounds");
    }
    if ((page.devices >> running_device & 1) == 0) {
        fault(ILLEGAL_ADDRESS, "an address of another device");
    }
    touch_words<ACCESS>(words, offset, bytes, false);
}

}  // namespace

void blame(const char * what) { complain(work_name + ": " + what); }

void fault(Status status, const char * what) { refuse(status, work_name + ": " + what); }

void begin_work(const std::string & name) {
    wind_clock();
    work_name = name;
    blamed    = false;
    now.work = now.block = now.stretch = now.thread = now.next++;
    if (!replaying) {
        now.unordered = now.work;
    }
}

void begin_block(unsigned threads, Range local, Range shared) {
    require(shared.to - shared.from <= SHARED_BYTES, INVALID_VALUE, "too much shared memory");
    wind_clock();
    block_threads      = threads;
    local_memory       = local;
    shared_memory      = shared;
    shared_is_poisoned = false;
    now.block          = now.next;
    pass_barrier();
}

void switch_to_thread(unsigned index) { now.thread = now.stretch + index; }

void pass_barrier() {
    now.stretch = now.next;
    now.next += block_threads;
}

void begin_replay() {
    replaying     = true;
    now.unordered = now.next;
    replayed.clear();
}

void begin_node(size_t index, std::function<bool(size_t)> precedes) {
    replayed.push_back({ now.next, index });
    node_precedes    = std::move(precedes);
    known_to_precede = {};
}

void end_replay() { replaying = false; }

void touch_range(address at, size_t bytes, Access access) {
    if (!addressable(running_device, at, bytes)) {
        fault(ILLEGAL_ADDRESS, "memory that is freed, out of bounds or of another device");
    }
    if (!replaying) { // where such work runs alone
        return;
    }
    if (access == Access::Write) {
        touch_words<Access::Write>(words, at - arena, bytes, false);
    } else {
        touch_words<Access::Read>(words, at - arena, bytes, false);
    }
}

void forget_accesses(address at, size_t bytes) { discard(words + (at - arena) / 4, bytes / 4 * sizeof(Word)); }

void standin_load_word(address at) { touch<Access::Read>(at, 4); }

void standin_store_word(address at) { touch<Access::Write>(at, 4); }

void standin_load(address at, size_t bytes) { touch<Access::Read>(at, bytes); }

void standin_store(address at, size_t bytes) { touch<Access::Write>(at, bytes); }

void standin_share_word(address at) {
    if (at % 4 != 0 || !addressable(running_device, at, 4)) {
        fault(ILLEGAL_ADDRESS, "an atomic or volatile access that is misaligned or out of bounds");
    }
}
