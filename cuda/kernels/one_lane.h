// Lane types for one ray at a time: CUDA threads, and host compilers without vector extensions.
#pragma once

typedef float Real;
typedef int Int;
typedef bool Mask;

constexpr int kPacketWidth = 1;
constexpr int kPacketHeight = 1;

OV_FN Real splat(float x) { return x; }
OV_FN Int splat_int(int x) { return x; }
OV_FN float lane(Real x, int) { return x; }
OV_FN int lane(Int x, int) { return x; }
OV_FN void set_lane(Real& x, int, float value) { x = value; }
OV_FN void set_lane(Int& x, int, int value) { x = value; }
OV_FN bool any_lane(Mask m) { return m; }
OV_FN int first_of(Int x, Mask) { return x; }
OV_FN Real choose(Mask m, Real a, Real b) { return m ? a : b; }
OV_FN Int choose(Mask m, Int a, Int b) { return m ? a : b; }
OV_FN float sum_of(Real x) { return x; }
OV_FN float max_of(Real x) { return x; }
OV_FN Real lesser(Real a, Real b) { return fminf(a, b); }
OV_FN Real greater(Real a, Real b) { return fmaxf(a, b); }
OV_FN Real root_of(Real x) { return sqrtf(x); }
OV_FN Real exp_of(Real x) { return expf(x); }
OV_FN Int whole(Real x) { return (int)x; }
OV_FN Real gather(const float* values, Int at) { return values[at]; }
OV_FN Real load(const float* at) { return *at; }
OV_FN void store(float* at, Real x) { *at = x; }
