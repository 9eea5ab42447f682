"""What a user waits for: whole commands on the Alzheimer model, warm, as the median of five runs.

python benchmarks/commands.py  (about a minute)
"""

from processes import whole_process

if __name__ == "__main__":
    for command in ("check", "solve", "compile", "train", "report"):
        print(f"{command:8}", whole_process(command, "alzheimer", repeats=5))
