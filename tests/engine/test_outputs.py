import pickle

import numpy as np
import pytest
import toy_job
import zarr

from daskdeconv.errors import InputError, RunError
from daskdeconv.paths import locate, public_name
from daskdeconv.store import arrays, locks, writing
from daskdeconv.store.staging import staged_file, staged_store, stamp


def write_counts(out, value=0, overwrite=False):
    with staged_store(out, overwrite) as place:
        group = arrays.create_group(place)
        arrays.create_array(group, "X/data", (10,), (4,), "int32")[:] = value
        writing.seal(place, stamp("counts", 1))


def snapshot(folder):
    return {path: path.is_file() and path.read_bytes() for path in folder.rglob("*")}


def a_file(out):
    out.write_text("mine")


def a_folder(out):
    out.mkdir()
    (out / "notes.txt").write_text("mine")


def another_zarr(out):
    zarr.create_group(out, attributes={"complete": True, "kind": "spots"})


def a_result_with_a_users_file(out):
    toy_job.run(out)
    (out / "report.html").write_text("mine")


def a_result_with_another_inside(out):
    toy_job.run(out)
    toy_job.run(out / "inner.zarr")


def a_foreign_partial_folder(out):
    a_folder(out.with_name(out.name + ".partial"))


def a_link_to_a_folder(out):
    a_folder(out.with_name("target"))
    out.symlink_to(out.with_name("target"))


@pytest.mark.parametrize(
    "make",
    [
        a_file,
        a_folder,
        another_zarr,
        write_counts,
        a_result_with_a_users_file,
        a_result_with_another_inside,
        a_foreign_partial_folder,
        a_link_to_a_folder,
    ],
)
def test_overwrite_deletes_nothing_but_a_result(tmp_path, make):
    make(tmp_path / "out.zarr")
    before = snapshot(tmp_path)
    with pytest.raises(InputError, match=r"out\.zarr"):
        toy_job.run(tmp_path / "out.zarr", overwrite=True)
    assert snapshot(tmp_path) == before


@pytest.mark.parametrize("inside", ["", "proportion"])
def test_overwrite_never_deletes_an_input(tmp_path, inside):
    toy_job.run(tmp_path / "out.zarr")
    (tmp_path / "link").symlink_to(tmp_path / "out.zarr")
    with pytest.raises(InputError, match="would replace the input"):
        toy_job.run(tmp_path / "out.zarr", overwrite=True, paths=[tmp_path / "link" / inside])


def test_files_put_at_the_output_during_a_run_are_not_deleted(tmp_path):
    out = tmp_path / "out.zarr"

    def function(rows, weights):
        if rows.start == 0:
            a_folder(out)
        return toy_job.first_stage(rows, weights)

    with pytest.raises(RunError, match="not a daskdeconv result"):
        toy_job.run(out, function=function, overwrite=True)
    (out / "notes.txt").rename(tmp_path / "notes.txt")
    toy_job.calls.clear()
    assert toy_job.run(out).complete
    assert not toy_job.calls


def test_an_output_inside_an_input_store_is_refused(tmp_path):
    write_counts(tmp_path / "counts.zarr")
    with pytest.raises(InputError, match="inside the input"):
        toy_job.run(tmp_path / "counts.zarr" / "result", paths=[tmp_path / "counts.zarr"])


def test_an_unwritable_output_is_refused_before_any_work(tmp_path):
    a_file(tmp_path / "file")
    toy_job.calls.clear()
    with pytest.raises(InputError, match="cannot write there"):
        toy_job.run(tmp_path / "file" / "out.zarr")
    assert not toy_job.calls


def test_a_store_is_not_given_the_name_of_a_table(tmp_path):
    with pytest.raises(InputError, match="writes a Zarr store"):
        toy_job.run(tmp_path / "result.CSV")


