"""The process in which a user's function runs. The call comes on stdin, and the answer goes to stdout."""

import json
import os
import pickle
import pkgutil
import sys
import traceback
from collections.abc import Coroutine
from pathlib import Path
from typing import Any

_ANSWER_KEPT = 200_000  # characters, which is more than can be captured


def _called() -> Any:
    function, arguments = pickle.load(sys.stdin.buffer)
    if isinstance(function, str):
        function = pkgutil.resolve_name(function)
    try:
        result = function(**arguments) if isinstance(arguments, dict) else function(*arguments)
    except SystemExit as ending:
        if ending.code:
            raise
        return None
    if isinstance(result, Coroutine):
        import asyncio

        return asyncio.run(result)
    return result


def main() -> None:
    paths, sealed = pickle.load(sys.stdin.buffer)
    sys.path[:] = paths  # the worker's, without which Noeva itself may not be found
    from noeva_dagster.model.errors import cut, describe
    from noeva_dagster.model.placeholders import as_text
    from noeva_dagster.security.sealed_files import Packed, mount

    mount(Path(sys.path[0]), {name: Packed(content) for name, content in sealed.items()})
    with os.fdopen(os.dup(1), "w") as answer:
        os.dup2(2, 1)  # what the function prints is for the log
        try:
            result = _called()
            text = as_text(list(result) if isinstance(result, tuple) else result)
            json.dump({"output": text.strip()[:_ANSWER_KEPT]}, answer)
        except Exception as error:
            traceback.print_exc()
            json.dump({"error": cut(describe(error), 2000)}, answer)


if __name__ == "__main__":
    main()
