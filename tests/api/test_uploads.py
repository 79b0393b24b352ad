import psutil

from tests.api.small_model import create_project


def test_an_upload_of_unknown_length_is_streamed(server):
    head = b'--b\r\nContent-Disposition: form-data; name="files"; filename="big.onnx"\r\n\r\n'
    parts = [head, *[bytes(1 << 20)] * 100, b"\r\n--b--\r\n"]
    headers = {"Content-Type": "multipart/form-data; boundary=b"}
    project, process = create_project(server), psutil.Process(server.process.pid)
    before = process.memory_info().rss
    model = server.call("POST", f"{project}/models", data=iter(parts), headers=headers)
    assert model["size"] == 100 << 20
    assert process.memory_info().rss - before < 50 << 20
    server.call("DELETE", project)


def test_an_upload_that_cannot_be_written_leaves_nothing(server):
    server.wait_for_all()
    project, process = create_project(server), psutil.Process(server.process.pid)
    limits = process.rlimit(psutil.RLIMIT_FSIZE)
    process.rlimit(psutil.RLIMIT_FSIZE, (1 << 20, limits[1]))
    try:
        files = {"files": ("unwritten.onnx", bytes(2 << 20))}
        error = server.request("POST", f"{project}/models", files=files).json()
    finally:
        process.rlimit(psutil.RLIMIT_FSIZE, limits)
    assert (error["code"], server.get(f"{project}/models")) == (507, [])
    assert not list(server.data_directory.rglob("unwritten.onnx"))