def test_an_empty_folder_or_a_new_nested_one_will_do(tmp_path):
    (tmp_path / "empty").mkdir()
    assert toy_job.run(tmp_path / "empty").complete
    assert toy_job.run(tmp_path / "a" / "b" / "out.zarr").complete


def test_a_staged_store_replaces_the_old_one_only_on_request_and_success(tmp_path):
    out = tmp_path / "counts.zarr"
    write_counts(out, 1)
    before = snapshot(tmp_path)
    with pytest.raises(InputError, match="--overwrite"):
        write_counts(out, 2)
    with pytest.raises(ValueError, match="invalid literal"):
        write_counts(out, "text", overwrite=True)
    assert snapshot(tmp_path) == before
    write_counts(out, 2, overwrite=True)
    assert arrays.read(arrays.open_group(out)["X/data"]).tolist() == [2] * 10


def test_a_staged_file_replaces_the_old_one_only_on_request_and_success(tmp_path):
    out = tmp_path / "table.csv"
    out.write_text("old")
    with pytest.raises(InputError, match="--overwrite"), staged_file(out, False):
        pass
    with pytest.raises(InputError, match="replace the input"), staged_file(out, True, [out]):
        pass
    with pytest.raises(ZeroDivisionError), staged_file(out, True) as path:
        path.write_text(str(1 / 0))
    assert snapshot(tmp_path) == {out: b"old"}
    with staged_file(out, True) as path:
        path.write_text("new")
    assert snapshot(tmp_path) == {out: b"new"}


def test_strict_reads_tell_a_missing_chunk_from_zeros(tmp_path):
    write_counts(tmp_path / "counts.zarr")
    array = pickle.loads(pickle.dumps(arrays.open_group(tmp_path / "counts.zarr")["X/data"]))
    np.testing.assert_array_equal(arrays.read(array), np.zeros(10))
    (tmp_path / "counts.zarr/X/data/c/1").unlink()
    with pytest.raises(arrays.MissingChunkError, match=r"counts\.zarr: chunk X/data/c/1"):
        arrays.read(array)
    assert not arrays.read(arrays.open_group(tmp_path / "counts.zarr", strict=False)["X/data"]).any()


@pytest.mark.parametrize(
    ("url", "name"),
    [
        ("https://me:pa55@host/a.zarr", "https://host/a.zarr"),
        ("https://host/a.zarr?X-Amz-Signature=pa55&b=1", "https://host/a.zarr"),
        ("s3://KEY:pa/55@bucket/a.zarr", "s3://bucket/a.zarr"),
        ("ftp://me:p@ss@host:21/a", "ftp://host:21/a"),
        ("simplecache::https://token@host/a", "simplecache::https://host/a"),
        ("s3://bucket/slide@2/a.zarr", "s3://bucket/slide@2/a.zarr"),
        ("what?/me@home.zarr", "what?/me@home.zarr"),
    ],
)
def test_names_carry_no_credentials(url, name):
    assert public_name(url) == name


def test_credentials_do_not_reach_a_result(tmp_path):
    toy_job.run(tmp_path / "out.zarr", paths=["https://me:pa55@127.0.0.1/a.zarr?token=pa55"])
    root = (tmp_path / "out.zarr" / "zarr.json").read_text()
    assert "127.0.0.1/a.zarr" in root
    assert "pa55" not in root


def test_a_lease_blocks_while_it_is_renewed_and_lapses_after(tmp_path, monkeypatch):
    monkeypatch.setattr(locks, "RENEW_SECONDS", 0.2)
    place = locate(tmp_path / "lock")
    holder = locks.Lease(place, "out")
    with pytest.raises(locks.BusyError):
        locks.Lease(place, "out")
    left_behind = place.read()
    holder.release()
    assert not place.exists()

    place.write(left_behind.replace(b'"host": "', b'"host": "another-'))
    successor = locks.Lease(place, "out")
    assert successor.held()
    assert not holder.held()
    successor.release()
