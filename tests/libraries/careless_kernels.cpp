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
}
