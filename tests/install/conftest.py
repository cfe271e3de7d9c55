import pytest

from tests.install.recipes import shell
from tests.support.tool import ROOT


@pytest.fixture(scope="module")
def repository(tmp_path_factory):
    """The working tree as a commit, so that what is not committed yet is tested too."""
    if not (ROOT / ".git").exists():
        pytest.skip("needs a git checkout")
    folder = tmp_path_factory.mktemp("repository")
    script = """
        git init -q
        git --work-tree="$TREE" add --all
        git -c user.name=Test -c user.email=test@example.invalid commit -qm Snapshot
        git reset -q --hard
    """
    shell(script, folder, TREE=ROOT)
    return folder
