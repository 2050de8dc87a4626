"""The jit decorators and the intrinsics: all that touches LLVM or numba's internals."""
