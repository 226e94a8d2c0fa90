"""The CUDA C that every module starts with. It needs no header, as NVRTC has none of its own."""

PRELUDE = r"""
typedef signed char int8;
typedef short int16;
typedef int int32;
typedef long long int64;
typedef unsigned char uint8;
typedef unsigned short uint16;
typedef unsigned int uint32;
typedef unsigned long long uint64;
typedef unsigned short float16;  // 16-bit floats are moved as bits.
typedef unsigned short bfloat16;
typedef float float32;
typedef double float64;
struct complex64 { float32 real, imag; };
struct complex128 { float64 real, imag; };

#define INLINE __device__ __forceinline__

namespace fnad {

template <class To, class From> INLINE To bit_cast(From x) {
    static_assert(sizeof(To) == sizeof(From), "sizes differ");
    To y;
    memcpy(&y, &x, sizeof y);
    return y;
}

// Floating point, as NumPy has it.

template <class T> INLINE T floored_remainder(T x, T y) {
    T rest = fmod(x, y);
    if (rest == 0) return copysign(T(0), y);
    return (y < 0) != (rest < 0) ? rest + y : rest;
}

template <class T> INLINE T floored_quotient(T x, T y) {
    if (y == 0) return x / y;
    T rest = fmod(x, y), whole = (x - rest) / y;
    if (rest != 0 && (y < 0) != (rest < 0)) whole -= 1;
    if (whole == 0) return copysign(T(0), x / y);
    T below = floor(whole);
    return whole - below > T(0.5) ? below + 1 : below;
}

template <class T> INLINE T expit(T x) {
    T decay = exp(-fabs(x));
    return (x < 0 ? decay : T(1)) / (1 + decay);
}

template <class T> INLINE T sech_squared(T x) {
    T decay = exp(-2 * fabs(x));
    return 4 * decay / ((1 + decay) * (1 + decay));
}

template <class T> INLINE T logaddexp(T x, T y) {
    if (x == y) return x + T(0.6931471805599453);
    return (x > y ? x : y) + log1p(exp(-fabs(x - y)));
}

template <class T> INLINE T logaddexp2(T x, T y) {
    if (x == y) return x + 1;
    return (x > y ? x : y) + T(1.4426950408889634) * log1p(exp2(-fabs(x - y)));
}

// Signed integers. Division by 0 gives 0, and by -1 it wraps.

template <class T> INLINE T signed_quotient(T x, T y) {
    if (y == 0 || y == -1) return y ? T(0 - uint64(x)) : T(0);
    return x / y - (x % y != 0 && (x < 0) != (y < 0));
}

template <class T> INLINE T signed_remainder(T x, T y) {
    T rest = y == 0 || y == -1 ? 0 : x % y;
    return rest != 0 && (rest < 0) != (y < 0) ? rest + y : rest;
}

// 16-bit floats. No step makes a subnormal float32, which CuPy's options would flush to zero.

INLINE float32 from_float16(float16 bits) {
    uint32 sign = uint32(bits & 0x8000) << 16, size = bits & 0x7fff;
    if (size < 0x400) size = bit_cast<uint32>(float32(size) * 5.9604644775390625e-8f);
    else size = (size << 13) + (size < 0x7c00 ? 0x38000000u : 0x70000000u);
    return bit_cast<float32>(sign | size);
}

template <class T> INLINE float16 to_float16(T x) {
    uint32 bits = bit_cast<uint32>(float32(x)), sign = bits >> 16 & 0x8000;
    if (!(fabs(x) < 65520)) return sign | (x == x ? 0x7c00 : 0x7e00);
    uint32 exponent = bits >> 23 & 0xff;
    if (exponent < 113) exponent = 113;
    T in_last_places = fabs(x) * T(bit_cast<float32>((264 - exponent) << 23));
    return sign | (((exponent - 113) << 10) + uint32(rint(in_last_places)));
}

INLINE float32 from_bfloat16(bfloat16 bits) { return bit_cast<float32>(uint32(bits) << 16); }

INLINE bfloat16 to_bfloat16(float32 x) {
    uint32 bits = bit_cast<uint32>(x);
    return (x == x ? bits + (bits >> 16 & 1) + 0x7fff : bits | 0x400000) >> 16;
}

// A sum that keeps its rounding errors apart, so that its length costs no accuracy.
template <class T> struct Sum {
    T total, error;
    INLINE void add(T term) {
        T sum = total + term, absorbed = sum - total;
        error += (total - (sum - absorbed)) + (term - absorbed);
        total = sum;
    }
    INLINE T result() const { return error == error ? total + error : total; }
};

template <class T> INLINE T* word_for_each_warp() {
    __shared__ T words[32];
    return words;
}

// Joins the values of each TEAM neighbouring threads in a fixed order, for the first of them.
// Every thread of the block must call it.
template <int TEAM, class T, class Join> INLINE T across(T value, Join join) {
    for (int distance = (TEAM < 32 ? TEAM : 32) / 2; distance; distance /= 2)
        value = join(value, T(__shfl_xor_sync(0xffffffffu, +value, distance)));
    if (TEAM > 32) {
        T* words = word_for_each_warp<T>() + threadIdx.x / 32;
        if (threadIdx.x % 32 == 0) *words = value;
        __syncthreads();
        if (threadIdx.x % TEAM == 0)
            for (int warp = 1; warp < TEAM / 32; warp++) value = join(value, words[warp]);
        __syncthreads();
    }
    return value;
}

// Any update, made atomic. Word is the unsigned integer of T's size.
template <class Word, class T, class Join> INLINE void atomically(T* place, T value, Join join) {
    Word seen = *(volatile Word*)place, expected;
    do {
        expected = seen;
        Word joined = bit_cast<Word>(join(bit_cast<T>(expected), value));
        seen = atomicCAS((Word*)place, expected, joined);
    } while (seen != expected);
}

// Records the first failure only: the number of its check, and a word for each bad value.
template <class... T> INLINE void fail(uint64* status, uint64 number, T... witnesses) {
    if (atomicCAS(status, uint64(0), number) == 0) (memcpy(++status, &witnesses, sizeof(T)), ...);
}

}  // namespace fnad
"""
