"""What the fixes with Triton kernels share: argument checks, memory layout and launching."""
