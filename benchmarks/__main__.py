"""Run the speed benchmarks that need no data, each in its own process: `make bench`.

Name some to run only those: `make bench ARGS="reconcile_speed everything"`.
"""

import subprocess
import sys
from pathlib import Path

SPEED = sorted(path.stem for path in Path(__file__).parent.glob("*_speed.py"))

for name in sys.argv[1:] or [*SPEED, "everything", "scale"]:
    print(f"\n## {name}", flush=True)
    subprocess.run([sys.executable, "-m", f"benchmarks.{name}"], check=True)
