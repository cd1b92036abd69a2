// The optimizers' arithmetic, on one pack of weights. Dense parameters and table rows share it.
// RULE is a macro, so that each optimizer's kernel holds only its own registers.
#ifndef ONE_EMBEDDING_RULES
#define ONE_EMBEDDING_RULES

#include "common.cuh"

#ifndef RULE
#define RULE SGD
#endif

const int FIELDS = RULE == SGD ? 0 : RULE == MOMENTUM || RULE == ADAGRAD ? 1 : RULE == AMSGRAD ? 3 : 2;

struct Coefficients {
  real rate, gradient_scale, weight_decay, shrink, keep1, take1, keep2, take2, second_moment_scale, epsilon, catch_up;
  real exponent, lambda1, lambda2;
  bool nesterov;
};

// `steps_idle` counts the steps that a row missed, for SmartDecayAdam.
__device__ inline Coefficients coefficients(const double* settings, i64 step, i64 steps_idle) {
  const double beta1 = settings[BETA1], beta2 = settings[BETA2];
  const double rate = settings[RATE] / (1 + (step - 1) * settings[RATE_DECAY]);
  const bool catches_up = RULE == SMART_DECAY_ADAM;
  const bool corrects = (RULE == ADAM || RULE == AMSGRAD) && settings[BIAS_CORRECTION] != 0;
  const double missed = catches_up ? pow(beta1, (double)steps_idle) : 1;
  Coefficients c;
  c.rate = corrects ? rate / (1 - pow(beta1, (double)step)) : rate;
  c.gradient_scale = settings[GRADIENT_SCALE];
  c.weight_decay = settings[WEIGHT_DECAY];
  c.shrink = rate * settings[DECOUPLED_DECAY];
  c.keep1 = beta1 * missed;
  c.take1 = 1 - (RULE == MOMENTUM ? settings[DAMPENING] : beta1);
  c.keep2 = catches_up ? beta2 * pow(beta2, (double)steps_idle) : beta2;
  c.take2 = 1 - beta2;
  c.second_moment_scale = corrects ? 1 / (1 - pow(beta2, (double)step)) : 1;
  c.epsilon = settings[EPSILON];
  c.catch_up = catches_up ? beta1 * (1 - missed) / (1 - beta1) : 0;
  c.exponent = settings[POWER];
  c.lambda1 = settings[LAMBDA1];
  c.lambda2 = settings[LAMBDA2];
  c.nesterov = settings[NESTEROV] != 0;
  return c;
}

__device__ inline real raised(real base, real exponent) { return exponent == 0.5f ? sqrt(base) : pow(base, exponent); }

// CuPy compiles with -ftz=true, so the square of a gradient below 1e-19 is zero. A rule with no epsilon then has
// nothing to divide by, and leaves the weight where it is.
__device__ inline real quotient(real top, real divisor) { return divisor == 0 ? 0 : top / divisor; }

__device__ inline void update(const Coefficients& c, real g, real& w, real& first, real& second, real& third) {
  g = g * c.gradient_scale + w * c.weight_decay;
  if (RULE == SGD) {
    w -= c.rate * g;
  } else if (RULE == MOMENTUM) {
    first = c.keep1 * first + c.take1 * g;
    w -= c.rate * (c.nesterov ? g + c.keep1 * first : first);
  } else if (RULE == ADAGRAD) {
    first += g * g;
    if (g != 0) w -= quotient(c.rate * g, sqrt(first) + c.epsilon);
  } else if (RULE == FTRL) {
    if (c.rate <= 0) return;  // the rule divides by the rate, and a warm-up may start from zero
    const real before = raised(first, c.exponent);
    first += g * g;
    const real root = raised(first, c.exponent);
    const real z = second + g - (root - before) / c.rate * w, divisor = (c.epsilon + root) / c.rate + c.lambda2;
    if (divisor != 0) second = z;  // or gradients whose squares were lost would add up to one huge step
    if (fabs(z) <= c.lambda1) {
      w = 0;
    } else if (divisor != 0) {
      w = (copysign(c.lambda1, z) - z) / divisor;
    }
  } else {
    const real before = first;
    first = c.keep1 * before + c.take1 * g;
    second = c.keep2 * second + c.take2 * g * g;
    if (RULE == AMSGRAD && !(second < third)) third = second;
    const real m = first + c.catch_up * before, v = RULE == AMSGRAD ? third : second;
    w -= (m != 0 ? quotient(c.rate * m, sqrt(v * c.second_moment_scale) + c.epsilon) : 0) + c.shrink * w;
  }
}

// Updates a pack of weights, whose state fields lie `stride` apart. Says whether all that it wrote is finite.
__device__ inline bool apply_rule(const Coefficients& c, Pack gradient, real* weights, real* state, i64 stride) {
  Pack w = load(weights), fields[3] = {};
  for (int f = 0; f < FIELDS; ++f) fields[f] = load(state + f * stride);
  real probe = 0;
  for (int i = 0; i < WIDE; ++i) {
    update(c, gradient.at[i], w.at[i], fields[0].at[i], fields[1].at[i], fields[2].at[i]);
    probe += w.at[i] * 0 + fields[0].at[i] * 0 + fields[1].at[i] * 0;
  }
  store(weights, w);
  for (int f = 0; f < FIELDS; ++f) store(state + f * stride, fields[f]);
  return probe == 0;
}

#endif
