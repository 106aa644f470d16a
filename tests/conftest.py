pytest_plugins = ["tests.support.engines", "tests.support.servers"]
