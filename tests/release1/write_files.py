"""How the files in this folder were made. It runs only with release 1 (commit 01e1aa9) installed.

Each checkpoint has four waves of two seeds: one finished, one not begun, and two stopped part
of the way, of which the last is padded.
"""

import dataclasses
import gzip
import tempfile
from pathlib import Path

if __name__ == "__main__":
    from jobs import JOBS, SIZES

    import fedjax_bandits as fb
    from fedjax_bandits.simulation import checkpoint, job, plan, waves

    waves._SEGMENT_SECONDS = 0  # one block at a time

    def play(request, saved, wave, blocks):
        cut = dataclasses.replace(plan.make_plan(request, None), threads=1)
        steps = []

        def count(fraction):
            steps.append(fraction)
            if len(steps) > blocks:
                runner._stop.set()

        runner = waves.WaveRunner(request, cut, saved, count)
        runner._run_wave(wave, 4)

    for name, setting in JOBS.items():
        here = Path(__file__).parent
        fb.save(fb.simulate(*setting(), **SIZES), here / f"{name}.nc", overwrite=True)
        request = job.make_job(*setting(), **SIZES, dtype=None)
        with tempfile.TemporaryDirectory() as folder, request.precision():
            saved = checkpoint.Checkpoint(Path(folder, "work.npz"), request.settings(), 2)
            for wave, blocks in {0: 5, 2: 3, 3: 1}.items():
                play(request, saved, wave, blocks)
            packed = gzip.compress(Path(folder, "work.npz").read_bytes(), mtime=0)
        (here / f"{name}.npz.gz").write_bytes(packed)
