// Capturing graphs and replaying them.
#include <algorithm>

#include "access.h"
#include "streams.h"

namespace {

struct Executable : Object {
    Graph                          graph;
    std::vector<std::vector<bool>> ancestors; // of each node, among those before it

    explicit Executable(const Graph & captured) : graph(captured) {
        for (const auto & parents : graph.after) {
            std::vector<bool> all(ancestors.size());
            for (const size_t parent : parents) {
                std::transform(ancestors[parent].begin(), ancestors[parent].end(), all.begin(), all.begin(), std::logical_or<>());
                all[parent] = true;
            }
            ancestors.push_back(std::move(all));
        }
    }

    void replay() const {
        begin_replay();
        in_any_order(graph.after, [&](size_t node) {
            begin_node(node, [this, node](size_t other) { return other < node && ancestors[node][other]; });
            graph.jobs[node]();
        });
    }
};

Capture & capture_of(handle stream) {
    const auto & capture = find_stream(stream)->capture;
    require(capture != nullptr, ILLEGAL_STATE, "the stream is not capturing");
    return *capture;
}

}  // namespace

void Capture::add(Job job) {
    if (spoiled) {
        throw CAPTURE_INVALIDATED;
    }
    graph->jobs.push_back(std::move(job));
    graph->after.emplace_back();
    for (const handle node : frontier) {
        graph->after.back().push_back(node - 1);
    }
    frontier = { graph->jobs.size() };
}

int cuStreamBeginCapture_v2(handle s, int mode) {
    constexpr int RELAXED = 2;
    return serve(__func__, IN_CONTEXT, [&] {
        require(s != 0, CAPTURE_UNSUPPORTED, "a capture of the legacy stream");
        require(mode == RELAXED, NOT_SUPPORTED, "a capture that an allocation on another goroutine could spoil");
        const auto stream = find_stream(s);
        require(!stream->capture, ILLEGAL_STATE, "the stream is capturing already");
        stream->capture = std::make_unique<Capture>();
    });
}

int cuStreamEndCapture(handle s, handle * graph) {
    return serve(__func__, IN_CONTEXT | FINAL, [&] {
        const Capture ended = capture_of(s);
        find_stream(s)->capture.reset();
        *graph = 0;
        if (ended.spoiled) {
            throw CAPTURE_INVALIDATED;
        }
        *graph = publish("graphs", ended.graph);
    });
}

int cuStreamGetCaptureInfo_v2(handle s, int * status, uint64_t * id, handle * graph, const handle ** nodes, size_t * count) {
    enum { ACTIVE = 1, INVALIDATED = 2 };

    return serve(__func__, IN_CONTEXT, [&] {
        require(id == nullptr && graph == nullptr, NOT_SUPPORTED, "a question that the stand-in cannot answer");
        const Capture & capture = capture_of(s);
        *status                 = capture.spoiled ? INVALIDATED : ACTIVE;
        if (!capture.spoiled) {
            *nodes = capture.frontier.data();
            *count = capture.frontier.size();
        }
    });
}

int cuStreamUpdateCaptureDependencies(handle s, handle * nodes, size_t count, unsigned flags) {
    constexpr unsigned REPLACE = 1;
    return serve(__func__, IN_CONTEXT, [&] {
        Capture & capture = capture_of(s);
        if (capture.spoiled) {
            throw CAPTURE_INVALIDATED;
        }
        if (flags != REPLACE) {
            refuse(NOT_SUPPORTED, "dependencies are added, where the stand-in can only replace them");
        }
        for (size_t i = 0; i < count; i++) {
            require(nodes[i] - 1 < capture.graph->jobs.size(), INVALID_VALUE, "a node that is not in the graph");
            require(std::count(nodes, nodes + i, nodes[i]) == 0, INVALID_VALUE, "a node that is given twice");
        }
        capture.frontier.assign(nodes, nodes + count);
    });
}

int cuGraphInstantiateWithFlags(handle * exec, handle graph, unsigned long long) {
    return serve(__func__, IN_CONTEXT, [&] { *exec = publish("executable graphs", std::make_shared<Executable>(*find<Graph>(graph))); });
}

int cuGraphLaunch(handle exec, handle s) {
    return serve(__func__, IN_CONTEXT, [&] { enqueue(s, [launched = find<Executable>(exec)] { launched->replay(); }); });
}

int cuGraphDestroy(handle graph) {
    return serve(__func__, IN_CONTEXT | FINAL, [&] {
        find<Graph>(graph);
        withdraw(graph);
    });
}

int cuGraphExecDestroy(handle exec) {
    return serve(__func__, IN_CONTEXT | FINAL, [&] {
        find<Executable>(exec);
        withdraw(exec);
    });
}
