"""Which devices a host has, and leases on them."""
