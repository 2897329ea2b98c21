// Four small functions, one for each way in which an extension meets an array.
#include <nanobind/nanobind.h>
#include <nanobind/ndarray.h>

#include <algorithm>
#include <vector>

namespace nb = nanobind;
using namespace nb::literals;

// Nothing here asks for contiguous memory, so elements are reached through x(i), which applies
// the strides. x.data()[i] would be wrong for every slice with a step.
using Vector = nb::ndarray<const float, nb::ndim<1>, nb::device::cpu>;
using WritableVector = nb::ndarray<float, nb::ndim<1>, nb::device::cpu>;
using Matrix = nb::ndarray<const float, nb::ndim<2>, nb::device::cpu>;

// Takes two arrays, and returns a number.
double dot(Vector a, Vector b) {
    if (a.shape(0) != b.shape(0)) throw nb::value_error("the lengths differ");
    double sum = 0;
    for (size_t i = 0; i < a.shape(0); i++) sum += double(a(i)) * b(i);
    return sum;
}

// Works in place.
void negate(WritableVector x) {
    for (size_t i = 0; i < x.shape(0); i++) x(i) = -x(i);
}

// Returns a view. Its owner holds the imported tensor, which keeps the memory alive.
nb::ndarray<nb::numpy, const float> diagonal(Matrix m) {
    auto *input = new Matrix(m);
    nb::capsule owner(input, [](void *held) noexcept { delete static_cast<Matrix *>(held); });
    return {m.data(), {std::min(m.shape(0), m.shape(1))}, owner, {m.stride(0) + m.stride(1)}};
}

// Returns a new array, which any framework can import.
nb::ndarray<nb::array_api, float> identity(size_t n) {
    using Storage = std::vector<float>;
    auto *values = new Storage(n * n);
    nb::capsule owner(values, [](void *held) noexcept { delete static_cast<Storage *>(held); });
    for (size_t i = 0; i < n; i++) (*values)[i * n + i] = 1;
    return {values->data(), {n, n}, owner};
}

NB_MODULE(kernels, module) {
    module.attr("__version__") = "1.0";
    module.def("dot", &dot, "a"_a.noconvert(), "b"_a.noconvert());
    // Without noconvert, nanobind would copy an array of another dtype, and negate the copy.
    module.def("negate", &negate, "x"_a.noconvert());
    module.def("diagonal", &diagonal, "m"_a.noconvert());
    module.def("identity", &identity, "n"_a);
}
