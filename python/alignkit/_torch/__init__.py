"""What the generated PyTorch functions run on."""
