// Just enough CUDA to run kernels.cu on a CPU. Each thread of a block is a fiber that runs until
// its next barrier. Blocks run one after another, so shared memory can be static.
#include <math.h>
#include <ucontext.h>

#include <cstddef>
#include <functional>
#include <utility>
#include <vector>

#define __global__
#define __device__
#define __shared__ static

static struct { unsigned x, y; } threadIdx, blockIdx;
static ucontext_t scheduler, *running;
static std::function<void()> body;
static bool returned;

static void __syncthreads() { swapcontext(running, &scheduler); }
static void atomicAdd(float* target, float value) { *target += value; }

// False if some threads left the kernel while others waited at a barrier.
static bool run_block(unsigned threads, bool backwards) {
    const size_t stack = 1 << 15;
    static std::vector<char> stacks(1024 * stack);
    std::vector<ucontext_t> fibers(threads);
    for (unsigned i = 0; i < threads; i++) {
        getcontext(&fibers[i]);
        fibers[i].uc_stack.ss_sp = &stacks[i * stack];
        fibers[i].uc_stack.ss_size = stack;
        fibers[i].uc_link = &scheduler;
        makecontext(&fibers[i], +[] { body(), returned = true; }, 0);
    }
    unsigned finished = 0;
    while (!finished)
        for (unsigned i = 0; i < threads; i++) {
            threadIdx.x = backwards ? threads - 1 - i : i;
            running = &fibers[threadIdx.x], returned = false;
            swapcontext(&scheduler, running);
            finished += returned;
        }
    return finished == threads;
}

// Like the driver, this takes a pointer to each argument. Threads take their turns in both orders
// from launch to launch, so that a missing barrier shows whichever way the data flows.
template <typename... Args, size_t... I>
bool launch(void (*kernel)(Args...), const unsigned* shape, void** args, std::index_sequence<I...>) {
    static bool backwards;
    backwards = !backwards;
    body = [=] { kernel(*static_cast<Args*>(args[I])...); };
    for (blockIdx.y = 0; blockIdx.y < shape[1]; blockIdx.y++)
        for (blockIdx.x = 0; blockIdx.x < shape[0]; blockIdx.x++)
            if (!run_block(shape[2], backwards)) return false;
    return true;
}

template <typename... Args>
bool launch(void (*kernel)(Args...), const unsigned* shape, void** args) {
    return launch(kernel, shape, args, std::index_sequence_for<Args...>{});
}
