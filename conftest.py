pytest_plugins = ["fixtures.framing.plugin", "fixtures.steering.plugin"]
