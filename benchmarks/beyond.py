"""Ten times the large run, in 4 GB. It needs about 45 GB of disk."""

import hashlib
import shutil

from benchmarks.measure import SAMPLE, made_once, noeva_run, require_same_bytes, same_names
from benchmarks.statements import statements

ROWS, TIMES, LIMIT = 10_000_000, 10, 4


def _copies(as_one_file):
    def make(folder):
        for copy in range(TIMES):
            for file in sorted(statements(ROWS, 1_000).glob("*.csv")):
                text = file.read_bytes().replace(b" rif ", b" ri%d " % copy)
                with (folder / ("all.csv" if as_one_file else f"{copy}-{file.name}")).open("ab") as target:
                    target.write(text.partition(b"\n")[2] if target.tell() else text)

    return made_once(f"statements-{ROWS * TIMES}{'-one-file' if as_one_file else ''}", make)


def beyond(bench):
    text = SAMPLE.read_text().replace("action: read", "action: read\n    max_size: 10GB")
    (limited := bench.scratch / "limited.yaml").write_text(f"memory_limit: {LIMIT}GB\n{text}")

    def timed(title, definition, source):
        shutil.rmtree(bench.scratch / "home/store/runs/movimenti_per_conto", ignore_errors=True)
        measured = bench.time(lambda out: noeva_run(definition, input=source, output=out, max_records=ROWS * TIMES))
        print(f"  {title}: {measured}", flush=True)
        return measured

    print("\nBeyond memory")
    usual = [timed("10 million rows", SAMPLE, statements(ROWS, 1_000)) for _ in range(3)]
    batched = timed("the same, with the limit", limited, statements(ROWS, 1_000))
    require_same_bytes(same_names(usual[0].output, batched.output))
    digests = set()
    for title, source in (("100 million rows in 200 files", _copies(False)), ("in one file", _copies(True))):
        large = timed(title, limited, source)
        files = sorted(large.output.iterdir())
        digests.add(tuple(hashlib.sha256(file.read_bytes()).digest() for file in files))
        assert sum(file.stat().st_size for file in files) == sum(
            TIMES * file.stat().st_size - (TIMES - 1) * len("conto;data;descrizione;importo\n")
            for file in batched.output.iterdir()
        )
        shutil.rmtree(large.output)
        bench.target(f"{title}, peak GB", large.gigabytes, LIMIT)
        bench.target(f"{title}, time per row", large.seconds / TIMES / sorted(run.seconds for run in usual)[1], 1.5)
    assert len(digests) == 1, "the outputs differ"
