"""CUDA C, without headers.

After the common fields of `abi`, a launch passes `TRAILER`: where this part of the grid begins
along y and z, how many turns each block takes, and how it takes part in a recorded step. A step's
state is three int32 values: whether the step is being skipped, how many steps have run, and a spare
one. The launch that leads a step reads the flag, which it does not itself write, and leaves the
answer for those that follow.
"""

from lanework.compiler.codegen.c import Dialect, Spelling
from lanework.compiler.codegen.c.shuffles import COMBINING, SHUFFLES

TRAILER = "qqqqqq"
"""First block along y and z, turns, the state's address, and the flag's address and size."""

_PRELUDE = r"""
#define LW __device__ __forceinline__
#define LANE (threadIdx.x & 31)
#define LW_FROM(type, bits, x, lane) (type)__shfl_sync(~0u, x, lane)
#define LW_ACROSS(type, bits, x, mask) (type)__shfl_xor_sync(~0u, x, mask)
#define lw_ballot(condition) __ballot_sync(~0u, condition)
typedef long long i64;
typedef unsigned long long u64;
extern __shared__ __align__(16) unsigned char on_chip[];

LW bool lw_skip(int* state, const char* flag, int size) {
#if __CUDA_ARCH__ >= 900
  // A launch may be set up while the one before it runs, and waits for its results here.
  asm volatile("griddepcontrol.wait; griddepcontrol.launch_dependents;" ::: "memory");
#endif
  if (!flag) return state && *state;
  const bool set =
      size == 4 ? *(int*)flag : size == 1 ? *flag : size == 8 ? *(i64*)flag : *(short*)flag;
  if (!(threadIdx.x | threadIdx.y | threadIdx.z | blockIdx.x | blockIdx.y | blockIdx.z)) {
    state[0] = set;
    if (!set) atomicAdd(state + 1, 1);
  }
  return set;
}
// The word after the fault record points to the host's alarm.
LW bool lw_ring(i64* fault) { *(volatile i64*)fault[16] = 1; return true; }
// A lock's holder may be a lane of this warp on another path. The assembler does not make every
// loop yield to such a lane, but a sleep does.
LW bool lw_give_way() {
#if __CUDA_ARCH__ >= 700
  __nanosleep(32);
#endif
  return true;
}
// Keeps arithmetic in 32 bits. In 16, the assembler forgets that -(-32768) wraps.
LW int lw_unseen(int x) { asm("" : "+r"(x)); return x; }
template <class To, class X> LW To lw_bitcast(X x) { To y; memcpy(&y, &x, sizeof y); return y; }
// With the address worked out beforehand, the assembler needs no branch.
template <class T> LW T lw_load(bool wanted, const T* place) {
  asm volatile("" : "+l"(place));
  return wanted ? __ldg(place) : T(0);
}
LW bool lw_load(bool wanted, const bool* place) { return lw_load(wanted, (const char*)place); }
// Written in C, each such product is followed by an addition of zero.
LW u64 lw_wide_product(unsigned a, unsigned b) {
  u64 product;
  asm("mul.wide.u32 %0, %1, %2;" : "=l"(product) : "r"(a), "r"(b));
  return product;
}
// The steps of a correctly rounded 1 / x, without the branch for an x that is tiny or huge.
LW float lw_reciprocal(float x) {
  float r;
  asm("rcp.approx.ftz.f32 %0, %1;" : "=f"(r) : "f"(x));
  return fmaf(r, fmaf(-x, r, 1.0f), r);
}
// Keeps a load ahead of the branch in a division or a square root.
LW void lw_loaded(float x) { asm volatile("" : : "f"(x)); }
LW void lw_loaded(double x) { asm volatile("" : : "d"(x)); }
LW int lw_popcount(unsigned x) { return __popc(x); }
LW int lw_popcount(u64 x) { return __popcll(x); }
LW int lw_leading_zeros(unsigned x) { return __clz(x); }
LW int lw_leading_zeros(u64 x) { return __clzll(x); }
#define LW_NATIVE(name, code) \
  LW float lw_fast_##name(float x) { asm(code ".f32 %0, %0;" : "+f"(x)); return x; }
LW_NATIVE(sqrt, "sqrt.approx.ftz") LW_NATIVE(exp2, "ex2.approx.ftz")
LW_NATIVE(log2, "lg2.approx.ftz") LW_NATIVE(sin, "sin.approx.ftz") LW_NATIVE(cos, "cos.approx.ftz")
LW float lw_fast_div(float a, float b) {
  asm("div.approx.ftz.f32 %0, %0, %1;" : "+f"(a) : "f"(b));
  return a;
}
LW float lw_from_half(unsigned short h) {
  float x;
  asm("cvt.f32.f16 %0, %1;" : "=f"(x) : "h"(h));
  return x;
}
LW unsigned short lw_to_half(float x) {
  unsigned short h;
  asm("cvt.rn.f16.f32 %0, %1;" : "=h"(h) : "f"(x));
  return h;
}
template <class T> LW T lw_atomic_load(T* place) { return *(volatile T*)place; }
template <class T> LW T lw_atomic_store(T* place, T x) { *(volatile T*)place = x; return x; }
LW double lw_atomic_add(double* place, double x) { return atomicAdd(place, x); }
// The instruction flushes subnormal numbers, which changes the sum only if x is tiny.
LW float lw_atomic_add(float* place, float x) {
  if (!(fabsf(x) < 0x1p-100f)) return atomicAdd(place, x);
  for (unsigned old = lw_atomic_load((unsigned*)place), seen;; old = seen) {
    const unsigned sum = __float_as_uint(__uint_as_float(old) + x);
    if (sum == old || (seen = atomicCAS((unsigned*)place, old, sum)) == old)
      return __uint_as_float(old);
  }
}
"""

