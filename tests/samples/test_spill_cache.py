import numpy as np

from billhook.samples.spill_cache import SpillCache


def test_arrays_beyond_the_budget_are_files_until_they_are_released():
    cache, array = SpillCache(1000), np.arange(100.0)
    first, second = cache.store(array), cache.store(array + 1)
    assert len(list(cache.directory.iterdir())) == 1
    np.testing.assert_array_equal(second.load(), array + 1)

    del first, second
    assert cache.store(array).load() is array
    assert not list(cache.directory.iterdir())


def test_the_directory_lives_as_long_as_the_last_handle():
    cache = SpillCache(0)
    handle, directory = cache.store(np.ones(3)), cache.directory
    del cache
    assert handle.load().sum() == 3
    del handle
    assert not directory.exists()
