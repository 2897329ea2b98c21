// Who keeps memory alive, and the three ways to let go of it: Dispose, a scope, the finaliser.

using System;
using System.Collections.Generic;
using System.Runtime.InteropServices;
using System.Threading;

namespace TensorOwner;

/// Memory that tensors, views and exports share. The last of them frees it, on whichever thread.
internal sealed class Storage(Action free)
{
    private int users;

    public void Retain() => Interlocked.Increment(ref users);

    public void Release()
    {
        if (Interlocked.Decrement(ref users) == 0) free();
    }
}

/// One tensor's share. SafeHandle releases it once: when disposed, or else on the finaliser thread.
internal sealed class Share : SafeHandle
{
    public Storage Storage { get; }

    public Share(Storage storage) : base(IntPtr.Zero, ownsHandle: true)
    {
        Storage = storage;
        storage.Retain();
    }

    public override bool IsInvalid => Storage is null;

    protected override bool ReleaseHandle()
    {
        Storage.Release();
        return true;
    }
}

/// Disposes every tensor that was made while it was the thread's innermost scope.
public sealed class DisposeScope : IDisposable
{
    [ThreadStatic] internal static DisposeScope Current;

    internal readonly DisposeScope Outer = Current;
    internal readonly HashSet<Tensor> Tensors = [];

    public DisposeScope() => Current = this;

    /// Take no more tensors, but keep those that it has.
    public void Leave()
    {
        if (Current == this) Current = Outer;
    }

    public void Dispose()
    {
        Leave();
        foreach (var tensor in Tensors) tensor.Dispose();
        Tensors.Clear();
    }
}

public static class Collector
{
    /// pythonnet lets go of the GIL for the call, so deleters that need it can run meanwhile.
    public static void Collect()
    {
        GC.Collect();
        GC.WaitForPendingFinalizers();
    }
}
