// The way into the stand-in, its handles, and the controls that package gputest uses.
#include <cstdio>
#include <cstdlib>
#include <map>
#include <mutex>
#include <set>
#include <utility>

#include "standin.h"

thread_local int current_device = -1;

namespace {

struct Published {
    const char *            kind;
    std::shared_ptr<Object> object;
};

// A failure that waits for its call.
struct Trap {
    std::string name;
    int         calls_left = 0;
    Status      status     = SUCCESS;
};

struct State {
    std::mutex                  turn;
    std::map<handle, Published> objects;
    handle                      last_handle = 1 << 12;
    std::map<std::string, int>  live;
    Status                      ruined[DEVICES] = {};

    const char *          call = "";
    bool                  blocking, download; // of that call
    bool                  tracing = false;
    std::string           trace;
    std::set<std::string> broken;
    bool                  watched = false; // a test collects those, so they need no printing
    Trap                  trap;
    std::string           disabled;
};

// Never destroyed, since other threads may call while the process exits.
State & state = *new State;

Status spring_trap(const char * name) {
    Trap & trap = state.trap;
    if (trap.calls_left == 0 || trap.name != name || --trap.calls_left > 0) {
        return SUCCESS;
    }
    if (trap.status == ILLEGAL_ADDRESS && current_device >= 0) {
        ruin(current_device, trap.status);
    }
    return trap.status;
}

Status attempt(const char * name, int traits, const std::function<void()> & body) {
    const auto   ruined   = [&] { return traits & IN_CONTEXT ? state.ruined[current_device] : SUCCESS; };
    const Status injected = spring_trap(name);
    require(!(traits & IN_CONTEXT) || current_device >= 0, INVALID_CONTEXT, "no context is current");
    if (traits & FINAL || (injected == SUCCESS && ruined() == SUCCESS)) {
        body();
    }
    return injected != SUCCESS ? injected : ruined();
}

char * copy_for_caller(const std::string & text) {
    char * copy = static_cast<char *>(std::calloc(text.size() + 1, 1));
    text.copy(copy, text.size());
    return copy;
}

}  // namespace

Status serve(const char * name, int traits, const std::function<void()> & body) {
    const std::lock_guard lock(state.turn);
    state.call     = name;
    state.blocking = state.download = false;

    Status status;
    try {
        status = attempt(name, traits, body);
    } catch (Status thrown) {
        status = thrown;
    }
    if (state.tracing) {
        state.trace += std::string(name) + (state.blocking ? " blocking" : "") + (state.download ? " download" : "") + "\n";
    }
    return status;
}

void complain(const std::string & rule) {
    const std::string message = rule + ", during " + state.call;
    if (state.broken.insert(message).second && !state.watched) {
        std::fprintf(stderr, "CUDA stand-in: %s\n", message.c_str());
    }
}

void refuse(Status status, const std::string & rule) {
    complain(rule);
    throw status;
}

void ruin(int device, Status status) { state.ruined[device] = status; }

void note_blocking() { state.blocking = true; }

void note_download() { state.download = true; }

bool is_disabled(const std::string & name) { return name == state.disabled; }

int setting(const char * name, int otherwise) {
    const char * text = std::getenv(name);
    return text ? std::atoi(text) : otherwise;
}

std::mt19937 & chance() {
    static std::mt19937 generator(setting("STANDIN_SEED", 1));
    return generator;
}

void tally(const char * kind, int change) { state.live[kind] += change; }

handle publish(const char * kind, std::shared_ptr<Object> object) {
    tally(kind, 1);
    state.objects[++state.last_handle] = { kind, std::move(object) };
    return state.last_handle;
}

void withdraw(handle h) {
    tally(state.objects.at(h).kind, -1);
    state.objects.erase(h);
}

std::shared_ptr<Object> published(handle h) {
    const auto found = state.objects.find(h);
    return found == state.objects.end() ? nullptr : found->second.object;
}

// Makes the nth call from now of a function fail. ILLEGAL_ADDRESS also ruins the current context.
EXPORTED void standin_fail(const char * name, int nth, int status) {
    const std::lock_guard lock(state.turn);
    state.trap = { name, nth, Status(status) };
}

// Makes a kernel or a cuBLAS routine compute nothing.
EXPORTED void standin_disable(const char * name) {
    const std::lock_guard lock(state.turn);
    state.disabled = name;
}

// Undoes the two above, restores ruined contexts, and reports whether the failure had come.
EXPORTED bool standin_repair() {
    const std::lock_guard lock(state.turn);
    std::fill_n(state.ruined, DEVICES, SUCCESS);
    state.disabled.clear();
    return std::exchange(state.trap, {}).calls_left == 0;
}

// The following return lines of text, which the caller frees.

// Returns the calls traced so far, and turns tracing on or off.
EXPORTED char * standin_trace(bool on) {
    const std::lock_guard lock(state.turn);
    state.tracing = on;
    return copy_for_caller(std::exchange(state.trace, ""));
}

// Returns and forgets the broken rules.
EXPORTED char * standin_broken() {
    const std::lock_guard lock(state.turn);
    state.watched = true;
    std::string lines;
    for (const std::string & message : std::exchange(state.broken, {})) {
        lines += message + "\n";
    }
    return copy_for_caller(lines);
}

// Returns how many objects of each kind are live.
EXPORTED char * standin_live() {
    const std::lock_guard lock(state.turn);
    std::string           lines;
    for (const auto & [kind, count] : state.live) {
        if (count != 0) {
            lines += kind + ": " + std::to_string(count) + "\n";
        }
    }
    return copy_for_caller(lines);
}
