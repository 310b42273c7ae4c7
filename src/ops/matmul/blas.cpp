#include <algorithm>
#include <array>
#include <optional>

#include "blocks/matrix/packing.hpp"
#include "core/element.hpp"
#include "core/host/libraries.hpp"
#include "core/log.hpp"
#include "core/shared_library.hpp"
#include "ops/matmul/product.hpp"
#include "runtime/access.hpp"
#include "runtime/choice.hpp"
#include "warploom/copy.hpp"
#include "warploom/views.hpp"

// Products on the host, by OpenBLAS, or Accelerate on macOS. It is loaded on first use, so that a program that
// multiplies nothing on cpu neither needs it nor starts its threads.
namespace warploom::ops::products {
namespace {

// The values of cblas.h.
constexpr int row_major = 101;
constexpr int as_stored = 111;
constexpr int transposed = 112;

/// `Factor` is the real type, or a pointer to a complex number.
template <class Factor>
struct Routines {
  void (*gemm)(int order, int a_form, int b_form, int m, int n, int k, Factor alpha, const void* a, int a_pitch,
               const void* b, int b_pitch, Factor beta, void* c, int c_pitch) = nullptr;
  void (*gemv)(int order, int a_form, int rows, int columns, Factor alpha, const void* a, int a_pitch, const void* x,
               int x_stride, Factor beta, void* y, int y_stride) = nullptr;

  Routines(const SharedLibrary& library, const std::string& prefix) {
    library.bind(gemm, (prefix + "gemm").c_str());
    library.bind(gemv, (prefix + "gemv").c_str());
  }
};

/// SciPy's build, on which our wheel depends, comes first.
std::vector<std::string> blas_names() {
  std::vector<std::string> names =
      host::names_here({.gnu_linux = {"libscipy_openblas.so", "libopenblas.so.0", "libopenblas.so"},
                        .macos = {"/System/Library/Frameworks/Accelerate.framework/Accelerate"},
                        .windows = {"scipy_openblas.dll", "libscipy_openblas.dll", "libopenblas.dll", "openblas.dll"}});
#ifdef WARPLOOM_OPENBLAS_PATH
  names.emplace_back(WARPLOOM_OPENBLAS_PATH);
#endif
  return names;
}

struct Blas {
  SharedLibrary library{blas_names()};
  std::string prefix = library.find("scipy_cblas_sgemm") != nullptr ? "scipy_cblas_" : "cblas_";
  Routines<float> float32{library, prefix + "s"};
  Routines<double> float64{library, prefix + "d"};
  Routines<const void*> complex64{library, prefix + "c"};
  Routines<const void*> complex128{library, prefix + "z"};
};

const std::optional<Blas>& blas() {
  static const std::optional<Blas> loaded = []() -> std::optional<Blas> {
    try {
      return Blas{};
    } catch (const Unsupported& error) {
      if (logging()) log_line(std::string("matmul runs without OpenBLAS: ") + error.what());
      return std::nullopt;
    }
  }();
  return loaded;
}

/// The distance between the rows of x's matrices, or 0 if BLAS cannot take them as row-major.
int pitch(const Array& x) {
  if (x.shape(3) > 1 && x.stride(3) != 1) return 0;
  const std::int64_t distance = x.shape(2) == 1 ? x.shape(3) : x.stride(2);
  return distance >= x.shape(3) && distance <= INT32_MAX ? static_cast<int>(distance) : 0;
}

/// An operand as BLAS can read it: [lines, k], or [k, lines] if it is `flipped`.
struct Operand {
  Array array;
  bool flipped = false;

