// What a C++ extension keeps of an array: the description that its binding tool gave it.
#include <cstdint>
#include <cstring>
#include <memory>
#include <stdexcept>
#include <string>
#include <vector>

template <class DType> struct Held {
    using Extents = std::vector<int64_t>;

    std::shared_ptr<void> owner;
    char *data;
    DType dtype;
    int64_t itemsize;
    Extents shape, strides;  // The strides count bytes.
    bool read_only;

    Held(std::shared_ptr<void> owner, char *data, DType dtype, int64_t itemsize, Extents shape, Extents strides,
         bool read_only)
        : owner(owner), data(data), dtype(dtype), itemsize(itemsize), shape(shape), strides(strides),
          read_only(read_only) {}
    Held(const Held &) = default;

    // Owners are let go one at a time. If a chain of these structs were released by recursion, the
    // overflow of the stack would be ours, and would be laid to the binding tool.
    ~Held()
    {
        static thread_local std::vector<std::shared_ptr<void>> *pending = nullptr;
        if (pending) {
            pending->push_back(std::move(owner));
            return;
        }
        std::vector<std::shared_ptr<void>> queue;
        queue.push_back(std::move(owner));
        for (pending = &queue; !queue.empty();) {
            auto next = std::move(queue.back());
            queue.pop_back();
        }
        pending = nullptr;
    }

    static Held copy_of(const char *bytes, size_t size, DType dtype, int64_t itemsize, Extents shape)
    {
        auto memory = std::make_shared<std::vector<char>>(bytes, bytes + size);
        Extents strides(shape.size(), itemsize);
        for (size_t axis = shape.size(); axis > 1; axis--) strides[axis - 2] = strides[axis - 1] * shape[axis - 1];
        return {memory, memory->data(), dtype, itemsize, shape, strides, false};
    }

    Held view(int64_t offset, Extents new_shape, Extents new_strides) const
    {
        return {owner, data + offset, dtype, itemsize, new_shape, new_strides, read_only};
    }

    template <class Visit> void each(const Visit &visit, char *at, size_t axis = 0) const
    {
        if (axis == shape.size()) return visit(at);
        for (int64_t i = 0; i < shape[axis]; i++) each(visit, at + i * strides[axis], axis + 1);
    }

    std::string bytes() const
    {
        std::string all;
        each([&](char *at) { all.append(at, itemsize); }, data);
        return all;
    }

    void clear()
    {
        if (read_only) throw std::invalid_argument("it was taken as read-only");
        each([&](char *at) { std::memset(at, 0, itemsize); }, data);
    }
};
