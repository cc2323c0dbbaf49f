"""Where and when work runs: padding, blocks, threads, meshes, memory and progress."""
