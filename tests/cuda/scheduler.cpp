// Runs a grid on the host, each thread of a block as a fiber, in the orders that expose races.
//
// Blocks, warps and lanes are taken in shuffled orders. A lane runs alone until it must wait, and
// a warp runs alone until it reaches a barrier of the whole block.

#include <setjmp.h>
#include <stdlib.h>
#include <ucontext.h>

struct Dimensions { unsigned x, y, z; };
enum Waiting { FINISHED, FOR_WARP, FOR_BLOCK };
enum Outcome { SUCCESS, WARP_DIVERGED, BLOCK_DIVERGED, OUT_OF_BOUNDS };
typedef void (*Kernel)(void**);

extern "C" {
Dimensions threadIdx, blockIdx, blockDim, gridDim;
unsigned long long shuffled_words[1024];
bool went_out_of_bounds;
}

namespace {

const unsigned WARP = 32, MOST_THREADS = 1024, STACK_BYTES = 1 << 20;

struct Fiber {
    jmp_buf resume;
    bool exists;
    Waiting waiting;
    int line;

    bool waits_with(const Fiber& other) const {
        return waiting == other.waiting && line == other.line;
    }
};

Fiber fibers[MOST_THREADS];
jmp_buf scheduler;
Kernel kernel;
void** arguments;
unsigned seed;

void shuffle(unsigned* order, unsigned count) {
    for (unsigned i = 0; i < count; i++) {
        unsigned j = rand_r(&seed) % (i + 1);
        order[i] = order[j];
        order[j] = i;
    }
}

}  // namespace

extern "C" void wait_for(Waiting what, int line) {
    Fiber& fiber = fibers[threadIdx.x];
    fiber.waiting = what, fiber.line = line;
    if (!_setjmp(fiber.resume)) _longjmp(scheduler, 1);
}

namespace {

void run_kernels() {
    for (;;) {
        kernel(arguments);
        wait_for(FINISHED, 0);
    }
}

// Only starting a fiber needs ucontext, whose every switch is a system call.
void advance(unsigned thread) {
    threadIdx.x = thread;
    if (_setjmp(scheduler)) return;
    if (fibers[thread].exists) _longjmp(fibers[thread].resume, 1);
    static ucontext_t start;
    static void* stacks[MOST_THREADS];
    if (!stacks[thread]) stacks[thread] = malloc(STACK_BYTES);
    getcontext(&start);
    start.uc_stack.ss_sp = stacks[thread], start.uc_stack.ss_size = STACK_BYTES;
    makecontext(&start, run_kernels, 0);
    fibers[thread].exists = true;
    setcontext(&start);
}

Outcome advance_warp(unsigned first) {
    unsigned lanes[WARP], count = blockDim.x - first < WARP ? blockDim.x - first : WARP;
    shuffle(lanes, count);
    do {
        for (unsigned i = 0; i < count; i++) advance(first + lanes[i]);
        for (unsigned i = 0; i < count; i++)
            if (!fibers[first + i].waits_with(fibers[first])) return WARP_DIVERGED;
    } while (fibers[first].waiting == FOR_WARP);
    return SUCCESS;
}

Outcome run_block() {
    unsigned warps[MOST_THREADS / WARP], count = (blockDim.x + WARP - 1) / WARP;
    do {
        shuffle(warps, count);
        for (unsigned i = 0; i < count; i++)
            if (Outcome failure = advance_warp(WARP * warps[i])) return failure;
        for (unsigned i = 0; i < count; i++)
            if (!fibers[WARP * i].waits_with(fibers[0])) return BLOCK_DIVERGED;
    } while (fibers[0].waiting != FINISHED);
    return went_out_of_bounds ? OUT_OF_BOUNDS : SUCCESS;
}

}  // namespace

extern "C" Outcome run_grid(Kernel entry, void** values, unsigned blocks, unsigned threads) {
    kernel = entry, arguments = values, seed = blocks + threads, went_out_of_bounds = false;
    gridDim = {blocks, 1, 1}, blockDim = {threads, 1, 1};
    unsigned* order = (unsigned*)calloc(blocks, sizeof(unsigned));
    shuffle(order, blocks);
    Outcome outcome = SUCCESS;
    for (unsigned i = 0; i < blocks && !outcome; i++) {
        blockIdx.x = order[i];
        outcome = run_block();
    }
    free(order);
    if (outcome)
        for (Fiber& fiber : fibers) fiber.exists = false;
    return outcome;
}
