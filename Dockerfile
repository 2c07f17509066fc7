# Not yet built or run with a Docker engine. See docs/guides/operations.md.
FROM python:3.12-slim AS build
COPY pyproject.toml README.md /source/
COPY gateway /source/gateway
COPY policies /source/policies
RUN python -m venv /opt/gateway \
    && /opt/gateway/bin/pip install --no-cache-dir "/source[postgres,objects,redis]"
# The pinned OPA is one static file. With it in the image, a container downloads nothing.
RUN /opt/gateway/bin/python -c \
    "import shutil; from gateway.policy.programs import find_opa; shutil.copy(find_opa(), '/opt/gateway/bin/opa')"

FROM python:3.12-slim
COPY --from=build /opt/gateway /opt/gateway
RUN useradd --uid 10001 --no-create-home gateway \
    && install --directory --owner gateway --group gateway --mode 700 /srv/gateway
ENV PATH=/opt/gateway/bin:$PATH \
    GATEWAY_SERVER__HOST=0.0.0.0
USER 10001
WORKDIR /srv/gateway
VOLUME /srv/gateway
EXPOSE 8000
# For plain HTTP on the default port. Replace it if the container serves TLS.
HEALTHCHECK --interval=10s --start-period=30s \
    CMD ["python", "-c", "import http.client as h; c = h.HTTPConnection('127.0.0.1', 8000, timeout=5); c.request('GET', '/readyz'); assert c.getresponse().status == 200"]
ENTRYPOINT ["gateway"]
CMD ["serve"]
