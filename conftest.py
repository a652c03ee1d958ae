pytest_plugins = ["pytest_fluxperf.plugin", "pytester"]
