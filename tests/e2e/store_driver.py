"""Uses the object store as a role does, through store_driver.c."""

import json
import queue
import subprocess
import tempfile
import threading

from harness import BUILD, PATIENCE, wait_until


class Driver:
    def __init__(self, *flags, prefix=(), env=None):
        self._log = tempfile.NamedTemporaryFile("a")
        self._events, self._results = queue.Queue(), queue.Queue()
        self.settled_count = 0
        self.process = subprocess.Popen([*prefix, BUILD / "store-driver", *flags], stdin=subprocess.PIPE,
                                        stdout=subprocess.PIPE, stderr=self._log, env=env, text=True)
        self._reader = threading.Thread(target=self._read)
        self._reader.start()

    def _read(self):
        for line in map(json.loads, self.process.stdout):
            if line.get("event") == "settled":
                self.settled_count += 1
            else:
                (self._events if "event" in line else self._results).put(line)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.process.stdin.close()
        try:
            status = self.process.wait(PATIENCE)
        finally:
            self.process.kill()
            self._reader.join()
            print(self.log())
            self._log.close()
        assert status == 0

    def log(self):
        with open(self._log.name, encoding="utf-8") as file:
            return file.read()

    def wait_for_log(self, text):
        wait_until(lambda: text in self.log(), f"{text!r} in the log")

    def send(self, verb, kind="Pod", name="", **fields):
        """`name` is "NAMESPACE/NAME", "NAMESPACE/" or "NAME"."""
        namespace, _, name = name.rpartition("/")
        print(json.dumps({"verb": verb, "kind": kind, "namespace": namespace, "name": name, **fields}),
              file=self.process.stdin, flush=True)

    def result(self):
        """Returns what the next call to end gave, or raises its error as an OSError."""
        line = self._results.get(timeout=PATIENCE)
        if "error" in line:
            raise OSError(line["code"], line["error"])
        return line["result"]

    def call(self, *args, **fields):
        self.send(*args, **fields)
        return self.result()

    def failure(self):
        try:
            result = self.result()
        except OSError as error:
            return error.errno, error.strerror
        raise AssertionError(f"the call succeeded with {result}")

    def event(self, timeout=PATIENCE):
        return self._events.get(timeout=timeout)

    def expect(self, *wanted, timeout=PATIENCE):
        """The next events are these, such as "changed cart" and "synced"."""
        for text in wanted:
            event = self.event(timeout)
            assert f"{event['event']} {event.get('name', '')}".strip() == text

    def is_quiet(self):
        """Whether it has said nothing more, up to now."""
        self.call("metrics")
        return self._events.empty()
