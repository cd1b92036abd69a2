"""The operators of `nn.functional`."""
