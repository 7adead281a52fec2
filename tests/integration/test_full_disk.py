"""A server whose SQLite database is on a small file system that fills up."""

import errno
import shutil
import subprocess

import pytest

from tests.integration.conftest import LocalServer
from tests.servers import find_program, wait_until

# A job stores each cell twice: in its file and in its stimuli. That is twice the reserved space.
LARGE_CSV = "sentence,note\n" + f"The man ran.,{'7' * 20_000}\n" * 400
JOB_BYTES = 2 * len(LARGE_CSV)


@pytest.fixture
def home_directory(tmp_path):
    directory = tmp_path / "home"
    directory.mkdir()
    command = [find_program("mount"), "-t", "tmpfs", "-o", "size=200m", "tmpfs", directory]
    if subprocess.run(command, capture_output=True).returncode:
        pytest.skip("mounting a tmpfs is not permitted")
    yield directory
    subprocess.run(["umount", "--lazy", directory], check=True)


def fill_disk(directory):
    with (
        pytest.raises(OSError, match=f"Errno {errno.ENOSPC}"),
        (directory / "fill").open("ab") as file,
    ):
        file.write(bytes(shutil.disk_usage(directory).total))


def test_deletion_works_on_a_full_disk_and_returns_the_space(tmp_path, ensembles, home_directory):
    def check_deletion(server, job_path):
        fill_disk(home_directory)
        assert server.http.delete(job_path).status_code == 204, server.read_log()
        assert server.http.get(job_path).status_code == 404
        assert shutil.disk_usage(home_directory).free > 0.9 * JOB_BYTES

    with LocalServer(tmp_path, ensembles) as server:
        job_paths = [server.run_job(LARGE_CSV) for _ in range(3)]
        expected = server.http.get(f"{job_paths[2]}/results.csv").content
        # Until the next heartbeat, the last job is only in the write-ahead log.
        database_path = home_directory / "stimlab.db"
        wait_until(lambda: database_path.stat().st_size > 3 * JOB_BYTES)
        fill_disk(home_directory)
        assert server.http.post("/api/v1/jobs", files={"file": LARGE_CSV}).status_code == 507
        check_deletion(server, job_paths[0])  # the later jobs' pages must move to its pages
    fill_disk(home_directory)
    with LocalServer(tmp_path, ensembles) as server:
        check_deletion(server, job_paths[1])
        assert server.http.get(f"{job_paths[2]}/results.csv").content == expected
        server.run_job("The man ran.")
