"""A small tensor owner in C#, with the lifetimes of TorchSharp. It is not TorchSharp itself."""
