"""A fake Hugging Face Hub on the loopback interface, for the real client."""

import hashlib
import json
import re
import threading
from contextlib import contextmanager

from werkzeug import Request, Response
from werkzeug.serving import make_server

ROUTE = re.compile(
    r"/api/models/acme/nets(?:/(?P<action>revision|tree)/(?P<revision>.+))?"
    r"|/acme/nets/resolve/(?P<file_revision>[^/]+)/(?P<path>.+)"
)


@contextmanager
def run_fake_hub(directory, branches=None):
    """Serve `directory` as the main branch of acme/nets, and yield the URL for HF_ENDPOINT.

    `branches` maps other branch names to directories. A branch's commit is the hash of its files,
    and old commits stay available, so editing a directory is like pushing to the branch.
    """
    branches = {"main": directory} | (branches or {})
    commits = {}

    def resolve_commit(revision):
        if revision not in branches:
            return revision
        root = branches[revision]
        paths = sorted(filter(lambda path: path.is_file(), root.rglob("*")))
        files = {path.relative_to(root).as_posix(): path.read_bytes() for path in paths}
        commit = hash_bytes(repr(files).encode())
        commits[commit] = files
        return commit

    @Request.application
    def serve_request(request):
        route = ROUTE.fullmatch(request.path)
        if not route:
            return Response(status=404, headers={"X-Error-Code": "RepoNotFound"})
        commit = resolve_commit(route["revision"] or route["file_revision"] or "main")
        if commit not in commits:
            return Response(status=404, headers={"X-Error-Code": "RevisionNotFound"})
        files = commits[commit]
        if route["action"] == "tree":
            entries = [
                {"type": "file", "path": name, "size": len(data), "oid": hash_bytes(data)}
                for name, data in files.items()
            ]
            return Response(json.dumps(entries))
        if not route["path"]:
            siblings = [{"rfilename": name, "size": len(data)} for name, data in files.items()]
            return Response(json.dumps({"id": "acme/nets", "sha": commit, "siblings": siblings}))
        if (data := files.get(route["path"])) is None:
            return Response(status=404, headers={"X-Error-Code": "EntryNotFound"})
        return Response(data, headers={"ETag": hash_bytes(data), "X-Repo-Commit": commit})

    server = make_server("127.0.0.1", 0, serve_request)
    threading.Thread(target=server.serve_forever, args=[0.01]).start()
    try:
        yield f"http://127.0.0.1:{server.port}"
    finally:
        server.shutdown()


def hash_bytes(data):
    return hashlib.sha1(data).hexdigest()
