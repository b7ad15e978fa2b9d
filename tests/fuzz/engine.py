"""One target's process: `python -m tests.fuzz.engine TARGET CORPUS [LIBFUZZER'S FLAGS]`.

The search keeps its inputs short, and so is quick. Without flags, this does what is too slow for
every input: it takes the corpus through real stores, and stretches inputs to a large size.
"""

import gc
import os
import random
import resource
import shutil
import signal
import sys
import tempfile
import time
from hashlib import sha1
from pathlib import Path

import atheris

import waystation
from tests.fuzz.extremes import SWAPS, stretch
from tests.fuzz.table import MEGABYTES, SECONDS_FOR_AN_INPUT, TARGETS

_STRETCHED_INPUTS = 2000
_STRETCHING_SECONDS = 2


def _modules():
    source = Path(waystation.__file__).parent
    for folder, _, files in os.walk(source, followlinks=True):
        package = Path(folder).relative_to(source.parent).parts
        for name in files:
            if name.endswith(".py"):
                yield ".".join([*package, name[:-3]]).removesuffix(".__init__")


def search(entry, folder, corpus, flags):
    guides = entry.guides.split()
    others = [name for name in _modules() if not any(word in name for word in guides)]
    with atheris.instrument_imports(include=["waystation"], exclude=others):
        target = entry.build(folder)
        for seed in target.seeds:
            target.run(seed)  # for what is imported late
            (corpus / sha1(seed).hexdigest()).write_bytes(seed)
    gc.freeze()
    options = {}
    if swap := SWAPS.get(entry.syntax):
        chance = random.Random()

        def mutate(data, max_length, seed):
            swapped = swap(data, chance) if seed % 3 == 0 else None
            return swapped[:max_length] if swapped else atheris.Mutate(data, max_length)

        options["custom_mutator"] = mutate
    atheris.Setup([sys.argv[0], str(corpus), *flags], target.run, **options)
    atheris.Fuzz()


def follow_up(entry, folder, corpus):
    target, chance = entry.build(folder), random.Random()
    inputs = [each.read_bytes() for each in sorted(corpus.iterdir())]
    latest, end = Path(f"{corpus}-stretched"), time.process_time() + _STRETCHING_SECONDS
    signal.signal(signal.SIGVTALRM, signal.default_int_handler)  # for a traceback of a hang
    costs = []
    for _ in range(_STRETCHED_INPUTS):
        model = chance.choice(chance.choice([inputs, target.seeds]))
        latest.write_bytes(data := stretch(model, entry.syntax, entry.stretch_to, chance))
        signal.setitimer(signal.ITIMER_VIRTUAL, SECONDS_FOR_AN_INPUT)
        began = time.process_time()
        target.run(data)
        costs.append(time.process_time() - began)
        assert resource.getrusage(resource.RUSAGE_SELF).ru_maxrss < MEGABYTES * 1024
        if time.process_time() > end:
            break
    signal.setitimer(signal.ITIMER_VIRTUAL, 0)
    latest.unlink()
    print(f"stretched {len(costs)} inputs, and the slowest took {max(costs):.2f} s")
    if target.keep:
        target.keep(folder, [*filter(None, map(target.run, inputs))])
    target.close()


def main(name, corpus, *flags):
    # libFuzzer exits without unwinding, so the run's next process removes the folder.
    memory = "/dev/shm" if os.access("/dev/shm", os.W_OK) else tempfile.gettempdir()
    folder = Path(memory, f"waystation-fuzz-{os.getppid()}")
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir(0o700)
    try:
        if flags:
            search(TARGETS[name], folder, Path(corpus), flags)
        else:
            follow_up(TARGETS[name], folder, Path(corpus))
    finally:
        shutil.rmtree(folder)


if __name__ == "__main__":
    main(*sys.argv[1:])
