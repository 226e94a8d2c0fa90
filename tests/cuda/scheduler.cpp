// Runs a grid on the host, each thread of a block as a fiber, in the orders that expose races.
//
// Blocks, warps and lanes are taken in shuffled orders. A lane runs alone until it must wait, and
// a warp runs alone until it reaches a barrier of the whole block.

#include <stdlib.h>
#include <ucontext.h>

struct Dimensions { unsigned x, y, z; };
enum Waiting { FINISHED, FOR_WARP, FOR_BLOCK };
enum Outcome { SUCCESS, WARP_DIVERGED, BLOCK_DIVERGED, OUT_OF_BOUNDS };
typedef void (*Kernel)(void**);

extern "C" {
Dimensions threadIdx, blockIdx, blockDim, gridDim;
bool went_out_of_bounds;
}

namespace {

const unsigned WARP = 32, MOST_THREADS = 1024, STACK_BYTES = 1 << 20;
const int IN_SHUFFLE = -1;

// For GCC's own setjmp, which is far quicker than the C library's.
typedef void* Place[5];

[[gnu::noinline, noreturn]] void jump_to(Place place) { __builtin_longjmp(place, 1); }

struct Fiber {
    Place resume;
    bool exists;
    Waiting waiting;
    int line;
    unsigned long long word;

    bool waits_with(const Fiber& other) const {
        return waiting == other.waiting && line == other.line;
    }
};

Fiber fibers[MOST_THREADS];
Place scheduler;
Kernel kernel;
void** arguments;
unsigned seed;
// What each lane of the running warp had offered when all of them last met.
unsigned long long offered[WARP];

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
    if (!__builtin_setjmp(fiber.resume)) jump_to(scheduler);
}

extern "C" unsigned long long exchange(unsigned long long word, unsigned lanes) {
    fibers[threadIdx.x].word = word;
    wait_for(FOR_WARP, IN_SHUFFLE);
    return offered[threadIdx.x % WARP ^ lanes];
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
    if (__builtin_setjmp(scheduler)) return;
    if (fibers[thread].exists) jump_to(fibers[thread].resume);
    static ucontext_t start;
    static void* stacks[MOST_THREADS];
    if (!stacks[thread]) stacks[thread] = malloc(STACK_BYTES);
    getcontext(&start);
    // Stacks that start a power of two apart would evict each other from the cache.
    start.uc_stack.ss_sp = stacks[thread], start.uc_stack.ss_size = STACK_BYTES - 320 * thread;
    makecontext(&start, run_kernels, 0);
    fibers[thread].exists = true;
    setcontext(&start);
}

Outcome advance_warp(unsigned first) {
    unsigned lanes[WARP], count = blockDim.x - first < WARP ? blockDim.x - first : WARP;
    shuffle(lanes, count);
    do {
        for (unsigned i = 0; i < count; i++) advance(first + lanes[i]);
        for (unsigned i = 0; i < count; i++) {
            if (!fibers[first + i].waits_with(fibers[first])) return WARP_DIVERGED;
            offered[i] = fibers[first + i].word;
        }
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
