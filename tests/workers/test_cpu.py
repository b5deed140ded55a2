import pytest
import torch

from workers.fork import cpu


@pytest.mark.parametrize(("images", "patches"), [(1, 16), (3, 729), (2, 1100)])
def test_tiled_vision_attention_equals_torchs_own(images, patches):
    torch.manual_seed(0)
    queries, keys, values = torch.randn(3, images, patches, 4, 8).transpose(2, 3)
    attended, _ = cpu._vision_attention(None, queries, keys, values, None, scaling=0.3)
    expected = torch.nn.functional.scaled_dot_product_attention(queries, keys, values, scale=0.3)
    torch.testing.assert_close(attended, expected.transpose(1, 2))
