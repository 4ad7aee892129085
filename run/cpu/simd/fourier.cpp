#include <cotan/run/cpu/fourier.hpp>
#include <cotan/run/cpu/simd/vector.hpp>

namespace cotan::cpu {
namespace {

/// A complex number of each lane's signal.
template <class T>
struct Complex {
  Vector<T> re, im;

  Complex operator+(const Complex& b) const { return {re + b.re, im + b.im}; }
  Complex operator-(const Complex& b) const { return {re - b.re, im - b.im}; }
  Complex operator*(const Complex& b) const { return {fnma(im, b.im, re * b.re), fma(im, b.re, re * b.im)}; }
  Complex operator*(Vector<T> factor) const { return {re * factor, im * factor}; }
  Complex conjugate() const { return {re, -im}; }
  Complex times_minus_i() const { return {im, -re}; }
};

template <class T>
class Transform {
 public:
  Transform(const FourierPlan<T>& plan, T* work) : plan_(plan), z_(reinterpret_cast<Complex<T>*>(work)) {}

  /// The transpose is the same transform between two conjugations.
  [[gnu::flatten]] void run(Index rows, const T* from, T* to) const {
    const Index size = plan_.size;
    const Vector<T> signs[2]{Vector<T>(1), Vector<T>(plan_.transposed ? -1 : 1)};
    const Index in = row_length(false);
    auto* parts = reinterpret_cast<Vector<T>*>(z_);
    read_across(from, in, rows, in, [&](Index i, Index, Vector<T> value) {
      parts[i < 2 * size ? 2 * plan_.places[i / 2] + i % 2 : i] = value * signs[i % 2];
    });
    if (plan_.is_real && plan_.transposed) {
      z_[0] = {z_[0].re + z_[size].re, z_[size].re - z_[0].re};
      untangle([&](Index k) { return plan_.places[k]; });
    }
    transform(z_, size, plan_.radices);
    if (plan_.is_real && !plan_.transposed) {
      z_[size] = {z_[0].re - z_[0].im, Vector<T>(0)};
      z_[0] = {z_[0].re + z_[0].im, Vector<T>(0)};
      untangle([](Index k) { return k; });
    }
    for (Index k = 0; plan_.transposed && k < size; ++k) z_[k].im = -z_[k].im;
    write_across(parts, row_length(true), rows, to);
  }

  Index row_length(bool is_output) const {
    return 2 * plan_.size + (plan_.is_real && is_output != plan_.transposed ? 2 : 0);
  }

 private:
  /// e^(-pi i k / size)
  Complex<T> root(Index k) const { return {Vector<T>(plan_.roots[2 * k]), Vector<T>(plan_.roots[2 * k + 1])}; }

  /// With the even samples as real parts and the odd ones as imaginary parts, bins k and size - k hold the spectra of
  /// both. This separates those, and joins them to the spectrum of the real signal.
  void untangle(const auto& place) const {
    const Vector<T> half(0.5);
    for (Index k = 1; 2 * k <= plan_.size; ++k) {
      Complex<T>& low = z_[place(k)];
      Complex<T>& high = z_[place(plan_.size - k)];
      const Complex<T> even = (low + high.conjugate()) * half;
      const Complex<T> odd = ((low - high.conjugate()) * half).times_minus_i() * root(k);
      low = even + odd;
      high = (even - odd).conjugate();
    }
  }

  /// Depth first, so that each part is finished while it is in the cache.
  [[gnu::noinline]] void transform(Complex<T>* z, Index size, const Index* radices) const {
    const Index radix = radices[0];
    const Index part = size / radix;
    for (Index i = 0; part > 1 && i < radix; ++i) transform(z + i * part, part, radices + 1);
    switch (radix) {
      case 2: return join<2>(z, part);
      case 3: return join<3>(z, part);
      case 4: return join<4>(z, part);
      case 5: return join<5>(z, part);
      default: return join<0>(z, part, radix);
    }
  }

  /// Makes one spectrum of `radix` that follow each other. `Radix` is 0 unless that is known in advance.
  template <Index Radix>
  [[gnu::noinline, gnu::flatten]] void join(Complex<T>* z, Index part, Index given = Radix) const {
    const Index radix = Radix > 0 ? Radix : given;
    const Index turn = 2 * plan_.size / radix;
    const Index step = turn / part;
    for (Index k = 0; k < part; ++k, ++z) {
      Complex<T> x[Radix > 0 ? Radix : detail_::longest_direct_prime];
      x[0] = z[0];
      for (Index i = 1; i < radix; ++i) x[i] = k == 0 ? z[i * part] : z[i * part] * root(i * k * step);
      if constexpr (Radix == 2) {
        z[0] = x[0] + x[1];
        z[part] = x[0] - x[1];
      } else if constexpr (Radix == 4) {
        const Complex<T> quarter = (x[1] - x[3]).times_minus_i();
        z[0] = (x[0] + x[2]) + (x[1] + x[3]);
        z[part] = (x[0] - x[2]) + quarter;
        z[2 * part] = (x[0] + x[2]) - (x[1] + x[3]);
        z[3 * part] = (x[0] - x[2]) - quarter;
      } else {
        odd_butterfly(x, radix, turn, z, part);
      }
    }
  }

  /// Bins k and radix - k have the same cosines, and opposite sines.
  void odd_butterfly(const Complex<T>* x, Index radix, Index turn, Complex<T>* z, Index part) const {
    z[0] = x[0];
    for (Index k = 1; 2 * k < radix; ++k) {
      Complex<T> cosines = x[0];
      Complex<T> sines{Vector<T>(0), Vector<T>(0)};
      for (Index i = 1, angle = k; 2 * i < radix; ++i, angle += angle + k < radix ? k : k - radix) {
        cosines = cosines + (x[i] + x[radix - i]) * root(angle * turn).re;
        sines = sines + (x[i] - x[radix - i]) * root(angle * turn).im;
      }
      z[0] = z[0] + (x[k] + x[radix - k]);
      z[k * part] = cosines - sines.times_minus_i();
      z[(radix - k) * part] = cosines + sines.times_minus_i();
    }
  }

  FourierPlan<T> plan_;
  Complex<T>* z_;
};

}  // namespace

template <Isa, class T>
void transform_rows(const FourierPlan<T>& plan, Index rows, const T* from, T* to, T* work) {
  const Transform<T> transform(plan, work);
  for (Index row = 0; row < rows; row += width<T>) {
    transform.run(smaller(width<T>, rows - row), from + row * transform.row_length(false),
                  to + row * transform.row_length(true));
  }
}

template void transform_rows<this_isa>(const FourierPlan<float>&, Index, const float*, float*, float*);
template void transform_rows<this_isa>(const FourierPlan<double>&, Index, const double*, double*, double*);

}  // namespace cotan::cpu
