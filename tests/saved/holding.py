def assert_holds(opened, written):
    """Every value that was written is there, beside any keys that later releases have added."""
    if isinstance(written, dict):
        for key, value in written.items():
            assert_holds(opened[key], value)
    elif isinstance(written, list):
        for pair in zip(opened, written, strict=True):
            assert_holds(*pair)
    else:
        assert opened == written
