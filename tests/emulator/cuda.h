// Just enough CUDA to run kernels.cu on a CPU. Each thread of a block is a fiber that runs until
// its next barrier. Blocks run one after another, so shared memory can be static. Blocks, and the
// threads of each, take their turns in an order that is drawn afresh each time.
#include <math.h>
#include <ucontext.h>

#include <algorithm>
#include <cstddef>
#include <functional>
#include <numeric>
#include <random>
#include <utility>
#include <vector>

#define __global__
#define __device__
#define __shared__ static

static struct { unsigned x, y; } threadIdx, blockIdx;
static std::function<void()> body;
static bool returned;
static std::minstd_rand chance;

static std::vector<unsigned> shuffled(unsigned count) {
    std::vector<unsigned> order(count);
    std::iota(order.begin(), order.end(), 0);
    std::shuffle(order.begin(), order.end(), chance);
    return order;
}

// A ucontext only starts a fiber. Switching with one would cost a system call each time.
struct Place { void* registers[5]; };
static Place scheduler, *running;
__attribute__((noinline)) static void go_to(Place* place) { __builtin_longjmp(place->registers, 1); }
__attribute__((noinline)) static void change(Place* from, Place* to) {
    if (!__builtin_setjmp(from->registers)) go_to(to);
}

static void __syncthreads() { change(running, &scheduler); }
static void atomicAdd(float* target, float value) { *target += value; }

// Each fiber runs one thread after another, for ever.
static void work() {
    for (;;) __syncthreads(), body(), returned = true;
}

__attribute__((noinline)) static void start(Place* fiber) {
    ucontext_t context;
    getcontext(&context);
    context.uc_stack.ss_size = 1 << 15;
    context.uc_stack.ss_sp = new char[context.uc_stack.ss_size];
    makecontext(&context, work, 0);
    running = fiber;
    if (!__builtin_setjmp(scheduler.registers)) setcontext(&context);
}

// False if some threads left the kernel while others waited at a barrier.
static bool run_block(unsigned threads) {
    static Place fibers[1024];
    static unsigned started;
    while (started < threads) start(&fibers[started++]);
    unsigned finished = 0;
    const std::vector<unsigned> order = shuffled(threads);
    while (!finished)
        for (unsigned thread : order) {
            threadIdx.x = thread;
            running = &fibers[threadIdx.x], returned = false;
            change(&scheduler, running);
            finished += returned;
        }
    if (finished != threads) started = 0;  // Those that still wait are of no more use.
    return finished == threads;
}

// Like the driver, this takes a pointer to each argument. `shape` is the grid's two sides, the
// number of threads, and a seed for their order.
template <typename... Args, size_t... I>
bool launch(void (*kernel)(Args...), const unsigned* shape, void** args, std::index_sequence<I...>) {
    chance.seed(shape[3]);
    body = [=] { kernel(*static_cast<Args*>(args[I])...); };
    for (unsigned block : shuffled(shape[0] * shape[1])) {
        blockIdx.x = block % shape[0], blockIdx.y = block / shape[0];
        if (!run_block(shape[2])) return false;
    }
    return true;
}

template <typename... Args>
bool launch(void (*kernel)(Args...), const unsigned* shape, void** args) {
    return launch(kernel, shape, args, std::index_sequence_for<Args...>{});
}
