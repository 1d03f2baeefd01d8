import pytest


@pytest.fixture
def write(tmp_path):
    """Write a file. In text, ` / ` ends a line."""

    def write_file(content, name="t.csv"):
        if isinstance(content, str):
            content = (content.replace(" / ", "\n") + "\n").encode()
        (tmp_path / name).write_bytes(content)
        return tmp_path / name

    return write_file
