"""python -m bench NAME [OPTIONS]"""

import ast
import runpy
import sys
from pathlib import Path

sources = {path.stem: path.read_text() for path in sorted(Path(__file__).parent.glob("[a-z]*.py"))}
benchmarks = {name: source for name, source in sources.items() if '__name__ == "__main__"' in source}

if len(sys.argv) < 2 or sys.argv[1] not in benchmarks:
    summaries = {
        name: ast.get_docstring(ast.parse(source)).split("\n")[0] for name, source in benchmarks.items()
    }
    sys.exit("\n".join([__doc__, "", *(f"  {name:<12}{summary}" for name, summary in summaries.items())]))
runpy.run_module(f"bench.{sys.argv.pop(1)}", run_name="__main__", alter_sys=True)
