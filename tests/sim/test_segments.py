"""A recording in a folder."""

import gzip
import os
import shutil

import pytest

from moorage import ConfigWarning, InputError, sim
from moorage.kube.live.recorder import Recorder
from moorage.kube.recording.session import ClusterOptions
from tests.cli.in_process import moorage
from tests.sim.test_twin import busy_day, decisions_of


@pytest.fixture(scope="module")
def recorded(tmp_path_factory):
    """One day in a folder, and in a file."""
    folder, file = tmp_path_factory.mktemp("week"), tmp_path_factory.mktemp("day") / "day.jsonl"
    busy_day(folder, 3, rotate_minutes=4)
    return folder, busy_day(file, 3).path


@pytest.fixture
def folder(recorded, tmp_path):
    return shutil.copytree(recorded[0], tmp_path / "week")


def test_segments_are_small_and_read_as_the_whole_file_is(recorded):
    folder, file = recorded
    assert len(segments := list(folder.iterdir())) == 4
    assert sum(each.stat().st_size for each in segments) < file.stat().st_size / 10
    assert decisions_of(folder) == decisions_of(file)
    assert moorage("replay", folder).stdout == moorage("replay", file).stdout


def test_any_run_of_segments_opens(folder):
    first, second, third, _ = sorted(folder.iterdir())
    (folder / "README.txt").write_text("not a segment")
    whole = sim.simulate(workload=folder, as_recorded=True)
    assert 0 < sim.simulate(workload=third).submitted < whole.submitted
    second.unlink()
    assert sim.simulate(workload=folder, as_recorded=True).seconds == whole.seconds
    first.unlink()
    assert 0 < sim.simulate(workload=folder).seconds < whole.seconds


def test_a_segment_that_is_being_written_or_was_cut_short_is_read_as_far_as_it_goes(folder):
    *_, earlier, last = sorted(folder.iterdir())
    last.write_bytes(last.read_bytes()[:-500])
    assert sim.simulate(workload=folder).placed
    earlier.write_bytes(earlier.read_bytes()[:-500])
    with pytest.warns(ConfigWarning, match="read as far as it goes"):
        assert sim.simulate(workload=folder).placed
    earlier.write_bytes(earlier.read_bytes()[:2000] + bytes(range(256)) * 20)
    with pytest.raises(InputError, match=earlier.name):
        sim.simulate(workload=folder)


@pytest.mark.parametrize(
    "save",
    [lambda text: text.encode("utf-16"), lambda text: gzip.compress(text.replace("\n", "\r\n").encode("utf-8-sig"))],
)
def test_a_recording_that_was_saved_again(recorded, tmp_path, save):
    (copy := tmp_path / "copy").write_bytes(save(recorded[1].read_text()))
    assert decisions_of(copy) == decisions_of(recorded[1])


def test_only_old_segments_are_deleted(folder):
    old, *others = sorted(folder.iterdir())
    foreign = shutil.copy(old, folder / "kept.jsonl.gz")
    for path in (old, foreign):
        os.utime(path, (0, 0))
    recorder = Recorder(folder, keep_days=1)
    recorder.begin(ClusterOptions(None, (), "moorage"), None)
    recorder.close()
    assert [path.exists() for path in (old, foreign, *others)] == [False, True, True, True, True]


def test_rotation_needs_a_folder(tmp_path):
    done = moorage("kube", "--kubeconfig", tmp_path / "none", "--record", tmp_path / "day.jsonl", "--keep-days", 7)
    assert (done.returncode, "needs a folder" in done.stderr) == (2, True)
