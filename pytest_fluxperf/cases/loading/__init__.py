"""The steps by which `loader` turns the keys that a file has into checked cases."""
