// The calls to TorchSharp that pythonnet cannot make: those with spans, generics or many overloads.

using System;
using System.Collections.Generic;
using System.Reflection;
using TorchSharp;
using static TorchSharp.torch;

namespace TorchSharpLayer;

/// The tensors that were made in a dispose scope, which end together with a scope.
public sealed class SuspendedScope(IReadOnlyList<IDisposable> members)
{
    public void Dispose()
    {
        using var scope = NewDisposeScope();
        scope.Attach(members);
    }
}

public static unsafe class Layer
{
    /// Prints TorchSharp's version and that of the libtorch it was built for, and loads neither.
    static void Main()
    {
        var assembly = typeof(torch).Assembly;
        var stated = assembly.GetCustomAttribute<AssemblyInformationalVersionAttribute>();
        var field = typeof(torch).GetField("libtorchPackageVersion", BindingFlags.NonPublic | BindingFlags.Static);
        Console.WriteLine(stated?.InformationalVersion.Split('+')[0] ?? assembly.GetName().Version.ToString());
        Console.WriteLine(field.GetRawConstantValue());
    }

    public static Tensor Copy(long address, int size, long[] shape, string dtype)
    {
        var tensor = empty(shape, Enum.Parse<ScalarType>(dtype));
        tensor.bytes = new Span<byte>((void*)address, size);
        return tensor;
    }

    /// Makes a tensor whose memory is a pinned .NET array.
    public static Tensor OverArray(long address, long[] shape)
    {
        var array = Array.CreateInstance(typeof(float), shape);
        fixed (byte* start = &System.Runtime.InteropServices.MemoryMarshal.GetArrayDataReference(array))
            Buffer.MemoryCopy((void*)address, start, 4 * array.LongLength, 4 * array.LongLength);
        return from_array(array);
    }

    public static void Read(Tensor tensor, long address, int size)
    {
        // `bytes` is the storage as it is, and a lazy tensor has its values only once it is cloned.
        using var settled = tensor.clone();
        using var compact = settled.contiguous();
        compact.bytes.CopyTo(new Span<byte>((void*)address, size));
    }

    /// Makes a tensor of TorchSharp's own from an `at::Tensor*` that stays its caller's.
    public static Tensor FromHandle(long handle)
    {
        var borrowed = Tensor.UnsafeCreateTensor((IntPtr)handle).DetachFromDisposeScope();
        try { return borrowed.alias(); }
        finally { borrowed.DecoupleFromNativeHandle(); }
    }

    /// Closes a scope and keeps its tensors alive. Scopes must nest on one thread, whereas Python
    /// drops its objects in any order and on any thread.
    public static SuspendedScope Suspend(DisposeScope scope)
    {
        var members = scope.DisposablesView;
        scope.Detach(members);
        scope.Dispose();
        return new SuspendedScope(members);
    }

    public static Storage StorageOf(Tensor tensor) => tensor.dtype switch
    {
        ScalarType.Bool => tensor.storage<bool>(),
        ScalarType.Byte => tensor.storage<byte>(),
        ScalarType.Int32 => tensor.storage<int>(),
        ScalarType.Int64 => tensor.storage<long>(),
        ScalarType.Float32 => tensor.storage<float>(),
        ScalarType.Float64 => tensor.storage<double>(),
        ScalarType.ComplexFloat32 => tensor.storage<(float, float)>(),
        ScalarType.ComplexFloat64 => tensor.storage<System.Numerics.Complex>(),
        _ => throw new NotSupportedException($"TorchSharp has no storage of {tensor.dtype}"),
    };

    public static Tensor Index(Tensor tensor, TensorIndex[] items) => tensor.index(items);

    public static Tensor Expand(Tensor tensor, long[] shape) => tensor.expand(shape);

    public static Tensor Permute(Tensor tensor, long[] axes) => tensor.permute(axes);

    public static Tensor PlusOne(Tensor tensor)
    {
        using var one = 1.ToScalar();
        return tensor.add(one);
    }

    public static void Fill(Tensor tensor, int value)
    {
        using var scalar = value.ToScalar();
        tensor.fill_(scalar);
    }

    /// pythonnet lets go of the GIL during the call, which a finaliser may need.
    public static void Collect()
    {
        // A full collection takes ten times as long, and matters only if a tensor is left.
        for (int generation = 1; generation <= GC.MaxGeneration; generation++)
        {
            GC.Collect(generation);
            GC.WaitForPendingFinalizers();
            if (Tensor.TotalCount == 0) break;
        }
    }
}
