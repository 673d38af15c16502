"""Starting and watching training jobs."""

import time

import psutil

from tests.server import wait_for
from tests.traffic import ok

JOBS = "/v1/training/jobs"
ENDLESS = {"steps": 1_000_000, "learning_rate": 1e-6}


def submit(server, **order):
    response = server.http.post(JOBS, json=order)
    assert response.status_code == 202, response.text
    return response.json()["id"]


def job(server, id):
    return ok(server.http.get(f"{JOBS}/{id}"))


def awaited(server, id, condition):
    def check():
        found = job(server, id)
        assert condition(found) or not found["result"], found
        return condition(found) and found

    return wait_for(lambda: check() or time.sleep(0.1), 400, f"job {id}")  # a trainer gets only what polling leaves


def ended(server, id):
    return awaited(server, id, lambda found: found["result"])


def stepping(server, id, attempt=1):
    return awaited(server, id, lambda found: found["step"] and found["attempts"] == attempt)


def active(server):
    return ok(server.http.get("/v1/model"))["snapshot"]


def trainer_of(process):
    def started():
        return [child for child in psutil.Process(process.pid).children() if "background" in child.cmdline()[-1]]

    return wait_for(started, what="a trainer")[0]


def is_gone(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def refusal(response):
    error = response.json()["error"]
    return response.status_code, error["code"]
