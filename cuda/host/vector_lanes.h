// Lane types for a packet of rays, in GCC and Clang vector extensions: SSE2, AVX2 or NEON.
#pragma once

#if defined(__AVX2__)
typedef float Floats __attribute__((vector_size(32)));
typedef int Ints __attribute__((vector_size(32)));
#else
typedef float Floats __attribute__((vector_size(16)));
typedef int Ints __attribute__((vector_size(16)));
#endif

constexpr int kPacketWidth = 4;
constexpr int kPacketHeight = 4;
constexpr int kRegisterLanes = sizeof(Floats) / sizeof(float);
constexpr int kRegisters = kPacketWidth * kPacketHeight / kRegisterLanes;

// Several registers a value: GCC turns comparisons of wider-than-native vectors into scalar code.
struct Real { Floats r[kRegisters]; };
struct Int { Ints r[kRegisters]; };
struct Mask { Ints r[kRegisters]; };

#define OV_EACH(Result, expression)                                             \
  {                                                                             \
    Result out;                                                                 \
    OV_UNROLL for (int i = 0; i < kRegisters; ++i) out.r[i] = (expression);     \
    return out;                                                                 \
  }
#define OV_OPERATOR(Result, Lanes, Scalar, op)                                  \
  OV_FN Result operator op(Lanes a, Lanes b) OV_EACH(Result, a.r[i] op b.r[i])  \
  OV_FN Result operator op(Lanes a, Scalar b) OV_EACH(Result, a.r[i] op b)      \
  OV_FN Result operator op(Scalar a, Lanes b) OV_EACH(Result, a op b.r[i])

OV_OPERATOR(Real, Real, float, +)
OV_OPERATOR(Real, Real, float, -)
OV_OPERATOR(Real, Real, float, *)
OV_OPERATOR(Real, Real, float, /)
OV_OPERATOR(Mask, Real, float, <)
OV_OPERATOR(Mask, Real, float, <=)
OV_OPERATOR(Mask, Real, float, >)
OV_OPERATOR(Mask, Real, float, >=)
OV_OPERATOR(Int, Int, int, +)
OV_OPERATOR(Int, Int, int, *)
OV_OPERATOR(Mask, Int, int, ==)
OV_OPERATOR(Mask, Int, int, >=)

OV_FN Mask operator&(Mask a, Mask b) OV_EACH(Mask, a.r[i] & b.r[i])
OV_FN Mask operator!(Mask a) OV_EACH(Mask, ~a.r[i])
OV_FN Real splat(float x) OV_EACH(Real, x - Floats{})
OV_FN Int splat_int(int x) OV_EACH(Int, x - Ints{})
OV_FN Real choose(Mask m, Real a, Real b)
    OV_EACH(Real, (Floats)((m.r[i] & (Ints)a.r[i]) | (~m.r[i] & (Ints)b.r[i])))
OV_FN Int choose(Mask m, Int a, Int b) OV_EACH(Int, (m.r[i] & a.r[i]) | (~m.r[i] & b.r[i]))

OV_FN float lane(const Real& x, int i) { return x.r[i / kRegisterLanes][i % kRegisterLanes]; }
OV_FN int lane(const Int& x, int i) { return x.r[i / kRegisterLanes][i % kRegisterLanes]; }
OV_FN void set_lane(Real& x, int i, float to) { x.r[i / kRegisterLanes][i % kRegisterLanes] = to; }
OV_FN void set_lane(Int& x, int i, int to) { x.r[i / kRegisterLanes][i % kRegisterLanes] = to; }

OV_FN Int whole(Real x) OV_EACH(Int, __builtin_convertvector(x.r[i], Ints))

OV_FN Real gather(const float* values, Int at) {
  Real x = splat(0.0f);
  OV_UNROLL for (int i = 0; i < kRegisters * kRegisterLanes; ++i) set_lane(x, i, values[lane(at, i)]);
  return x;
}

