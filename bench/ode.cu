// The hand-written peers of bench/rows/ode.py: the same methods and step control, each for one problem.
// The row defines `real`.

struct State {
  real x, y, z;
};

__device__ State operator+(State a, State b) { return {a.x + b.x, a.y + b.y, a.z + b.z}; }
__device__ State operator-(State a, State b) { return {a.x - b.x, a.y - b.y, a.z - b.z}; }
__device__ State operator*(real c, State s) { return {c * s.x, c * s.y, c * s.z}; }

__device__ State lorenz(State s, real rho) {
  return {real(10) * (s.y - s.x), s.x * (rho - s.z) - s.y, s.x * s.y - real(8.0 / 3) * s.z};
}

extern "C" __global__ void rk4(const State* y0, const real* rhos, State* y, int systems, int steps, real h) {
  const int i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i >= systems) return;
  State s = y0[i];
  const real rho = rhos[i];
  for (int step = 0; step < steps; ++step) {
    const State k1 = lorenz(s, rho);
    const State k2 = lorenz(s + h / 2 * k1, rho);
    const State k3 = lorenz(s + h / 2 * k2, rho);
    const State k4 = lorenz(s + h * k3, rho);
    s = s + h / 6 * (k1 + 2 * k2 + 2 * k3 + k4);
  }
  y[i] = s;
}

/// The step control needs few digits, so it is in float32 whatever the state is.
struct Control {
  real rtol, atol;

  __device__ float mean_square(State error, State before, State after) const {
    const float x = float(error.x) / float(atol + rtol * max(abs(before.x), abs(after.x)));
    const float y = float(error.y) / float(atol + rtol * max(abs(before.y), abs(after.y)));
    const float z = float(error.z) / float(atol + rtol * max(abs(before.z), abs(after.z)));
    return (x * x + y * y + z * z) * (1.0f / 3);
  }

  template <class Slope>
  __device__ real first_step(Slope f, State s, State slope) const {
    const float size = mean_square(s, s, s), speed = mean_square(slope, s, s);
    const float trial = size < 1e-10f || speed < 1e-10f ? 1e-6f : 0.01f * sqrtf(size / speed);
    const float bend = mean_square(1 / trial * (f(s + trial * slope) - slope), s, s);
    return min(100 * trial, powf(1e-4f / max(speed, bend), 0.1f));
  }
};

/// `attempt(s, h, next)` gives a step's error, and `accept()` is called if it passes.
template <class Attempt, class Accept>
__device__ void integrate(Attempt attempt, Accept accept, Control control, real h, real end, State& s, int& status) {
  real t = 0;
  float growth_limit = 10;
  for (int attempts = 0; t < end && attempts < 100000; ++attempts) {
    h = min(h, end - t);
    State next;
    const State estimate = attempt(s, h, next);
    const float error = control.mean_square(estimate, s, next);
    const float factor = min(max(0.9f * powf(error, -0.1f), 0.2f), growth_limit);
    growth_limit = error <= 1 ? 10 : 1;
    if (error <= 1) {
      t = h == end - t ? end : t + h;
      s = next;
      accept();
    }
    h *= factor;
  }
  status = t < end;
}

extern "C" __global__ void dopri5(const State* y0, const real* rhos, State* y, int* status, int systems, real end,
                                  real rtol, real atol) {
  const int i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i >= systems) return;
  const auto f = [rho = rhos[i]](State s) { return lorenz(s, rho); };
  State s = y0[i], k1 = f(s), k7;
  const auto attempt = [&](State s, real h, State& next) {
    const State k2 = f(s + h * real(1.0 / 5) * k1);
    const State k3 = f(s + h * (3.0 / 40 * k1 + 9.0 / 40 * k2));
    const State k4 = f(s + h * (44.0 / 45 * k1 - 56.0 / 15 * k2 + 32.0 / 9 * k3));
    const State k5 = f(s + h * (19372.0 / 6561 * k1 - 25360.0 / 2187 * k2 + 64448.0 / 6561 * k3 - 212.0 / 729 * k4));
    const State k6 =
        f(s + h * (9017.0 / 3168 * k1 - 355.0 / 33 * k2 + 46732.0 / 5247 * k3 + 49.0 / 176 * k4 - 5103.0 / 18656 * k5));
    next = s + h * (35.0 / 384 * k1 + 500.0 / 1113 * k3 + 125.0 / 192 * k4 - 2187.0 / 6784 * k5 + 11.0 / 84 * k6);
    k7 = f(next);
    return h * (71.0 / 57600 * k1 - 71.0 / 16695 * k3 + 71.0 / 1920 * k4 - 17253.0 / 339200 * k5 + 22.0 / 525 * k6 -
                1.0 / 40 * k7);
  };
  const Control control{rtol, atol};
  integrate(attempt, [&] { k1 = k7; }, control, control.first_step(f, s, k1), end, s, status[i]);
  y[i] = s;
}

