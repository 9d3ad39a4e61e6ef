"""MPIJob. Its two versions differ in how the launcher reaches the workers."""
