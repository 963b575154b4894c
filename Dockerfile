# Targets: viewer (the default) and live. See docs/dashboard.md.
# .ci/installs reads this file, and carries out the viewer's steps without a Docker engine.

FROM python:3.11-slim AS wheel
COPY . /opt/probescope/source
RUN python -m venv /opt/probescope/builder \
    && /opt/probescope/builder/bin/pip wheel --no-deps --wheel-dir /opt/probescope/wheel /opt/probescope/source

FROM python:3.11-slim AS viewer
COPY --from=wheel /opt/probescope/wheel /opt/probescope/wheel
COPY constraints.txt /opt/probescope/constraints.txt
RUN python -m venv /opt/probescope/venv \
    && /opt/probescope/venv/bin/pip install --no-cache-dir --constraint /opt/probescope/constraints.txt /opt/probescope/wheel/*.whl \
    && mkdir -p /results
ENV PATH=/opt/probescope/venv/bin:$PATH
USER 10001:10001
EXPOSE 8501
HEALTHCHECK --start-period=60s CMD ["python", "-c", "import http.client as c; s = c.HTTPConnection('127.0.0.1', 8501, timeout=20); s.request('GET', '/health'); assert s.getresponse().status == 200"]
ENTRYPOINT ["probescope", "serve", "/results", "--read-only", "--host", "0.0.0.0", "--port", "8501"]
CMD ["--example"]

FROM viewer AS live
USER root
# From PyPI, torch would bring 3 GB of CUDA libraries.
RUN pip install --no-cache-dir --constraint /opt/probescope/constraints.txt --index-url https://download.pytorch.org/whl/cpu torch \
    && pip install --no-cache-dir --constraint /opt/probescope/constraints.txt "$(echo /opt/probescope/wheel/*.whl)[model]" \
    && groupadd --gid 10001 probescope \
    && useradd --uid 10001 --gid 10001 --create-home --home-dir /models probescope
USER 10001:10001
VOLUME /models
ENTRYPOINT ["probescope", "serve", "/results", "--read-only", "--live", "--host", "0.0.0.0", "--port", "8501"]
CMD ["--example"]

FROM viewer
