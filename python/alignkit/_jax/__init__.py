"""What the generated JAX functions run on."""
