pytest_plugins = ["fixtures.papers", "fixtures.framing", "fixtures.steering"]
