"""What the tuned kernels are built with: their types, vectors, compiler, threads and memory."""
