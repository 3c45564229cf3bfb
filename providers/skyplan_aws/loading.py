"""Quicker ways for botocore to read its models and replies. Importing this imports botocore."""

import gzip
import json
import os
from datetime import datetime
from functools import cache
from typing import Any

from botocore.loaders import JSONFileLoader, Loader, create_loader
from botocore.utils import parse_timestamp


class _PlainFiles(JSONFileLoader):
    def load_file(self, file_path: str) -> Any:
        """botocore makes an OrderedDict of each object, which doubles the time that EC2's model takes."""
        for path, opener in ((f"{file_path}.json", open), (f"{file_path}.json.gz", gzip.open)):
            if os.path.isfile(path):
                with opener(path, "rb") as file:
                    return json.load(file)
        return None


class _Models(Loader):
    def list_available_services(self, type_name: str) -> list[str]:
        """botocore looks into each of hundreds of folders. A missing model still fails when it is loaded."""
        return sorted({name for path in self.search_paths if os.path.isdir(path) for name in os.listdir(path)})


@cache
def shared_loader() -> Loader:
    """One for the process, since it keeps EC2's model."""
    paths = create_loader(os.environ.get("AWS_DATA_PATH")).search_paths
    return _Models(paths, _PlainFiles(), include_default_search_paths=False)


def read_timestamp(value: Any) -> datetime:
    """A listing has three for each machine, and botocore's parser for any format is slow."""
    if isinstance(value, str) and value.endswith("Z") and value[10:11] == "T":
        return datetime.fromisoformat(value)
    return parse_timestamp(value)
