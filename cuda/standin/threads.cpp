// The threads of a block take turns on fibers. A thread keeps its fiber while it
// waits at a barrier or a shuffle, and one that ends hands it to the next.
#undef _FORTIFY_SOURCE // which forbids jumps between stacks

#include "threads.h"

#include <setjmp.h>
#include <ucontext.h>

#include <algorithm>

#include "access.h"
#include "memory.h"

Dim              threadIdx, blockIdx, blockDim, gridDim;
alignas(16) char standin_parameter[MOST_PARAMETER_BYTES];

namespace {

constexpr size_t STACK_BYTES = (64 << 10) + 320; // no power of two, or the stacks would share cache lines

struct Fiber {
    jmp_buf place;
    bool    started;
};

enum class State { AtBarrier, AtShuffle, Ended };

struct Thread {
    State    state;
    Fiber *  fiber;
    unsigned offered, differing_bits, received;
};

// The memory that threads use unchecked.
char * const stacks = static_cast<char *>(reserve(MOST_THREADS * STACK_BYTES));

Fiber                fibers[MOST_THREADS];
std::vector<Fiber *> idle;
jmp_buf              scheduler;
Fiber *              running;

Thread   threads[MOST_THREADS];
unsigned unstarted;
bool     backwards;
void (*kernel_body)();
Status outcome;

void enter_thread(unsigned index) {
    threadIdx.x = index;
    switch_to_thread(index);
}

void yield() {
    if (_setjmp(running->place) == 0) {
        _longjmp(scheduler, 1);
    }
}

void run_unstarted_threads() {
    while (unstarted > 0) {
        const unsigned index = backwards ? --unstarted : blockDim.x - unstarted--;
        threads[index].fiber = running;
        enter_thread(index);
        kernel_body();
        threads[index].state = State::Ended;
    }
}

void fiber_main() {
    for (;;) {
        try {
            run_unstarted_threads();
        } catch (Status status) {
            outcome = status;
        }
        idle.push_back(running);
        yield();
    }
}

[[noreturn]] void start(Fiber * fiber) {
    static ucontext_t context;
    getcontext(&context);
    context.uc_stack = { .ss_sp = stacks + (fiber - fibers) * STACK_BYTES, .ss_flags = 0, .ss_size = STACK_BYTES };
    makecontext(&context, fiber_main, 0);
    fiber->started = true;
    setcontext(&context);
    std::abort();
}

// Runs a fiber until it yields. Jumps are used where possible, since swapcontext makes a system call.
void resume(Fiber * fiber) {
    running = fiber;
    if (_setjmp(scheduler) == 0) {
        if (!running->started) {
            start(running);
        }
        _longjmp(running->place, 1);
    }
    if (outcome != SUCCESS) {
        throw outcome;
    }
}

void resume_thread(unsigned index) {
    enter_thread(index);
    resume(threads[index].fiber);
}

// Makes every fiber new, whatever it was doing.
void reset_fibers() {
    idle.clear();
    for (Fiber & fiber : fibers) {
        fiber.started = false;
        idle.push_back(&fiber);
    }
    outcome = SUCCESS;
}

unsigned count(unsigned from, unsigned to, State state) {
    return std::count_if(threads + from, threads + to, [&](const Thread & t) { return t.state == state; });
}

// Serves the shuffles of the warp that starts at a thread, until it has none left.
void serve_shuffles(unsigned first) {
    Thread * const lanes = threads + first;
    while (const unsigned waiting = count(first, std::min(first + WARP, blockDim.x), State::AtShuffle)) {
        if (waiting != WARP) {
            fault(ILLEGAL_INSTRUCTION, "a shuffle without the whole warp");
        }
        unsigned votes = 0;
        for (unsigned lane = 0; lane < WARP; lane++) {
            votes |= (lanes[lane].offered & 1) << lane;
        }
        for (unsigned lane = 0; lane < WARP; lane++) {
            const unsigned bits  = lanes[lane].differing_bits;
            lanes[lane].received = bits == BALLOT ? votes : lanes[lane ^ bits].offered;
        }
        for (unsigned lane = 0; lane < WARP; lane++) {
            resume_thread(first + lane);
        }
    }
}

void run_block() {
    for (unstarted = blockDim.x; unstarted > 0;) {
        Fiber * fiber = idle.back();
        idle.pop_back();
        resume(fiber);
    }
    while (idle.size() < MOST_THREADS) {
        for (unsigned first = 0; first < blockDim.x; first += WARP) {
            serve_shuffles(first);
        }
        const unsigned waiting = count(0, blockDim.x, State::AtBarrier);
        if (waiting != 0 && waiting != blockDim.x) {
            fault(ILLEGAL_INSTRUCTION, "a barrier that only some threads reach");
        }
        pass_barrier();
        for (unsigned i = 0; i < waiting; i++) {
            resume_thread(backwards ? waiting - 1 - i : i);
        }
    }
}

}  // namespace

void run_grid(const KernelEntry & kernel, Dim blocks, unsigned block_threads, const std::vector<char> & parameter) {
    if (idle.size() < MOST_THREADS || outcome != SUCCESS) { // at first, and after a fault
        reset_fibers();
    }
    std::copy(parameter.begin(), parameter.end(), standin_parameter);
    kernel_body = kernel.run;
    gridDim     = blocks;
    blockDim    = { block_threads, 1, 1 };
    backwards   = chance()() % 2;

    const Range  local  = { address(stacks), address(stacks) + MOST_THREADS * STACK_BYTES };
    const Range  shared = { address(kernel.shared_from), address(kernel.shared_to) };
    const size_t total  = size_t(blocks.x) * blocks.y;
    for (size_t i = 0; i < total; i++) {
        const size_t block = backwards ? total - 1 - i : i;
        blockIdx           = { unsigned(block % blocks.x), unsigned(block / blocks.x), 0 };
        begin_block(block_threads, local, shared);
        run_block();
    }
}

void __syncthreads() {
    threads[threadIdx.x].state = State::AtBarrier;
    yield();
}

unsigned standin_exchange(unsigned lanes, unsigned value, unsigned differing_bits) {
    if (lanes != ~0u || differing_bits > BALLOT) {
        fault(ILLEGAL_INSTRUCTION, "a shuffle that is not of one whole warp");
    }
    Thread & me       = threads[threadIdx.x];
    me.state          = State::AtShuffle;
    me.offered        = value;
    me.differing_bits = differing_bits;
    yield();
    return me.received;
}
