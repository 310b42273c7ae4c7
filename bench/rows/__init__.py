"""One file for each op family, with a function `rows()`. The docstring of `bench` says how to write one."""
