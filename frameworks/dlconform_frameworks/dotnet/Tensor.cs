// A strided view of native memory.

using System;
using System.Linq;
using System.Runtime.InteropServices;
using Python.Runtime;

namespace TensorOwner;

public sealed unsafe class Tensor : IDisposable
{
    private readonly Share share;
    private readonly long address;
    private DisposeScope scope = DisposeScope.Current;

    public long[] Shape { get; }
    /// In elements.
    public long[] Strides { get; }
    /// DLPack's type code.
    public byte Code { get; }
    public int ItemSize { get; }
    public bool ReadOnly { get; }

    /// A bare pointer, which is valid only until the tensor is disposed or finalised.
    public long Address => share.IsClosed ? throw new ObjectDisposedException("tensor") : address;

    internal Storage Storage => share.Storage;

    internal Tensor(
        Storage storage, long address, long[] shape, long[] strides, byte code, int itemSize,
        bool readOnly)
    {
        (this.address, Shape, Strides) = (address, shape, strides ?? RowMajor(shape));
        (Code, ItemSize, ReadOnly) = (code, itemSize, readOnly);
        share = new Share(storage);
        scope?.Tensors.Add(this);
    }

    public static Tensor Empty(long[] shape, byte code, int itemSize)
    {
        long bytes = shape.Aggregate((long)itemSize, (size, extent) => size * extent);
        long data = bytes == 0 ? 0 : (long)NativeMemory.AlignedAlloc((nuint)bytes, 256);
        var storage = new Storage(() => NativeMemory.AlignedFree((void*)data));
        return new Tensor(storage, data, shape, null, code, itemSize, readOnly: false);
    }

    /// Wraps a bare pointer, and keeps alive the Python object whose memory it is.
    public static Tensor FromPointer(
        PyObject owner, long address, long[] shape, long[] strides, byte code, int itemSize,
        bool readOnly)
    {
        // Rooted, or its own finaliser would run first, and only put it in pythonnet's queue.
        var root = GCHandle.Alloc(owner);
        var storage = new Storage(() =>
        {
            using (Py.GIL()) owner.Dispose();
            root.Free();
        });
        return new Tensor(storage, address, shape, strides, code, itemSize, readOnly);
    }

    /// Another view of the same storage, `offset` elements on. It may outlive this tensor.
    public Tensor View(long offset, long[] shape, long[] strides) =>
        new(Storage, Address + offset * ItemSize, shape, strides, Code, ItemSize, ReadOnly);

    public Tensor Alias() => View(0, Shape, Strides);

    public Tensor MoveToOuterScope()
    {
        scope?.Tensors.Remove(this);
        scope = scope?.Outer;
        scope?.Tensors.Add(this);
        return this;
    }

    public void Dispose() => share.Dispose();

    public void CopyTo(long rowMajor) => Copy(rowMajor, RowMajor(Shape), Address, Strides);

    public void CopyFrom(long rowMajor)
    {
        if (ReadOnly) throw new InvalidOperationException("the tensor is read-only");
        Copy(Address, Strides, rowMajor, RowMajor(Shape));
    }

    private void Copy(long to, long[] toStrides, long from, long[] fromStrides)
    {
        void Walk(int axis, long target, long source)
        {
            if (axis == Shape.Length)
                Buffer.MemoryCopy((void*)source, (void*)target, ItemSize, ItemSize);
            else
                for (long at = 0; at < Shape[axis] * ItemSize; at += ItemSize)
                    Walk(axis + 1, target + at * toStrides[axis], source + at * fromStrides[axis]);
        }

        if (!Shape.Contains(0)) Walk(0, to, from);
        GC.KeepAlive(share); // Or the finaliser could free the memory in the middle of the copy.
    }

    private static long[] RowMajor(long[] shape)
    {
        var strides = new long[shape.Length];
        for (long axis = shape.Length - 1, step = 1; axis >= 0; step *= shape[axis--])
            strides[axis] = step;
        return strides;
    }
}
