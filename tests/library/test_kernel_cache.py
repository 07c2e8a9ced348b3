"""Whatever is wrong with the cache of compiled kernels, they run, and one warning says so."""

import os
import subprocess
import sys
import warnings
from types import SimpleNamespace

import numba
import pytest

from fusion.kernels.runtime import cache
from fusion.kernels.runtime.jit import entry, kernel


def double(number):
    return 2 * number


@kernel
def inner(number):
    return max(int(number), 0) + min((number, 1.0))


def twice(number):
    return inner(number) + inner(2)


def start():
    """Use a kernel twice, as a new process would. Gives how many were loaded, and the warnings."""
    cache._has_warned = False
    with warnings.catch_warnings(record=True) as said:
        warnings.simplefilter("always")
        compiled = entry(double)
        assert (compiled(21), compiled(0.25)) == (42, 0.5)
    return sum(compiled.stats.cache_hits.values()), [str(warning.message) for warning in said]


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.setattr(numba.config, "CACHE_DIR", str(tmp_path))
    monkeypatch.setenv("NUMBA_CACHE_DIR", str(tmp_path))  # numba reads its settings again
    monkeypatch.setattr(cache, "_has_warned", False)
    assert start() == (0, [])
    yield tmp_path
    monkeypatch.undo()
    numba.config.reload_config()


def zero_the_middle(data):
    middle = len(data) // 2
    return data[:middle] + bytes(64) + data[middle + 64 :]


@pytest.mark.parametrize(
    ("files", "damage"),
    [("*.nbi", lambda data: data[:40]), ("*.nbc", lambda _: b""), ("*.nbc", zero_the_middle)],
)
def test_a_damaged_file_is_replaced(folder, files, damage):
    for path in folder.rglob(files):
        path.write_bytes(damage(path.read_bytes()))
    loaded, [warning] = start()
    assert loaded == 0 and "was replaced" in warning
    assert start() == (2, [])


def test_a_failed_write_never_leaves_older_code_in_use(folder, monkeypatch):
    def fail(*_):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(cache, "_DIGEST", "of a later release")
    with monkeypatch.context() as full:
        full.setattr(cache._CheckedFiles, "_save_data", fail)
        _, [warning] = start()
    assert "No space left on device" in warning and "NUMBA_CACHE_DIR" in warning
    assert start() == (0, [])
    assert start() == (2, [])


def test_prebuilt_kernels_are_loaded_and_never_written(folder, monkeypatch):
    prebuilt = folder.rename(folder.with_name(f"{folder.name}-prebuilt"))
    monkeypatch.setenv(cache.PREBUILT, str(prebuilt))
    assert start() == (2, [])
    assert not list(folder.rglob("*.nb?"))

    for path in prebuilt.rglob("*.nbc"):
        path.write_bytes(b"")
    assert start() == (0, [])
    assert start() == (2, [])
    assert not any(path.read_bytes() for path in prebuilt.rglob("*.nbc"))


def test_a_process_waits_for_what_another_is_compiling(folder, monkeypatch):
    saved = {path: path.read_bytes() for path in folder.rglob("*.nb?")}
    for path in saved:
        path.unlink()
    hold = "import fcntl, sys; fcntl.lockf(f := open(sys.argv[1], 'w'), 2); print(); input()"
    command = [sys.executable, "-uc", hold, *folder.rglob("*.lock")]

    def finish_compiling(_):
        for path, data in saved.items():
            path.write_bytes(data)
        other.kill()
        other.wait()

    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as other:
        other.stdout.readline()
        monkeypatch.setattr(cache, "Event", lambda: SimpleNamespace(wait=finish_compiling))
        assert start() == (2, [])


def test_a_kernel_is_machine_code_only_inside_its_entry(folder):
    outer = entry(twice)
    assert (outer(-2.5), outer(3.5)) == (0.5, 7.0)
    library = outer.overloads[outer.signatures[0]].library
    functions = library.get_defined_functions()
    assert [function.linkage.name for function in functions].count("external") == 2  # and a wrapper


def test_the_library_works_with_no_cache_folder():
    nowhere = {  # root may write anywhere, so leave numba one folder, which cannot be made
        "NUMBA_CACHE_LOCATOR_CLASSES": "UserProvidedCacheLocator",
        "NUMBA_CACHE_DIR": f"{os.devnull}/cache",
    }
    script = "import fusion; m = fusion.Frame(['a', 'b']).mass({'a': 0.5}); print((m & m)['a'])"
    done = subprocess.run(
        [sys.executable, "-c", script], env=os.environ | nowhere, capture_output=True, text=True
    )
    assert done.stdout == "0.75\n", done.stderr
    assert done.stderr.count("set NUMBA_CACHE_DIR") == 1
