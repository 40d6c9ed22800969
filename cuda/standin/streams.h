// What streams.cpp and graphs.cpp share.
#pragma once

#include "standin.h"

// The nodes of a CUDA graph, each after those that it depends on.
struct Graph : Object {
    std::vector<Job>                 jobs;
    std::vector<std::vector<size_t>> after;
};

struct Capture {
    std::shared_ptr<Graph> graph = std::make_shared<Graph>();
    std::vector<handle>    frontier; // the nodes that the next will depend on, counted from 1
    bool                   spoiled = false;

    void add(Job job);
};

struct Work;

struct Stream : Object {
    bool                     joins_legacy = false; // it keeps its order with the legacy default stream
    std::shared_ptr<Work>    last;
    std::unique_ptr<Capture> capture;
};

// Returns a stream of the current device. Handle 0 is the legacy default stream.
std::shared_ptr<Stream> find_stream(handle h);