  Operand(const Array& x, DType dtype) : array(x) {
    if (x.dtype() == dtype && pitch(x) != 0) return;
    flipped = kernel::matrix::nearest_axis(x) == kernel::matrix::Along::lines;
    if (flipped) array = matrix_transpose(x);
    if (x.dtype() == dtype && pitch(array) != 0) return;
    const Array source = kernel::matrix::without_broadcast(array);
    array = broadcast_to(copy(source, {empty(source.shape(), {dtype, x.device()})}), array.shape());
  }
};

void* matrix_at(const Array& x, std::int64_t outer, std::int64_t inner) {
  return static_cast<std::byte*>(x.data_ptr()) + (outer * x.stride(0) + inner * x.stride(1)) * itemsize(x.dtype());
}

/// The stride along a matrix that is a single row or column.
int vector_stride(const Array& x) { return x.shape(2) == 1 ? 1 : pitch(x); }

template <class Factor>
void multiply_each(const Routines<Factor>& routines, Factor alpha, Factor zero, const Operand& a, const Operand& b,
                   const Array& out) {
  const int m = static_cast<int>(out.shape(2));
  const int n = static_cast<int>(out.shape(3));
  const int k = static_cast<int>(a.array.shape(a.flipped ? 2 : 3));
  const Operand& wide = n == 1 ? a : b;
  const Operand& narrow = n == 1 ? b : a;
  for (std::int64_t outer = 0; outer < out.shape(0); ++outer) {
    for (std::int64_t inner = 0; inner < out.shape(1); ++inner) {
      const auto at = [&](const Array& x) { return matrix_at(x, outer, inner); };
      if (m > 1 && n > 1) {
        routines.gemm(row_major, a.flipped ? transposed : as_stored, b.flipped ? as_stored : transposed, m, n, k, alpha,
                      at(a.array), pitch(a.array), at(b.array), pitch(b.array), zero, at(out), pitch(out));
      } else {
        routines.gemv(row_major, wide.flipped ? transposed : as_stored, static_cast<int>(wide.array.shape(2)),
                      static_cast<int>(wide.array.shape(3)), alpha, at(wide.array), pitch(wide.array), at(narrow.array),
                      vector_stride(narrow.array), zero, at(out), vector_stride(out));
      }
    }
  }
}

void multiply_on_host(Scalar alpha, const Operand& a, const Operand& b, const Array& out) {
  // A zero of every dtype, and at the front alpha in this one.
  alignas(16) std::array<std::byte, 32> factors{};
  write_element(factors.data(), out.dtype(), alpha);
  switch (out.dtype()) {
    case float32:
      return multiply_each(blas()->float32, static_cast<float>(alpha.real()), 0.0f, a, b, out);
    case float64:
      return multiply_each(blas()->float64, alpha.real(), 0.0, a, b, out);
    default:
      return multiply_each<const void*>(out.dtype() == complex64 ? blas()->complex64 : blas()->complex128,
                                        factors.data(), factors.data() + 16, a, b, out);
  }
}

}  // namespace

bool blas_accepts(const Product& product, const DeviceInfo& device) {
  return device.capabilities.host_memory && !device.offline && is_inexact(product.dtype()) && product.k() > 0 &&
         !product.conjugate_a && blas().has_value();
}

bool blas_suits(const Product& product, const DeviceInfo& /*device*/) {
  // The thin kernel sums a long dot product as a tree, and reads narrow operands where they lie.
  if (product.m() == 1 && product.n() == 1) return false;
  if (product.copy_dominates() && std::min(product.m(), product.n()) <= 8) return false;
  return product.dtype() == product.sum_dtype() || std::min(product.m(), product.n()) > 1;
}

void run_blas(const Product& product) {
  const DType dtype = product.sum_dtype();
  runtime::note_read(product.a);
  runtime::note_read(product.b);
  const Operand a(product.a, dtype);
  const Operand b(product.b, dtype);
  // BLAS applies alpha itself, but takes a zero as leave to read nothing, which would lose a NaN.
  Finish rest = product.finish;
  if (static_cast<float>(rest.alpha.real()) != 0) rest.alpha = 1;
  const bool direct = rest.does_nothing() && product.out.dtype() == dtype && pitch(product.out) != 0;
  const Array sums = direct ? product.out : allocate_parts(product, 1);
  // Some versions of gemv multiply what they find by zero rather than overwrite it.
  if (product.m() == 1 || product.n() == 1) fill(sums, 0);
  const Scalar alpha = direct ? product.finish.alpha : 1;
  runtime::launch_on_host("matmul_blas", [alpha, a, b, sums] { multiply_on_host(alpha, a, b, sums); });
  if (!direct) add_parts(product, sums);
}

}  // namespace warploom::ops::products
