// Enough of CUDA for g++ to compile a kernel, which scheduler.cpp then runs on the host.
// It includes no system header, as NVRTC has none.

#define __global__
#define __device__
#define __forceinline__ inline
#define __launch_bounds__(threads)
#define __shared__ static  // One block runs at a time.

struct Dimensions { unsigned x, y, z; };
enum Waiting { FINISHED, FOR_WARP, FOR_BLOCK };

extern "C" {
extern Dimensions threadIdx, blockIdx, blockDim, gridDim;
extern bool went_out_of_bounds;
void wait_for(Waiting what, int line);
unsigned long long exchange(unsigned long long word, unsigned lanes);
void* memcpy(void*, const void*, __SIZE_TYPE__) noexcept;
}

// The runner puts this in place of each pointer among a kernel's parameters.
template <class T> struct Bounded {
    T* start;
    unsigned long long size;

    operator T*() const { return start; }
    template <class Index> T& operator[](Index index) const {
        static T elsewhere{};
        if ((unsigned long long)index < size) return start[index];
        went_out_of_bounds = true;
        return elsewhere;
    }
};

#define __syncthreads() wait_for(FOR_BLOCK, __LINE__)
#define __syncwarp() wait_for(FOR_WARP, __LINE__)

template <class T> T __shfl_xor_sync(unsigned mask, T value, int lanes) {
    static_assert(sizeof(T) == 4 || sizeof(T) == 8, "CUDA shuffles only these");
    if (mask != 0xffffffffu || lanes >= 32 || blockDim.x % 32) __builtin_trap();
    union { unsigned long long word; T value; } both = {0};
    both.value = value;
    both.word = exchange(both.word, lanes);
    return both.value;
}

// A thread is never interrupted, so every update is atomic.
#define ATOMIC(name, T, result) \
    inline T name(T* place, T value) { T old = *place; *place = result; return old; }
#define COMPARE_AND_SWAP(T) \
    inline T atomicCAS(T* place, T expected, T value) { \
        T old = *place; if (old == expected) *place = value; return old; }
ATOMIC(atomicAdd, float, old + value)
ATOMIC(atomicAdd, double, old + value)
ATOMIC(atomicAdd, unsigned, old + value)
ATOMIC(atomicAdd, unsigned long long, old + value)
#define EXTREMES(T) \
    ATOMIC(atomicMax, T, old > value ? old : value) ATOMIC(atomicMin, T, old < value ? old : value)
EXTREMES(int) EXTREMES(unsigned) EXTREMES(long long) EXTREMES(unsigned long long)
COMPARE_AND_SWAP(unsigned) COMPARE_AND_SWAP(unsigned long long)

#define UNARY(name) \
    inline float name##f(float x) { return __builtin_##name##f(x); } \
    inline float name(float x) { return __builtin_##name##f(x); } \
    inline double name(double x) { return __builtin_##name(x); }
#define BINARY(name) \
    inline float name##f(float x, float y) { return __builtin_##name##f(x, y); } \
    inline float name(float x, float y) { return __builtin_##name##f(x, y); } \
    inline double name(double x, double y) { return __builtin_##name(x, y); }
UNARY(fabs) UNARY(sqrt) UNARY(cbrt) UNARY(floor) UNARY(ceil) UNARY(trunc) UNARY(rint)
UNARY(exp) UNARY(exp2) UNARY(expm1) UNARY(log) UNARY(log2) UNARY(log10) UNARY(log1p)
UNARY(sin) UNARY(cos) UNARY(tan) UNARY(asin) UNARY(acos) UNARY(atan)
UNARY(sinh) UNARY(cosh) UNARY(tanh) UNARY(asinh) UNARY(acosh) UNARY(atanh)
UNARY(erf) UNARY(erfc) UNARY(lgamma)
BINARY(pow) BINARY(fmod) BINARY(hypot) BINARY(atan2) BINARY(copysign) BINARY(nextafter)
