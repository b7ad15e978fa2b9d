"""A real PostgreSQL on a free loopback port."""

import itertools
import os
import pwd
import shutil
import signal
import subprocess
import tempfile
from pathlib import Path

import psycopg

from tests.support.broker import free_port, program
from tests.support.processes import wait_until

# The role `guarded` alone needs a password.
_ACCESS = "host all guarded 127.0.0.1/32 scram-sha-256\nhost all all 127.0.0.1/32 trust\n"


def _tool(name):
    """Beside the server, whose version it shares."""
    return Path(program("postgres")).resolve().with_name(name)


class Cluster:
    """`settings` are the server's, such as "shared_buffers=256MB"."""

    def __init__(self, *settings):
        self.port = free_port()
        self.process = None
        self._settings = ("listen_addresses=127.0.0.1", "unix_socket_directories=", *settings)
        self._numbers = itertools.count(1)
        self._folder = Path(tempfile.mkdtemp(prefix="waystation-postgres-"))
        self._options = {"cwd": self._folder}
        if os.geteuid() == 0:  # which it refuses to run as
            nobody = pwd.getpwnam("nobody")
            os.chown(self._folder, nobody.pw_uid, nobody.pw_gid)
            self._options |= {"user": nobody.pw_uid, "group": nobody.pw_gid, "extra_groups": []}

    def url(self, name, user="postgres"):
        return f"postgresql://{user}@127.0.0.1:{self.port}/{name}"

    def sql(self, statement, bindings=None, name="postgres", user="postgres"):
        with psycopg.connect(self.url(name, user), autocommit=True) as link:
            cursor = link.execute(statement, bindings)
            return cursor.fetchall() if cursor.description else None

    def database(self):
        return Database(self, f"test_{next(self._numbers)}")

    def start(self):
        command = [_tool("postgres"), "-D", "data", "-p", str(self.port)]
        command += [f"--{each}" for each in self._settings]
        with (self._folder / "log").open("ab") as log:
            self.process = subprocess.Popen(command, stderr=log, **self._options)
        wait_until(self._is_ready)

    def stop(self):
        """As in a crash."""
        if self.process is not None:
            self.process.send_signal(signal.SIGQUIT)
            self.process.wait(30)
            self.process = None

    def _is_ready(self):
        assert self.process.poll() is None, (self._folder / "log").read_text()
        try:
            return self.sql("SELECT 1")
        except psycopg.OperationalError:
            return False

    def __enter__(self):
        command = [_tool("initdb"), "data", "--no-sync", "--no-locale", "-EUTF8", "-Upostgres"]
        subprocess.run(command, check=True, capture_output=True, **self._options)
        (self._folder / "data/pg_hba.conf").write_text(_ACCESS)
        self.start()
        return self

    def __exit__(self, *_):
        self.stop()
        shutil.rmtree(self._folder)


class Database:
    def __init__(self, cluster, name):
        self.cluster, self.name, self.url = cluster, name, cluster.url(name)

    def sql(self, statement, bindings=None, user="postgres"):
        return self.cluster.sql(statement, bindings, self.name, user)

    def dump(self):
        return self._run("pg_dump", "--format=custom")

    def restore(self, dump, *options):
        self._run("pg_restore", "--exit-on-error", *options, input=dump)

    def empty(self):
        self.__exit__()
        self.__enter__()

    def _run(self, tool, *arguments, **options):
        command = [_tool(tool), "--dbname", self.url, *arguments]
        done = subprocess.run(command, capture_output=True, timeout=120, **options)
        assert done.returncode == 0, done.stderr
        return done.stdout

    def __enter__(self):
        self.cluster.sql(f"CREATE DATABASE {self.name}")
        return self

    def __exit__(self, *_):
        if self.cluster.process is None:
            self.cluster.start()
        self.cluster.sql(f"DROP DATABASE {self.name} WITH (FORCE)")
