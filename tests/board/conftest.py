def pytest_ignore_collect(config):
    """These tests are slow and need an image, so they run only under `make board`."""
    return None if config.pluginmanager.has_plugin("emulator") else True
