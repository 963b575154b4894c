import json
import os
import time

import pytest
from tiny_models import save_tiny_model
from typer.testing import CliRunner

import probescope
from probescope.cli import app
from probescope.pipelines.backends.cache import DiskCache
from probescope.pipelines.backends.cached_model import CachedModel, open_checkpoint
from probescope.pipelines.core.examples import Example
from probescope.pipelines.core.progress import Progress

pytestmark = pytest.mark.slow


def cache(*arguments):
    result = CliRunner().invoke(
        app, ["cache", *map(str, arguments), "--json"], catch_exceptions=False
    )
    return json.loads(result.stdout)


def read(folder, layers):
    model = CachedModel(open_checkpoint(str(folder)), DiskCache(), Progress())
    model.activations([Example("Ice is cold.")], layers, "")


@pytest.fixture
def two_models(tmp_path, monkeypatch):
    monkeypatch.setenv("PROBESCOPE_CACHE", str(tmp_path / "cache"))
    for seed, name in enumerate(("large", "small")):
        save_tiny_model(tmp_path / name, seed=seed)
        read(tmp_path / name, range(3 - 2 * seed))
    return tmp_path / "large", tmp_path / "small"


def test_the_list_accounts_for_every_byte(two_models, tmp_path):
    listed = cache("list")
    assert [held["model"] for held in listed] == list(map(str, two_models))
    files = [path for path in (tmp_path / "cache" / "shards").rglob("*") if path.is_file()]
    assert sum(held["bytes"] for held in listed) == sum(path.stat().st_size for path in files)
    assert str(two_models[0]) in CliRunner().invoke(app, ["cache", "list"]).stdout


def test_pruning_takes_only_what_it_is_told_to(two_models, tmp_path):
    large, small = two_models
    with pytest.raises(probescope.ProbescopeError, match="Say what to delete"):
        cache("prune")
    with pytest.raises(probescope.ProbescopeError, match="holds nothing of"):
        cache("prune", "--model", "other")
    for path in (tmp_path / "cache").rglob("*"):
        os.utime(path, (time.time() - 10 * 86400,) * 2)
    read(small, [0])  # A hit counts as a use.
    assert cache("prune", "--older-than", 11) == []
    assert [held["model"] for held in cache("prune", "--older-than", 9)] == [str(large)]
    assert [held["model"] for held in cache("prune", "--model", small)] == [str(small)]
    assert cache("list") == []


def test_pruning_everything_leaves_files_that_are_not_shards(two_models, tmp_path):
    mine = tmp_path / "cache" / "shards" / "notes" / "mine.txt"
    mine.parent.mkdir()
    mine.write_text("keep")
    assert len(cache("prune", "--all")) == 2
    assert mine.exists()
