from scripts.generate import stale_files


def test_generated_files_are_fresh():
    assert list(stale_files()) == [], "run `python scripts/generate.py`"
