#!/bin/sh
# Find a Python that can run the worker, whichever one the job has selected for itself.

# It prints the interpreter behind any shim or virtual environment, which could change PATH or lie in the checkout.
resolve='import os, sys; sys.version_info < (3, 11) or print(os.path.realpath(sys.executable))'
has_pip='import pip'

for candidate in python3 "${RUNNER_TOOL_CACHE-}"/Python/3.*/*/bin/python3 \
    python3.14 python3.13 python3.12 python3.11 /usr/bin/python3 /usr/local/bin/python3 /opt/homebrew/bin/python3; do
    python=$("$candidate" -ISc "$resolve" 2>/dev/null)
    if [ -n "$python" ] && "$python" -Ic "$has_pip" 2>/dev/null; then
        exec "$python" -ISBc 'import sys; sys.path.append(sys.argv[1]); from actions.install import main; main()' \
            "$GITHUB_ACTION_PATH"
    fi
done

# What setup-python fetches is built for the host, and seldom starts in a container.
if [ "$(id -u)" = 0 ] && command -v apt-get >/dev/null; then
    step="- run: apt-get update && apt-get install -y git python3 python3-pip"
elif [ "$(id -u)" = 0 ] && command -v apk >/dev/null; then
    step="- run: apk add git python3 py3-pip"
else
    step="- uses: actions/setup-python@v6%0A  with:%0A    python-version: '3.13'"
fi
echo "::error title=remote-child::This job has no Python 3.11 or later with pip. \
Use an image that has one, or add before the checkout:%0A%0A$step"
exit 78
