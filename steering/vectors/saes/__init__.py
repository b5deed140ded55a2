"""Pretrained sparse autoencoders: where each layer's files are, and the one form into which all formats load."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from steering.cache import hash_files
from steering.errors import InputError
from steering.hub import HubFiles, Repo, list_repo, local_folder, reaching
from steering.registry import SAE_FORMATS
from steering.vectors.methods import Floats

OTHERWISE = "set the SAE's 'path' to a folder with its files"


@dataclass(frozen=True)
class Sae:
    encoder: Floats  # [width, features]
    bias: Floats  # [features]
    decoder: Floats  # [features, width]
    threshold: Floats | float = 0.0
    top: int | None = None  # Only so many features fire on a token.

    def strengths(self, states: Floats) -> Floats:
        """[tokens, width] -> [tokens, features]: each activation times the length of its decoder row."""
        raw = states @ self.encoder + self.bias
        fires = raw > np.maximum(self.threshold, 0)
        if self.top:
            fires &= raw >= np.partition(raw, -self.top, axis=1)[:, -self.top, None]
        strengths: Floats = raw * fires * np.linalg.norm(self.decoder, axis=1)
        return strengths


@dataclass(frozen=True)
class Format:
    # The files' paths, their folder unless they are on the hub, and the wanted width -> each layer's files
    find: Callable[[Iterable[str], Path | None, str], dict[int, tuple[str, ...]]]
    load: Callable[[Sequence[Path]], Sae]


@dataclass(frozen=True)
class Site:
    """The SAE that reads one block's output."""

    format: str
    source: Repo | Path = field(compare=False)
    files: tuple[str, ...]
    revision: str  # the hub's commit, or a hash of the files
    layer: int
    neuronpedia: str | None  # "model/source"

    @property
    def hub_files(self) -> HubFiles | None:
        if isinstance(self.source, Path):
            return None
        return HubFiles(self.source.id, self.source.commit, self.files)

    def fetch(self) -> list[Path]:
        if self.hub_files:
            return [self.hub_files.download(file) for file in self.files]
        assert isinstance(self.source, Path)
        return [self.source / file for file in self.files]

    def load(self, width: int) -> Sae:
        try:
            sae: Sae = SAE_FORMATS.load(self.format).load(self.fetch())
        except (KeyError, ValueError) as error:
            raise InputError(f"{self.files[0]} is not a {self.format} SAE: {error!r}") from error
        if len(sae.encoder) != width:
            raise InputError(f"{self.files[0]} reads states {len(sae.encoder)} wide, but the backbone's are {width}")
        return sae


@dataclass(frozen=True)
class Release:
    """A set of SAEs, one for each of some layers."""

    format: str
    source: Repo | Path
    layers: dict[int, tuple[str, ...]]
    neuronpedia: str | None  # "model/source", with {layer} for the number

    @classmethod
    def find(cls, format: str, path: str, relative_to: Path, width: str, neuronpedia: str | None) -> "Release":
        source: Repo | Path
        folder = local_folder(path, relative_to)
        if folder:
            source = folder
            files = [str(file.relative_to(folder)) for file in sorted(folder.rglob("*"))]
        else:
            with reaching(path, OTHERWISE):
                source = list_repo(path, "model")
            files = list(source.sizes)
        layers = SAE_FORMATS.load(format).find(files, folder, width)
        if not layers:
            raise InputError(f"{path} holds no {format} SAE")
        return cls(format, source, layers, neuronpedia)

    def site(self, layer: int) -> Site:
        if layer not in self.layers:
            raise InputError(f"there is no SAE for layer {layer}, only for {sorted(self.layers)}")
        source = self.source
        files = self.layers[layer]
        revision = source.commit if isinstance(source, Repo) else hash_files([source / file for file in files])
        listed = self.neuronpedia and self.neuronpedia.replace("{layer}", str(layer))
        return Site(self.format, source, files, revision, layer, listed)


def read_safetensors(path: Path) -> dict[str, Floats]:
    from safetensors import SafetensorError
    from safetensors.torch import load_file  # NumPy has no bfloat16.

    try:
        return {name: tensor.float().numpy() for name, tensor in load_file(path).items()}
    except SafetensorError as error:
        raise InputError(f"cannot read {path.name}: {error}") from error
