"""Reserve an estimate, do the work and settle for the true cost, three times.

It needs a server on the policy of docs/recipes/reservations.md.
"""

import sys

from headgate import Headgate


def generate() -> int:
    return 25


def call(url: str, team: str) -> str:
    headgate = Headgate(url, timeout=2, on_failure="deny")
    answer = headgate.check(attrs={"team": team, "estimate": 60}, reserve=True)
    if not answer.allowed:
        return f"refused: {answer.reason}"
    used = 0
    try:
        used = generate()
    finally:
        headgate.settle(answer, {"tokens": used})
    return f"used {used}"


if __name__ == "__main__":
    for _ in range(3):
        print(call(sys.argv[1] if len(sys.argv) > 1 else "http://127.0.0.1:8081", "python"))
