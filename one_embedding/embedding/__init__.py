"""The embedding modules and their options: a thin layer over `store`."""
