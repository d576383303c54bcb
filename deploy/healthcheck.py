"""The image's health check: exits with 0 if the server in this container is ready."""

import http.client
import os
import ssl
import sys

port = os.environ.get("FWFM_PORT", "")
address = f"127.0.0.1:{port if port.isdigit() else 8000}"
if os.environ.get("FWFM_SSL_CERTFILE"):
    # The certificate names the service, not loopback, and nothing secret is sent.
    server = http.client.HTTPSConnection(address, context=ssl._create_unverified_context())
else:
    server = http.client.HTTPConnection(address)
server.request("GET", "/health/ready")
sys.exit(server.getresponse().status != 200)
