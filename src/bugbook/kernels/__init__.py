"""What the fixes share: argument checks, memory layout, and the way to a Triton kernel."""
