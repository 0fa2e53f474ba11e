"""Edits of source files, for tests of what a trial id or a code version covers."""


def replace_in_file(path, old, new):
    """Replace `old` by `new` in `path`. Fail if `old` is absent, because the test would otherwise check nothing."""
    text = path.read_text()
    assert old in text, f"{path} does not contain {old!r}. Update the pattern in the test."
    path.write_text(text.replace(old, new))
