import pytest

from fedjax_bandits.results.files import atomic_write


def test_the_file_appears_only_at_the_end(tmp_path):
    path = tmp_path / "new" / "state.npz"
    with atomic_write(path) as temporary:
        temporary.write_text("whole")
        assert temporary.suffix == ".npz"
        assert not path.exists()
    assert path.read_text() == "whole"
    assert list(path.parent.iterdir()) == [path]


def test_an_interrupt_leaves_the_earlier_file_and_no_litter(tmp_path):
    path = tmp_path / "state"
    path.write_text("earlier")
    with pytest.raises(KeyboardInterrupt), atomic_write(path) as temporary:  # noqa: PT012
        temporary.write_text("half")
        raise KeyboardInterrupt
    assert path.read_text() == "earlier"
    assert list(tmp_path.iterdir()) == [path]
