"""What a cluster's nodes are given: a working folder, files, buckets and volumes."""

from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Discriminator, Field, Tag

from .base import FreeForm, OneOrMore, SpecModel, lowered
from .quantities import Gigabytes


class GitWorkdir(SpecModel):
    url: str
    """The repository that each node clones."""
    ref: str | None = None
    """A branch, tag or commit. The default is the repository's own default branch."""


class BucketMount(SpecModel):
    name: str | None = None
    """A bucket, which is created if it is missing."""
    source: OneOrMore[str] = Field(default_factory=list)
    """An existing bucket's URL, or local paths to upload to the named bucket."""
    store: Annotated[str, BeforeValidator(lowered)] | None = None
    """The kind of store: `s3`, `gcs`, `azure`, `r2` and so on."""
    mode: Annotated[Literal["mount", "copy", "mount_cached"], BeforeValidator(lowered)] = "mount"
    """`MOUNT`, `COPY` or `MOUNT_CACHED`."""
    persistent: bool = True
    """Whether the bucket outlives the cluster. skyplan never deletes a bucket."""
    type: str | None = None
    """SkyPilot's preset for a cached mount."""
    config: FreeForm = Field(default_factory=dict)
    """Options for the mount."""


class Volume(SpecModel):
    infra: str | None = None
    """Where the volume lives: `PROVIDER[/REGION[/ZONE]]`."""
    size: Gigabytes | None = None
    """Its size. It can grow, and cannot shrink."""
    type: str | None = None
    """The provider's name for the kind of disk or storage class."""
    existing: str | None = None
    """The id of a volume that skyplan did not make. It is attached, and never changed or deleted."""
    labels: dict[str, str] = Field(default_factory=dict)
    """Tags for the volume."""
    config: FreeForm = Field(default_factory=dict)
    """Options that only its provider reads."""
    prevent_destroy: bool | None = None
    """Refuse to delete it, until `false` has been applied."""


TEXT, MAPPING = "<text>", "<mapping>"
_by_shape = Discriminator(lambda value: MAPPING if isinstance(value, dict | SpecModel) else TEXT)

Workdir = Annotated[Annotated[str, Tag(TEXT)] | Annotated[GitWorkdir, Tag(MAPPING)], _by_shape]
FileMount = Annotated[Annotated[str, Tag(TEXT)] | Annotated[BucketMount, Tag(MAPPING)], _by_shape]
VolumeUse = Annotated[Annotated[str, Tag(TEXT)] | Annotated[FreeForm, Tag(MAPPING)], _by_shape]


def is_local_source(source: Any) -> bool:
    return isinstance(source, str) and "://" not in source
