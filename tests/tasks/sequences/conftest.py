import pytest

from nas_altcalc import prepare_pairs
from tests.tasks.sequences.toy import spelled, table


@pytest.fixture(scope="session")
def data(tmp_path_factory):
    folder = tmp_path_factory.mktemp("pairs")
    (folder / "pairs.tsv").write_text(table(spelled(300)))
    prepare_pairs(folder / "pairs.tsv", folder / "data.h5", seed=1)
    return folder / "data.h5"


@pytest.fixture
def saved(tmp_path):
    def save(content, name="pairs.tsv"):
        (path := tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        return path

    return save
