// Takes and returns arrays as nb::ndarray.
#include <nanobind/nanobind.h>
#include <nanobind/ndarray.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/vector.h>

#include "held.h"

namespace nb = nanobind;
using Array = Held<nb::dlpack::dtype>;

template <bool ReadOnly, class... Access> Array take(nb::ndarray<nb::device::cpu, Access...> x)
{
    // nanobind lets this through. Reading the extents would be a death in our own code.
    if (x.ndim() && !x.shape_ptr()) throw nb::value_error("the array has no shape");
    Array held{std::make_shared<decltype(x)>(x), (char *)x.data(), x.dtype(), (int64_t)x.itemsize(), {}, {}, ReadOnly};
    for (size_t axis = 0; axis < x.ndim(); axis++) {
        held.shape.push_back(x.shape(axis));
        held.strides.push_back(x.stride(axis) * held.itemsize);
    }
    return held;
}

template <class Framework> nb::object give(nb::handle self)
{
    Array &x = nb::cast<Array &>(self);
    std::vector<size_t> shape(x.shape.begin(), x.shape.end());
    Array::Extents steps;
    for (int64_t stride : x.strides) steps.push_back(stride / x.itemsize);
    auto as = [&](auto array) {
        return nb::cast(decltype(array)(x.data, shape.size(), shape.data(), self, steps.data(), x.dtype));
    };
    return x.read_only ? as(nb::ndarray<Framework, nb::ro>()) : as(nb::ndarray<Framework>());
}

NB_MODULE(with_nanobind, m)
{
    nb::set_leak_warnings(false);
    nb::class_<Array>(m, "Array")
        .def_ro("shape", &Array::shape)
        .def_ro("strides", &Array::strides)
        .def_rw("read_only", &Array::read_only)
        .def_prop_ro("code", [](Array &x) { return std::tuple(x.dtype.code, x.dtype.bits, x.dtype.lanes); })
        .def("view", &Array::view)
        .def("clear", &Array::clear)
        .def("tobytes", [](Array &x) { auto all = x.bytes(); return nb::bytes(all.data(), all.size()); })
#if HAS_ARRAY_API
        .def("__dlpack__", [](nb::handle self, nb::kwargs keywords) {
            return give<nb::array_api>(self).attr("__dlpack__")(**keywords);
        })
        .def("__dlpack_device__", [](Array &) { return std::tuple(nb::device::cpu::value, 0); })
        .def("array_api", &give<nb::array_api>)
#endif
        .def("numpy", &give<nb::numpy>);
    m.def("take", &take<false>);
    m.def("take_read_only", &take<true, nb::ro>);
    m.def("copy_of", [](nb::bytes all, uint8_t code, uint8_t bits, Array::Extents shape) {
        return Array::copy_of(all.c_str(), all.size(), {code, bits, 1}, bits / 8, shape);
    });
}
