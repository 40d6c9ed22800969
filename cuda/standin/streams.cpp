// Streams and events. Queued work runs only when the host waits for it or for something
// that depends on it, so a missing wait, or memory that is reused too early, gives a wrong result.
#include "streams.h"

#include <algorithm>
#include <unordered_map>

#include "access.h"

struct Work {
    std::vector<std::shared_ptr<Work>> after;
    Job                                job; // empty for a mere mark
    int                                device = current_device;
    bool                               done   = false;
};

namespace {

struct Event : Object {
    std::shared_ptr<Work> mark;
    uint64_t              polls_before_record = 0;
};

struct Queues {
    std::shared_ptr<Stream>              legacy;
    std::vector<std::shared_ptr<Stream>> others; // a destroyed one stays until its work is done
    uint64_t                             polls = 0;
};

Queues & queues() {
    static Queues * const of_device = new Queues[DEVICES];
    Queues &              q         = of_device[current_device];
    if (!q.legacy) {
        q.legacy = std::make_shared<Stream>();
    }
    return q;
}

bool pending(const std::shared_ptr<Work> & work) { return work && !work->done; }

void depend(Work & work, const std::shared_ptr<Work> & earlier) {
    if (pending(earlier)) {
        work.after.push_back(earlier);
    }
}

std::shared_ptr<Work> append(Stream & stream, Job job) {
    const auto work = std::make_shared<Work>();
    work->job       = std::move(job);
    depend(*work, stream.last);
    if (stream.joins_legacy) {
        depend(*work, queues().legacy->last);
    }
    if (&stream == queues().legacy.get()) {
        for (const auto & other : queues().others) {
            if (other->joins_legacy && other->capture) {
                other->capture->spoiled = true;
                refuse(CAPTURE_IMPLICIT, "a use of the legacy stream while a blocking stream is capturing");
            }
            if (other->joins_legacy) {
                depend(*work, other->last);
            }
        }
    }
    return stream.last = work;
}

// Appends a mark for the host or another stream to wait for, which a capture does not allow.
std::shared_ptr<Work> mark(handle h) {
    const auto stream = find_stream(h);
    if (stream->capture) {
        stream->capture->spoiled = true;
        refuse(CAPTURE_UNSUPPORTED, "a wait or an event on a capturing stream");
    }
    return append(*stream, nullptr);
}

void run(Work & work) {
    running_device = work.device;
    try {
        if (work.job) {
            work.job();
        }
    } catch (Status status) {
        ruin(work.device, status);
    }
    end_replay();
    work.done = true;
    work.job  = nullptr;
    work.after.clear();
}

void finish(const std::shared_ptr<Work> & goal) {
    if (!pending(goal)) {
        return;
    }
    std::vector<std::shared_ptr<Work>>       needed = { goal };
    std::unordered_map<const Work *, size_t> index  = { { goal.get(), 0 } };
    std::vector<std::vector<size_t>>         after;
    for (size_t i = 0; i < needed.size(); i++) {
        after.emplace_back();
        for (const auto & earlier : needed[i]->after) {
            if (pending(earlier)) {
                const auto [entry, is_new] = index.emplace(earlier.get(), needed.size());
                if (is_new) {
                    needed.push_back(earlier);
                }
                after[i].push_back(entry->second);
            }
        }
    }
    in_any_order(after, [&](size_t i) { run(*needed[i]); });
}

}  // namespace

void in_any_order(const std::vector<std::vector<size_t>> & after, const std::function<void(size_t)> & run) {
    std::vector<std::vector<size_t>> followers(after.size());
    std::vector<size_t>              unmet(after.size()), ready;
    for (size_t i = 0; i < after.size(); i++) {
        for (const size_t earlier : after[i]) {
            followers[earlier].push_back(i);
        }
        if ((unmet[i] = after[i].size()) == 0) {
            ready.push_back(i);
        }
    }
    while (!ready.empty()) {
        std::swap(ready[chance()() % ready.size()], ready.back());
        const size_t next = ready.back();
        ready.pop_back();
        run(next);
        for (const size_t follower : followers[next]) {
            if (--unmet[follower] == 0) {
                ready.push_back(follower);
            }
        }
    }
}

std::shared_ptr<Stream> find_stream(handle h) { return h == 0 ? queues().legacy : find<Stream>(h); }

void enqueue(handle h, Job job) {
    const auto stream = find_stream(h);
    if (stream->capture) {
        stream->capture->add(std::move(job));
    } else {
        append(*stream, std::move(job));
    }
}

void await(handle stream) {
    note_blocking();
    finish(mark(stream));
}

void await_device() {
    note_blocking();
    finish(queues().legacy->last);
    for (const auto & stream : queues().others) {
        finish(stream->last);
        if (stream->capture) {
            stream->capture->spoiled = true;
            complain("a wait for the whole device during a capture");
        }
    }
}

int cuStreamCreate(handle * s, unsigned flags) {
    constexpr unsigned NON_BLOCKING = 1;
    return serve(__func__, IN_CONTEXT, [&] {
        auto &     all  = queues().others;
        const auto over = [](const std::shared_ptr<Stream> & old) { return old.use_count() == 1 && !pending(old->last); };
        all.erase(std::remove_if(all.begin(), all.end(), over), all.end());
        all.push_back(std::make_shared<Stream>());
        all.back()->joins_legacy = (flags & NON_BLOCKING) == 0;
        *s                       = publish("streams", all.back());
    });
}

int cuStreamDestroy_v2(handle s) {
    return serve(__func__, IN_CONTEXT | FINAL, [&] {
        require(!find<Stream>(s)->capture, ILLEGAL_STATE, "the stream is still capturing");
        withdraw(s);
    });
}

// As after any error that it reports, the work is over even if this is made to fail.
int cuStreamSynchronize(handle s) {
    return serve(__func__, IN_CONTEXT | FINAL, [&] { await(s); });
}

int cuStreamWaitEvent(handle s, handle event, unsigned flags) {
    return serve(__func__, IN_CONTEXT, [&] {
        require(flags == 0, INVALID_VALUE, "flags that are only for a capture");
        const auto awaited = find<Event>(event, true)->mark;
        depend(*mark(s), awaited);
    });
}

int cuEventCreate(handle * event, unsigned) {
    return serve(__func__, IN_CONTEXT, [&] { *event = publish("events", std::make_shared<Event>()); });
}

int cuEventDestroy_v2(handle event) {
    return serve(__func__, IN_CONTEXT | FINAL, [&] {
        find<Event>(event);
        withdraw(event);
    });
}

int cuEventRecord(handle event, handle s) {
    return serve(__func__, IN_CONTEXT, [&] {
        const auto recorded           = find<Event>(event);
        recorded->mark                = mark(s);
        recorded->polls_before_record = queues().polls;
    });
}

int cuEventSynchronize(handle event) {
    return serve(__func__, IN_CONTEXT, [&] {
        note_blocking();
        finish(find<Event>(event)->mark);
    });
}

// The device stays one poll behind: it has reached only the events that were recorded before the last.
int cuEventQuery(handle event) {
    return serve(__func__, IN_CONTEXT, [&] {
        const auto polled = find<Event>(event);
        if (polled->polls_before_record < queues().polls++) {
            finish(polled->mark);
        }
        if (pending(polled->mark)) {
            throw NOT_READY;
        }
    });
}
