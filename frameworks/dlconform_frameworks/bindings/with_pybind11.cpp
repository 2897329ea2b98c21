// Takes and returns arrays as py::buffer and py::array.
#include <pybind11/numpy.h>
#include <pybind11/stl.h>

#include "held.h"

namespace py = pybind11;
using Array = Held<std::string>;  // The type is a buffer's format.

Array take_buffer(py::buffer x)
{
    auto info = std::make_shared<py::buffer_info>(x.request());
    return {info, (char *)info->ptr, info->format, info->itemsize, {info->shape.begin(), info->shape.end()},
            {info->strides.begin(), info->strides.end()}, info->readonly};
}

py::buffer_info describe(Array &x)
{
    return {x.data, x.itemsize, x.dtype, (py::ssize_t)x.shape.size(), x.shape, x.strides, x.read_only};
}

py::array to_numpy(py::object self)
{
    Array &x = self.cast<Array &>();
    py::array result(describe(x), self);
    if (x.read_only) result.attr("setflags")(false);
    return result;
}

PYBIND11_MODULE(with_pybind11, m)
{
    py::class_<Array>(m, "Array", py::buffer_protocol())
        .def_buffer(&describe)
        .def_readonly("shape", &Array::shape)
        .def_readonly("strides", &Array::strides)
        .def_readwrite("read_only", &Array::read_only)
        .def_property_readonly("dtype", [](Array &x) { return py::dtype(describe(x)); })
        .def("view", &Array::view)
        .def("clear", &Array::clear)
        .def("tobytes", [](Array &x) { return py::bytes(x.bytes()); })
        .def("numpy", &to_numpy);
    m.def("take_buffer", &take_buffer);
    m.def("take_array", [](py::array x) {
        return Array{std::make_shared<py::array>(x), (char *)x.data(), x.request().format, x.itemsize(),
                     {x.shape(), x.shape() + x.ndim()}, {x.strides(), x.strides() + x.ndim()}, !x.writeable()};
    });
    m.def("copy_of", [](const std::string &all, std::string format, int64_t itemsize, Array::Extents shape) {
        return Array::copy_of(all.data(), all.size(), format, itemsize, shape);
    });
}
