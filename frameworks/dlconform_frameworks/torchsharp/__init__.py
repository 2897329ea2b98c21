"""TorchSharp, from the assemblies that a user has built, beside the PyTorch of this interpreter."""