typedef Floats Unaligned __attribute__((aligned(4), may_alias));
OV_FN Real load(const float* at) OV_EACH(Real, ((const Unaligned*)at)[i])
OV_FN void store(float* at, Real x) {
  OV_UNROLL for (int i = 0; i < kRegisters; ++i) ((Unaligned*)at)[i] = x.r[i];
}

// GCC does not find the one-instruction forms of these by itself.
#if defined(__AVX2__)
OV_FN unsigned sign_bits(Ints m) { return __builtin_ia32_movmskps256((Floats)m); }
OV_FN Real lesser(Real a, Real b) OV_EACH(Real, __builtin_ia32_minps256(a.r[i], b.r[i]))
OV_FN Real greater(Real a, Real b) OV_EACH(Real, __builtin_ia32_maxps256(a.r[i], b.r[i]))
#elif defined(__SSE2__)
OV_FN unsigned sign_bits(Ints m) { return __builtin_ia32_movmskps((Floats)m); }
OV_FN Real lesser(Real a, Real b) OV_EACH(Real, __builtin_ia32_minps(a.r[i], b.r[i]))
OV_FN Real greater(Real a, Real b) OV_EACH(Real, __builtin_ia32_maxps(a.r[i], b.r[i]))
#else
OV_FN unsigned sign_bits(Ints m) { return (m[0] & 1) | (m[1] & 2) | (m[2] & 4) | (m[3] & 8); }
OV_FN Real lesser(Real a, Real b) { return choose(a < b, a, b); }
OV_FN Real greater(Real a, Real b) { return choose(a > b, a, b); }
#endif

OV_FN bool any_lane(Mask m) {
  Ints merged = m.r[0];
  OV_UNROLL for (int i = 1; i < kRegisters; ++i) merged |= m.r[i];
  return sign_bits(merged) != 0;
}

OV_FN int first_of(const Int& x, Mask m) {
  unsigned bits = 0;
  OV_UNROLL for (int i = 0; i < kRegisters; ++i) bits |= sign_bits(m.r[i]) << (i * kRegisterLanes);
  return lane(x, lowest_bit(bits));
}

OV_FN float sum_of(Real x) {
  Floats merged = x.r[0];
  OV_UNROLL for (int i = 1; i < kRegisters; ++i) merged += x.r[i];
  float total = 0;
  OV_UNROLL for (int i = 0; i < kRegisterLanes; i += 2) total += merged[i] + merged[i + 1];
  return total;
}

OV_FN float max_of(Real x) {
  float most = lane(x, 0);
  OV_UNROLL for (int i = 1; i < kRegisters * kRegisterLanes; ++i) most = std::max(most, lane(x, i));
  return most;
}

OV_FN Real root_of(Real x) {
  OV_UNROLL for (int i = 0; i < kRegisters * kRegisterLanes; ++i) set_lane(x, i, sqrtf(lane(x, i)));
  return x;
}

// e^x = 2^n * e^f with |f| <= ln(2) / 2, where the Taylor series to f^6 is exact to float precision.
OV_FN Floats exp_register(Floats x) {
  const float shift = 12582912.0f;  // 1.5 * 2^23: adding it rounds to an integer in the low bits
  const Floats shifted = x * 1.44269504f + shift;
  const Floats n = shifted - shift;
  const Floats f = (x - n * 0.693359375f) + n * 2.12194440e-4f;
  const Floats tail = 1.0f / 6 + f * (1.0f / 24 + f * (1.0f / 120 + f * (1.0f / 720)));
  const Floats series = 1.0f + f * (1.0f + f * (0.5f + f * tail));
  return series * (Floats)((((Ints)shifted & 0x1ff) + 127 & 0xff) << 23);
}

// The clamp keeps products clear of denormals, which x86 handles in microcode.
OV_FN Real exp_of(Real x) {
  x = lesser(greater(x, splat(-40.0f)), splat(40.0f));
  OV_EACH(Real, exp_register(x.r[i]))
}
