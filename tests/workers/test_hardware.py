"""Finding GPUs as CUDA would, with a stand-in for NVML."""

import pynvml
import pytest

from steering.errors import InputError
from tests import made_up_gpus
from workers import hardware
from workers.gpus import visible_gpus
from workers.worker import UNLIMITED, Worker


@pytest.mark.parametrize(
    ("listed", "gigabytes"),
    [
        (None, [10, 20, 30]),
        ("", []),
        ("2,0", [30, 10]),
        ("1,-1,2", [20]),
        ("0,7,1", [10]),
        ("GPU-2a", [30]),
        ("1,1", []),
    ],
)
def test_only_the_cards_that_cuda_would_show_count(monkeypatch, listed, gigabytes):
    made_up_gpus.install(monkeypatch, [10, 20, 30])
    if listed is not None:
        monkeypatch.setenv("CUDA_VISIBLE_DEVICES", listed)
    assert [gpu.free / 1e9 for gpu in visible_gpus()] == gigabytes
    assert hardware.detect().device("auto") == ("cuda" if gigabytes else "cpu")


def test_a_card_that_does_not_tell_its_memory_is_used(monkeypatch):
    made_up_gpus.install(monkeypatch, [None])
    monkeypatch.setenv("CUDA_DEVICE_ORDER", "")
    assert Worker(device="cuda").describe().memory == UNLIMITED


def test_a_broken_driver_is_an_error_and_no_silent_run_on_the_cpu(monkeypatch):
    def fail():
        raise pynvml.NVMLError(pynvml.NVML_ERROR_LIB_RM_VERSION_MISMATCH)

    made_up_gpus.install(monkeypatch, [80])
    monkeypatch.setattr(pynvml, "nvmlInit", fail)
    with pytest.raises(InputError, match="NVML cannot list the GPUs"):
        hardware.detect().device("auto")
    assert hardware.detect().device("cpu") == "cpu"