_FLEETING_LOAD = """
template <class T> LW T $helper(const T& packet) {
  if constexpr (sizeof(T) == 16) return lw_bitcast<T>(__ldcs((uint4*)&packet));
  else if constexpr (sizeof(T) == 8) return lw_bitcast<T>(__ldcs((u64*)&packet));
  else if constexpr (sizeof(T) == 4) return lw_bitcast<T>(__ldcs((unsigned*)&packet));
  else if constexpr (sizeof(T) == 2) return lw_bitcast<T>(__ldcs((unsigned short*)&packet));
  else return lw_bitcast<T>(__ldcs((unsigned char*)&packet));
}
template <class T> LW T $helper(bool wanted, const T* place) {
  asm volatile("" : "+l"(place));
  return wanted ? $helper(*place) : T(0);
}
"""

CUDA = Dialect(
    prelude=_PRELUDE + COMBINING,
    types={
        "bool": "bool",
        "int8": "signed char",
        "int16": "short",
        "int32": "int",
        "int64": "i64",
        "uint8": "unsigned char",
        "uint16": "unsigned short",
        "uint32": "unsigned",
        "uint64": "u64",
        "float32": "float",
        "float64": "double",
    },
    stored_bool="bool",
    float_suffix="f",
    kernel=(
        'extern "C" __global__ void __launch_bounds__({threads}) {name}({parameters}, '
        "i64 first_y, i64 first_z, i64 turns, int* state, const char* flag, i64 flag_size)"
    ),
    block_attribute="",
    unpack_number="",
    unpack_pointer="",
    skipped="lw_skip(state, flag, flag_size)",
    arrays={
        "global": "{type}* __restrict__ {name}",
        "aliased": "{type}* {name}",
        "shared": "{type}* const {name} = ({type}*)(on_chip + {offset});",
        "local": "{type} {name}[{size}];",
    },
    atomic_pointers={"global": "{type}*", "shared": "{type}*"},
    packet_pointers={"global": "{type}*", "shared": "{type}*"},
    # A fence is enough, since such arrays are neither `__restrict__` nor read by `__ldg`.
    coherent="",
    block_index=(
        "({type})blockIdx.x",
        "(({type})blockIdx.y + ({type})first_y)",
        "(({type})blockIdx.z + ({type})first_z)",
    ),
    thread_index=tuple(f"({{type}})threadIdx.{axis}" for axis in "xyz"),
    block_extent=tuple(f"({{type}})blockDim.{axis}" for axis in "xyz"),
    float_from_bits={
        "float32": "__uint_as_float({bits}u)",
        "float64": "__longlong_as_double((i64){bits}ull)",
    },
    bitcast="lw_bitcast<{type}>({0})",
    turns=('_Pragma("unroll 1") for (int turn = 0; turn < (int)turns; turn++) [&] {', "}();"),
    before_halving="lw_unseen({0})",
    operations={
        **SHUFFLES,
        "packet": Spelling("{helper}", "struct __align__($size) $helper { $type words[$count]; };"),
        "fleeting_load": Spelling("{helper}({0})", _FLEETING_LOAD),
        "guarded_fleeting_load": Spelling("{helper}({0}, &{1})", _FLEETING_LOAD),
        "fleeting_store": "__stcs((uint4*)&{0}, lw_bitcast<uint4>({1}))",
        "prefetch": 'asm volatile("prefetch.global.L2 [%0];" :: "l"(&{0}))',
        "guarded_load": "lw_load({0}, &{1})",
        "unseen_zero": "({type})(grid0 >> 62)",
        "wide_product": "lw_wide_product({0}, {1})",
        "reciprocal": "lw_reciprocal({0})",
        "loaded": "lw_loaded({0})",
        "halted_block": "__syncthreads_or({0})",
        "barrier": "__syncthreads()",
        "try_again": "!{0} && lw_give_way()",
        "claim_fault": (
            "!*(volatile i64*)fault && !atomicCAS((u64*)fault, 0ull, (u64)program) && "
            "lw_ring(fault)"
        ),
        "atomic_add": "atomicAdd({0}, {1})",
        "atomic_float_add": "lw_atomic_add({0}, {1})",
        "atomic_load": "lw_atomic_load({0})",
        "atomic_store": "lw_atomic_store({0}, {1})",
        "global_fence": "__threadfence()",
        "shared_fence": "__threadfence_block()",
        "atomic_min": "atomicMin({0}, {1})",
        "atomic_max": "atomicMax({0}, {1})",
        "atomic_and": "atomicAnd({0}, {1})",
        "atomic_or": "atomicOr({0}, {1})",
        "atomic_xor": "atomicXor({0}, {1})",
        "atomic_exchange": "atomicExch({0}, {1})",
        "atomic_compare_exchange": "atomicCAS({0}, {1}, {2})",
    },
)
