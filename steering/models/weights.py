"""Find the files that transformers will load for a model, and count their parameters from the headers alone."""

from contextlib import suppress
from pathlib import Path
from typing import Any

from steering.cache import remembered
from steering.errors import InputError
from steering.hub import reaching

ONLY_SAFETENSORS = "other formats are pickles, which can run code, so save it again with `save_pretrained`"

Weights = dict[str, int]  # parameters, by file


def weights_in(folder: Path) -> Weights:
    from huggingface_hub import errors, get_local_safetensors_metadata

    try:
        return _counts(get_local_safetensors_metadata(folder))
    except errors.NotASafetensorsRepoError as error:
        raise InputError(f"{folder} holds no model.safetensors, nor an index of several: {ONLY_SAFETENSORS}") from error
    except (errors.SafetensorsParsingError, OSError, ValueError) as error:
        raise InputError(f"the weights in {folder} are incomplete or damaged: {error}") from error


def weights_on_hub(repo: str, snapshot: Path) -> Weights:
    """`snapshot` is the commit's folder in the hub's cache. The hub is asked only if the weights are not there."""

    def count() -> Weights:
        from huggingface_hub import errors, get_safetensors_metadata

        with suppress(InputError):
            return weights_in(snapshot)
        try:
            with reaching(repo, "give a folder with its files"):
                return _counts(get_safetensors_metadata(repo, revision=snapshot.name))
        except errors.NotASafetensorsRepoError as error:
            raise InputError(f"{repo} has no safetensors weights: {ONLY_SAFETENSORS}") from error
        except errors.SafetensorsParsingError as error:
            raise InputError(f"the weights of {repo} are damaged: {error}") from error

    return dict(remembered(("weights", repo, snapshot.name), count))


def _counts(metadata: Any) -> Weights:
    return {name: sum(file.parameter_count.values()) for name, file in sorted(metadata.files_metadata.items())}
