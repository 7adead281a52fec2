"""What other users of the machine can reach, and what a command leaves behind."""

import os
import pwd
import signal
import stat
import subprocess
import sys

import pytest

from stimlab.file_output import write_output
from tests.integration.conftest import STIMULI_CSV, LocalServer
from tests.servers import find_program, wait_until


def run_as_other_user(*command):
    account = pwd.getpwnam("nobody")
    return subprocess.check_output(
        command, user=account.pw_uid, group=account.pw_gid, cwd="/", env={}, text=True
    )


@pytest.mark.skipif(sys.platform != "linux" or os.geteuid() != 0, reason="needs root on Linux")
def test_server_without_accounts_answers_only_its_own_user(tmp_path, ensembles):
    curl = [find_program("curl"), "--silent", "--noproxy", "*", "--write-out", "%{http_code}"]
    with LocalServer(tmp_path, ensembles) as server:
        job_path = server.run_job(STIMULI_CSV)
        for path in ["/", "/jobs", "/api/v1/jobs", f"{job_path}/file", f"{job_path}/results.csv"]:
            assert subprocess.check_output([*curl, server.url + path], text=True).endswith("200")
            output = run_as_other_user(*curl, server.url + path)
            assert output.endswith("403")
            assert "stimlab users add" in output

        # The kernel lists a closed socket as root's, and root runs this server.
        request = f"DELETE {job_path} HTTP/1.0\\r\\nHost: localhost\\r\\n\\r\\n"
        script = (
            f"for _ in 1 2 3 4 5; do printf '{request}' > /dev/tcp/127.0.0.1/{server.port}; done"
        )
        run_as_other_user(find_program("bash"), "-c", script)
        assert server.http.get(job_path).status_code == 200

        assert server.run_command("users", "add", "ana") == 0
        token = next(word for word in server.read_log().split() if word.startswith("stimlab_"))
        header = f"Authorization: Bearer {token}"
        assert run_as_other_user(*curl, "-H", header, f"{server.url}/api/v1/jobs").endswith("200")


def test_server_with_public_host_and_no_account_does_not_start(tmp_path, ensembles):
    server = LocalServer(tmp_path, ensembles, STIMLAB_ALLOWED_HOSTS="localhost,stimlab.example.org")
    assert server.run_command("serve", "--port", "0") == 1
    assert "STIMLAB_ALLOWED_HOSTS=stimlab.example.org, anyone" in server.read_log()


def test_hangup_removes_the_temporary_database(tmp_path, ensembles):
    temporary_directory = tmp_path / "temporary"
    temporary_directory.mkdir()
    (tmp_path / "stimuli.csv").write_text(STIMULI_CSV)
    (tmp_path / "pause").touch()
    local = LocalServer(tmp_path, ensembles, TMPDIR=str(temporary_directory))
    process = local.start_command("score", str(tmp_path / "stimuli.csv"))
    wait_until((tmp_path / f"paused-{process.pid}").exists)
    assert list(temporary_directory.glob("*/stimlab.db"))
    os.kill(process.pid, signal.SIGHUP)
    process.join(timeout=90)
    assert list(temporary_directory.glob("stimlab-*")) == []


@pytest.mark.parametrize("mode", [0o600, 0o640, 0o666])
def test_replaced_output_has_the_mode_of_the_original_throughout(tmp_path, mode):
    path = tmp_path / "results.csv"
    path.touch()
    path.chmod(mode)

    def list_modes():
        return [stat.S_IMODE(child.stat().st_mode) for child in tmp_path.iterdir()]

    def iterate_chunks():
        assert list_modes() == [mode, mode]
        yield b"new"

    write_output(iterate_chunks(), path)
    assert list_modes() == [mode]
    assert path.read_bytes() == b"new"
