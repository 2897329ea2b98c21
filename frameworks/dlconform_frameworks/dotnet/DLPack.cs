// Tensors to and from DLPack's managed structs.

using System;
using System.Runtime.InteropServices;

namespace TensorOwner;

public static unsafe class DLPack
{
    private const int Cpu = 1;
    private const ulong ReadOnlyFlag = 1, CopiedFlag = 2;

#pragma warning disable CS0649 // Native code sets the fields too.
    private struct DLTensor
    {
        public long Data;
        public int DeviceType, DeviceId, Rank;
        public byte Code, Bits;
        public ushort Lanes;
        public long* Shape, Strides;
        public long ByteOffset;
    }

    private struct Legacy
    {
        public DLTensor Tensor;
        public nint Context;
        public delegate* unmanaged<void*, void> Deleter;
    }

    private struct Versioned
    {
        public uint Major, Minor;
        public nint Context;
        public delegate* unmanaged<void*, void> Deleter;
        public ulong Flags;
        public DLTensor Tensor;
    }
#pragma warning restore CS0649

    /// Takes ownership of the managed tensor, unless it throws.
    public static Tensor Import(long managed, bool versioned)
    {
        var header = (Versioned*)managed;
        if (versioned && header->Major != 1)
            throw new NotSupportedException($"DLPack {header->Major} is unknown");
        var t = versioned ? header->Tensor : ((Legacy*)managed)->Tensor;
        if (t.DeviceType != Cpu) throw new NotSupportedException("the tensor is not on the CPU");
        if (t.Lanes != 1 || (t.Code, t.Bits) is not (
            (0 or 1, 8 or 16 or 32 or 64) or (2, 16 or 32 or 64) or (5, 64 or 128) or (6, 8)))
            throw new NotSupportedException("the dtype is unknown");

        var shape = new Span<long>(t.Shape, t.Rank).ToArray();
        var strides = t.Strides == null ? null : new Span<long>(t.Strides, t.Rank).ToArray();
        var readOnly = versioned && (header->Flags & ReadOnlyFlag) != 0;
        var storage = new Storage(() => Delete((void*)managed, versioned));
        return new(storage, t.Data + t.ByteOffset, shape, strides, t.Code, t.Bits / 8, readOnly);
    }

    /// A managed tensor with a share of its own, so that it outlives a disposed source.
    public static long Export(Tensor source, bool versioned, bool copied)
    {
        long data = Array.IndexOf(source.Shape, 0L) < 0 ? source.Address : 0;
        int rank = source.Shape.Length;
        var block = (Versioned*)NativeMemory.Alloc((nuint)(sizeof(Versioned) + 16 * rank));
        var shape = (long*)(block + 1);
        source.Shape.CopyTo(new Span<long>(shape, rank));
        source.Strides.CopyTo(new Span<long>(shape + rank, rank));
        var tensor = new DLTensor
        {
            Data = data, DeviceType = Cpu, Rank = rank, Shape = shape, Strides = shape + rank,
            Code = source.Code, Bits = (byte)(8 * source.ItemSize), Lanes = 1,
        };
        source.Storage.Retain();
        nint context = GCHandle.ToIntPtr(GCHandle.Alloc(source.Storage));
        ulong flags = (source.ReadOnly ? ReadOnlyFlag : 0) | (copied ? CopiedFlag : 0);
        if (versioned)
            *block = new()
            {
                Major = 1, Context = context, Deleter = &FreeVersioned, Flags = flags,
                Tensor = tensor,
            };
        else
            *(Legacy*)block = new() { Tensor = tensor, Context = context, Deleter = &FreeLegacy };
        GC.KeepAlive(source);
        return (long)block;
    }

    /// For PyCapsule_New. A destructor written in Python would lose a pending exception.
    public static long CapsuleDestructor => (long)(delegate* unmanaged<void*, void>)&FreeCapsule;

    private static void Delete(void* managed, bool versioned)
    {
        var deleter = versioned ? ((Versioned*)managed)->Deleter : ((Legacy*)managed)->Deleter;
        if (deleter != null) deleter(managed);
    }

    [UnmanagedCallersOnly]
    private static void FreeLegacy(void* block) => Free(block, ((Legacy*)block)->Context);

    [UnmanagedCallersOnly]
    private static void FreeVersioned(void* block) => Free(block, ((Versioned*)block)->Context);

    private static void Free(void* block, nint context)
    {
        var handle = GCHandle.FromIntPtr(context);
        ((Storage)handle.Target).Release();
        handle.Free();
        NativeMemory.Free(block);
    }

    private static nint Python(string function) =>
        NativeLibrary.GetExport(NativeLibrary.GetMainProgramHandle(), function);

    private static readonly nint GetName = Python("PyCapsule_GetName");
    private static readonly nint GetPointer = Python("PyCapsule_GetPointer");

    [UnmanagedCallersOnly]
    private static void FreeCapsule(void* capsule)
    {
        nint name = ((delegate* unmanaged<void*, nint>)GetName)(capsule);
        var text = Marshal.PtrToStringUTF8(name);
        if (text is "dltensor" or "dltensor_versioned")
        {
            var managed = ((delegate* unmanaged<void*, nint, void*>)GetPointer)(capsule, name);
            Delete(managed, versioned: text != "dltensor");
        }
    }
}