/// Rodas5P on Robertson's problem, with its Jacobian written out.
extern "C" __global__ void rodas5(const State* y0, const State* rates, State* y, int* status, int systems, real end,
                                  real rtol, real atol) {
  const int i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i >= systems) return;
  const State p = rates[i];
  const auto f = [p](State s) {
    const real slow = p.x * s.x, middle = p.z * s.y * s.z, fast = p.y * s.y * s.y;
    return State{middle - slow, slow - middle - fast, fast};
  };
  const auto attempt = [&](State s, real h, State& next) {
    // I / (gamma h) - J = LU. The Jacobian's last row has one entry.
    const real per_h = 1 / h, shift = per_h * real(1 / 0.21193756319429014);
    const real j01 = p.z * s.z, j02 = p.z * s.y, j21 = 2 * p.y * s.y;
    const real r0 = 1 / (shift + p.x), l10 = p.x * r0;
    const real r1 = 1 / (shift + j01 + j21 - l10 * j01), u12 = l10 * j02 - j02, l21 = j21 * r1;
    const real r2 = 1 / (shift - l21 * u12);
    const auto solve = [&](State b) {
      const real second = b.y + l10 * b.x;
      const real z = (b.z + l21 * second) * r2, y = (second + u12 * z) * r1;
      return State{(b.x + j01 * y + j02 * z) * r0, y, z};
    };
    const auto stage = [&](State at, State coupled) { return solve(f(at) + per_h * coupled); };
    const State k1 = solve(f(s));
    const State k2 = stage(s + 3 * k1, -14.155112264123755 * k1);
    const State k3 = stage(s + 2.849394379747939 * k1 + 0.45842242204463923 * k2,
                           -17.97296035885952 * k1 - 2.859693295451294 * k2);
    const State k4 = stage(s - 6.954028509809101 * k1 + 2.489845061869568 * k2 - 10.358996098473584 * k3,
                           147.12150275711716 * k1 - 1.41221402718213 * k2 + 71.68940251302358 * k3);
    const State k5 = stage(
        s + 2.8029986275628964 * k1 + 0.5072464736228206 * k2 - 0.3988312541770524 * k3 - 0.04721187230404641 * k4,
        165.43517024871676 * k1 - 0.4592823456491126 * k2 + 42.90938336958603 * k3 - 5.961986721573306 * k4);
    next = s - 7.502846399306121 * k1 + 2.561846144803919 * k2 - 11.627539656261098 * k3 - 0.18268767659942256 * k4 +
           0.030198172008377946 * k5;
    const State k6 = stage(next, 24.854864614690072 * k1 - 3.0009227002832186 * k2 + 47.4931110020768 * k3 +
                                     5.5814197821558125 * k4 - 0.6610691825249471 * k5);
    next = next + k6;
    const State k7 = stage(next, 30.91273214028599 * k1 - 3.1208243349937974 * k2 + 77.79954646070892 * k3 +
                                     34.28646028294783 * k4 - 19.097331116725623 * k5 - 28.087943162872662 * k6);
    next = next + k7;
    const State k8 = stage(next, 37.80277123390563 * k1 - 3.2571969029072276 * k2 + 112.26918849496327 * k3 +
                                     66.9347231244047 * k4 - 40.06618937091002 * k5 - 54.66780262877968 * k6 -
                                     9.48861652309627 * k7);
    next = next + k8;
    return k8;
  };
  State s = y0[i];
  const Control control{rtol, atol};
  integrate(attempt, [] {}, control, control.first_step(f, s, f(s)), end, s, status[i]);
  y[i] = s;
}
