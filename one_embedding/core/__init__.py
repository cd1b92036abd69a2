"""What operators are built on: dtypes, devices, the data of a tensor, and the autograd engine."""
