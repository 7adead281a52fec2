"""Downloads through a real nginx, with the configuration in docs/lab.md."""

import re
import subprocess
from contextlib import contextmanager
from pathlib import Path

import httpx
import pytest

import stimlab
from stimlab.file_output import write_output
from tests.integration.conftest import LocalServer
from tests.servers import find_free_port, find_program, wait_until

# Each word's row repeats the note, so 1,200 rows are larger than all socket buffers.
WIDE_CSV = f"sentence,note\n{'the man ran home ' * 100},{'7' * 40_000}\n"
RESULT_LINE_COUNT = 1 + 400 * 3


@contextmanager
def run_nginx(directory, upstream_port):
    """Yield the proxy's URL. Its certificate is `directory / "fullchain.pem"`."""
    port = find_free_port()
    command = [find_program("openssl"), "req", "-x509", "-nodes", "-subj", "/CN=stimlab"]
    command += ["-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:prime256v1"]
    command += ["-addext", "subjectAltName=IP:127.0.0.1"]
    command += ["-keyout", "privkey.pem", "-out", "fullchain.pem"]
    subprocess.run(command, cwd=directory, check=True, capture_output=True)
    manual = (Path(__file__).parents[2] / "docs" / "lab.md").read_text()
    block = re.search(r"```nginx\n(.*?)```", manual, re.DOTALL)[1]
    block = block.replace("listen 443", f"listen 127.0.0.1:{port}")
    block = block.replace(":8000", f":{upstream_port}").replace("/etc/ssl/stimlab", str(directory))
    modules = ["client_body", "proxy", "fastcgi", "uwsgi", "scgi"]
    temporary_paths = "".join(f"{module}_temp_path {module};" for module in modules)
    # Without a temporary file, nginx reads from the server only as fast as its client reads.
    (directory / "nginx.conf").write_text(
        "daemon off; master_process off; pid nginx.pid; events {} "
        f"http {{ access_log off; proxy_max_temp_file_size 0; {temporary_paths} {block} }}"
    )
    command = [find_program("nginx"), "-p", directory, "-c", "nginx.conf", "-e", "nginx.log"]
    with subprocess.Popen(command) as process:
        try:
            yield f"https://127.0.0.1:{port}"
        finally:
            process.terminate()


def test_download_through_nginx_is_whole_or_fails(tmp_path, ensembles, monkeypatch):
    certificate_path = tmp_path / "fullchain.pem"
    with LocalServer(tmp_path, ensembles) as server, run_nginx(tmp_path, server.port) as url:
        monkeypatch.setenv("SSL_CERT_FILE", str(certificate_path))
        wait_until(lambda: httpx.get(f"{url}/healthz"), ignored_errors=httpx.TransportError)
        deleted_path, kept_path = (server.run_job(WIDE_CSV) for _ in range(2))

        @contextmanager
        def start_download(job_path, *flags):
            command = [find_program("curl"), "--silent", "--noproxy", "*", *flags]
            command += ["--cacert", certificate_path, f"{url}{job_path}/results.csv?level=word"]
            with subprocess.Popen(command, stdout=subprocess.PIPE) as curl:
                assert curl.stdout.readline().startswith(b'"row"')
                yield curl

        with start_download(deleted_path) as curl:
            assert server.http.delete(deleted_path).status_code == 204
            assert 1 + curl.stdout.read().count(b"\n") == RESULT_LINE_COUNT
            assert curl.wait() == 0

        with (
            start_download(kept_path) as curl,
            start_download(kept_path, "--http1.0") as http_1_0_curl,
            stimlab.Client(url) as client,
        ):
            chunks = client.job(kept_path.rpartition("/")[2]).stream("results.csv", level="word")
            next(chunks)
            server.process.terminate()
            server.process.join()
            for process in curl, http_1_0_curl:
                assert 1 + process.stdout.read().count(b"\n") < RESULT_LINE_COUNT
                assert process.wait() != 0
            with pytest.raises(stimlab.UnavailableError, match="interrupted"):
                write_output(chunks, tmp_path / "results.csv")
            assert list(tmp_path.glob("*results.csv*")) == []
