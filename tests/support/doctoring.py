"""Running `doctor`, as the installed command or within the test."""

import json

import trio

from tests.support.processes import waystation
from waystation.doctor.findings import Finding
from waystation.doctor.patient import admit
from waystation.doctor.rounds import Options, examine

PATIENCE = 60


def doctor(config, *arguments, **options):
    done = waystation("doctor", "-c", config, "--timeout", PATIENCE, *arguments, **options)
    report = json.loads(done.stdout)
    assert done.returncode == (0 if report["go"] else 1)
    return _checked([Finding(**each) for each in report["findings"]], report["go"])


def findings(config, seconds=PATIENCE, **options):
    return _checked(trio.run(examine, admit(config), Options(seconds, **options)))


def about(found, check, subject=""):
    (finding,) = [each for each in found if (each.check, each.subject) == (check, subject)]
    return finding


def _checked(found, go=None):
    assert all(each.fix for each in found if each.verdict != "ok")
    assert go in (None, all(each.verdict != "fail" for each in found))
    return found
