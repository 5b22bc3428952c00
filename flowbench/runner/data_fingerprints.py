"""Hashes of samples and their media files, by which a resumed run notices changed data."""

from collections.abc import Iterable
from dataclasses import fields, replace
from pathlib import Path

import xxhash

from flowbench.inputs.fingerprint import fingerprint
from flowbench.inputs.sample import Sample

_DEFAULTS = {field.name: field.default for field in fields(Sample)}


class DataFingerprints:
    """Reads each file once. A missing one is looked for again, as it may be supplied mid-run."""

    def __init__(self) -> None:
        self._files: dict[Path, str] = {}

    def of_file(self, file: Path) -> str:
        """Empty for a file that cannot be read."""
        if file not in self._files and file.is_file():
            try:
                self._files[file] = fingerprint([file])
            except OSError:
                return ""
        return self._files.get(file, "")

    def of_sample(self, sample: Sample) -> str:
        every_media = (*sample.media, *sample.counterfactual)
        files = [self.of_file(media.file) for media in every_media if media.file]
        return xxhash.xxh3_64_hexdigest(_text(sample) + "".join(files).encode())


def of_texts(samples: Iterable[Sample], *, with_media: bool = True) -> str:
    """A hash of all that the samples hold, but for the contents of their files.

    Without the media, no picture that is stored inside a data set has to be read and hashed.
    """
    digest = xxhash.xxh3_128()
    for sample in samples:
        shown = sample if with_media else replace(sample, media=(), counterfactual=())
        digest.update(_text(shown))
    return digest.hexdigest()


def _text(sample: Sample) -> bytes:
    """Fields at a constant default are left out, so that adding one changes no run's hash."""
    values = {name: getattr(sample, name) for name in _DEFAULTS}
    given = {name: value for name, value in values.items() if value != _DEFAULTS[name]}
    return repr(given).encode(errors="replace")
