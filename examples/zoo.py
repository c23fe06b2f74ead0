"""Train with the RL Baselines3 Zoo and privgym's configuration for it, and audit the run.

python examples/zoo.py [SEED]
"""

import subprocess
import sys
import tempfile
from pathlib import Path

import privgym

with tempfile.TemporaryDirectory() as logs:
    options = {
        "--algo": "ppo",
        "--env": "privgym/PublicSearch-v0",
        "--conf-file": "privgym.agents.zoo",
        "--gym-packages": "privgym",
        "--log-folder": logs,
        "--seed": sys.argv[1] if len(sys.argv) > 1 else "0",
        "--eval-freq": "-1",
        "--num-threads": "1",
    }
    command = [sys.executable, "-m", "rl_zoo3.train", *(word for pair in options.items() for word in pair)]
    subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
    (run,) = Path(logs, "ppo").iterdir()
    print(privgym.audit(privgym.load_model(run, trust=True)))  # Loading it runs code, but the run is our own.
