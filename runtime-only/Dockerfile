# cellmill's runtime and server, without the converter. From the top of the repository:
#
#     docker build -f runtime-only/Dockerfile -t cellmill .
FROM python:3.11-slim AS build
ARG EXTRAS=serve,s3,text,compile
COPY . /source
RUN python -m venv /opt/cellmill \
 && /opt/cellmill/bin/pip install --no-cache-dir "/source/runtime-only[${EXTRAS}]"

FROM python:3.11-slim
COPY --from=build /opt/cellmill /opt/cellmill
ENV PATH=/opt/cellmill/bin:$PATH CELLMILL_CACHE=/tmp/cellmill
# A number, so that Kubernetes can tell that it is not root.
USER 65532:65532
EXPOSE 8500 8501
ENTRYPOINT ["cellmill", "serve", "--host=0.0.0.0"]
