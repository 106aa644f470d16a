pytest_plugins = ["tests.support.portal", "tests.support.engines", "tests.support.servers"]
