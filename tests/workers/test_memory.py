from types import SimpleNamespace

from workers.fork.memory import Budget, SampleCache


def test_at_8b_size_a_whole_splits_images_stay_and_trunks_get_the_rest():
    cache = SampleCache(Budget("cuda", 63 * 10**9))
    for key in range(600):
        cache.keep_visit(key, SimpleNamespace(nbytes=25 * 10**6))
        cache.keep_trunk(key, SimpleNamespace(nbytes=900 * 10**6))
    assert all(map(cache.has_visit, range(600)))
    assert [key for key in range(600) if cache.trunk(key)] == list(range(589, 600))
