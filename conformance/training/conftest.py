import pytest

from support.needs import fimbria_binary
from support.product import environment


@pytest.fixture
def models(tmp_path, monkeypatch, capfd):
    """Runs `fimbria-models` in `tmp_path`, and returns all that it printed.

    It runs in this process, because PyTorch takes seconds to load.
    """
    from fimbria_models.cli import main

    monkeypatch.chdir(tmp_path)
    for name, value in environment(tmp_path / "home").items():
        monkeypatch.setenv(name, value)

    def run(*arguments, exit_code=0):
        found = main([*map(str, arguments), "--fimbria", str(fimbria_binary())])
        printed = "".join(capfd.readouterr())
        assert found == exit_code, printed
        return printed

    return run
