# From the repository's root: docker build -f deploy/relay/Dockerfile -t remote-child-relay .
FROM python:3.13-slim AS build
COPY . /source
RUN python -m venv /opt/remote-child && /opt/remote-child/bin/pip install --no-cache-dir /source

FROM python:3.13-slim
COPY --from=build /opt/remote-child /opt/remote-child
RUN useradd --uid 10001 relay && install -d -o relay -m 0700 /data
USER relay
VOLUME /data
EXPOSE 8741
ENTRYPOINT ["/opt/remote-child/bin/remote-child-relay", "--listen", "0.0.0.0:8741", "--data", "/data"]
