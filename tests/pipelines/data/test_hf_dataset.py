import json
import sys

import pytest

from probescope.errors import ProbescopeError
from probescope.pipelines.data.inspection import inspect_data

datasets = pytest.importorskip("datasets")

TEXTS = ["Ice is cold.", "Fire is cold.", "None"]
NAMES = ["true", "neither", "false"]  # so that 0 is not false, and 1 is not true


@pytest.fixture(autouse=True)
def offline(tmp_path, monkeypatch):
    monkeypatch.setattr(datasets.config, "HF_HUB_OFFLINE", True)
    monkeypatch.setattr(datasets.config, "HF_DATASETS_CACHE", tmp_path / "cache")


def labelled(codes=(0, 2, 1)):
    features = {"text": datasets.Value("string"), "label": datasets.ClassLabel(names=NAMES)}
    return datasets.Dataset.from_dict({"text": TEXTS, "label": codes}, datasets.Features(features))


def read(data, **options):
    return [(r["statement"], r["label"]) for r in inspect_data(str(data), options).records]


EXPECTED = list(zip(TEXTS, ["true", "false", "neither"], strict=True))


def test_class_names_are_read_from_a_saved_dataset_and_from_its_parquet(tmp_path):
    labelled().save_to_disk(tmp_path / "saved")
    labelled().to_parquet(tmp_path / "one.parquet")
    assert read(tmp_path / "saved") == read(tmp_path / "one.parquet") == EXPECTED


def test_class_names_that_are_numbers_are_not_taken_for_codes(tmp_path):
    numbered = labelled([0, 1, 1]).cast_column("label", datasets.ClassLabel(names=["1", "0"]))
    numbered.to_parquet(tmp_path / "one.parquet")
    assert [label for _, label in read(tmp_path / "one.parquet")] == ["true", "false", "false"]


def test_all_splits_are_read_unless_one_is_chosen(tmp_path):
    splits = datasets.DatasetDict(train=labelled(), test=labelled([0, -1, 0]))
    splits.save_to_disk(tmp_path / "saved")
    assert read(tmp_path / "saved", split="train") == EXPECTED
    with pytest.raises(ProbescopeError, match=r"\(test\), record 2: the label is empty"):
        read(tmp_path / "saved")
    with pytest.raises(ProbescopeError, match="Did you mean 'train'"):
        read(tmp_path / "saved", split="trian")


def write_repository(folder):
    features = [
        {"name": "text", "dtype": "string"},
        {"name": "label", "dtype": {"class_label": {"names": NAMES}}},
    ]
    card = {
        "configs": [{"config_name": name, "data_files": f"{name}.csv"} for name in ("en", "de")],
        "dataset_info": [{"config_name": name, "features": features} for name in ("en", "de")],
    }
    folder.mkdir()
    (folder / "README.md").write_text(f"---\n{json.dumps(card)}\n---\n")
    (folder / "en.csv").write_text("text,label\nIce is cold.,0\nFire is cold.,2\nNone,1\n")
    (folder / "de.csv").write_text("text,label\nEis ist kalt.,0\n,2\n")
    return folder


def test_a_folder_with_a_card_has_configs_and_class_names(tmp_path):
    folder = write_repository(tmp_path / "facts")
    assert read(folder, config="en") == EXPECTED
    with pytest.raises(ProbescopeError, match=r"de\.csv, line 3: the statement is empty"):
        read(folder, config="de")
    with pytest.raises(ProbescopeError, match=r"'en', 'de'.*--config"):
        read(folder)


def test_no_file_of_a_folder_is_left_out_unsaid(tmp_path):
    (folder := tmp_path / "facts").mkdir()
    for name in ("train", "more"):
        (folder / f"{name}.csv").write_text("text,label\nNA,1\n")
    with pytest.raises(ProbescopeError, match=r"more\.csv belongs to no split"):
        read(folder)
    assert read(folder, split="train") == [("NA", "true")]


def test_a_name_on_the_hub_goes_to_the_library(tmp_path, monkeypatch):
    folder, asked, real = write_repository(tmp_path / "facts"), set(), datasets.load_dataset_builder

    def from_folder(name, config, revision, **others):
        asked.add((name, config, revision))
        return real(str(folder), config, **others)

    monkeypatch.setattr(datasets, "load_dataset_builder", from_folder)
    assert read("owner/facts", config="en", revision="v1") == EXPECTED
    assert asked == {("owner/facts", "en", "v1")}


def test_a_datasets_script_is_never_run(tmp_path):
    (tmp_path / "facts").mkdir()
    (tmp_path / "facts" / "facts.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w')")
    with pytest.raises(ProbescopeError, match="scripts are no longer supported"):
        read(tmp_path / "facts")
    assert not (tmp_path / "ran").exists()


def test_without_the_library_the_extra_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "datasets", None)
    with pytest.raises(ProbescopeError, match=r"pip install '\.\[datasets\]'"):
        read("owner/facts")
