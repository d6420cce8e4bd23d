"""An ordinary program for the launcher: python -m cachedssl --report -m benchmarks.demo"""

import requests

from .lab import clear_environment, lab

clear_environment()
with lab() as place:
    for _ in range(200):
        response = requests.get(f"https://127.0.0.1:{place['origins'][0]}", verify=place["bundle"])
        response.raise_for_status()
