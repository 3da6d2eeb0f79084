"""The native back end: compiles cells to object code with LLVM, in the style of Myelin."""
