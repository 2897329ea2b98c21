// nanobind functions that each have one fault.
#include <nanobind/nanobind.h>
#include <nanobind/ndarray.h>

namespace nb = nanobind;
using namespace nb::literals;

NB_MODULE(careless_kernels, module) {
    module.def("sum_without_strides", [](nb::ndarray<const float, nb::ndim<1>> x) {
        double sum = 0;
        for (size_t i = 0; i < x.size(); i++) sum += x.data()[i];
        return sum;
    }, "x"_a.noconvert());
    module.def("negate_without_strides", [](nb::ndarray<float, nb::ndim<1>> x) {
        for (size_t i = 0; i < x.size(); i++) x.data()[i] *= -1;
    }, "x"_a.noconvert());
    module.def("never_freed", [] {
        nb::capsule owner(new float[4]{1, 2, 3, 4}, [](void *) noexcept {});
        return nb::ndarray<nb::array_api, float>(owner.data(), {4}, owner);
    });
}
