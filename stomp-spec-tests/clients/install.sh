#!/usr/bin/env bash
# Installs the clients that come from PyPI and npm into this folder.
# The others are Debian packages: ruby-stomp libnet-stomp-perl php-cli php-stomp telnet.
set -euo pipefail
cd "$(dirname "$0")"

python3 -m venv .venv
.venv/bin/pip install --quiet --requirement requirements.txt
# django-stomp needs an older stomp.py.
python3 -m venv .venv-django
.venv-django/bin/pip install --quiet --requirement requirements-django.txt
npm ci --ignore-scripts --no-audit --no-fund
