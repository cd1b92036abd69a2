"""The places that keep a table's rows, and the store that stacks them."""
