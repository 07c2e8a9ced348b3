# From the repository's root: docker build --file deploy/Dockerfile --tag dsfusion:0.1.0 .
FROM python:3.11-slim AS build
WORKDIR /src
COPY pyproject.toml constraints.txt README.md ./
COPY fusion fusion
COPY workers workers
RUN python -m venv /opt/dsfusion \
    && /opt/dsfusion/bin/pip install --no-cache-dir --constraint constraints.txt '.[mqtt]'

FROM python:3.11-slim
COPY --from=build /opt/dsfusion /opt/dsfusion
# Compiled kernels suit only the CPU that made them, so the first start compiles into a volume.
RUN install -d -o 10001 -g 10001 /var/cache/dsfusion /var/lib/dsfusion
VOLUME /var/cache/dsfusion
ENV PATH=/opt/dsfusion/bin:$PATH
ENV NUMBA_CACHE_DIR=/var/cache/dsfusion
ENV DSFUSION_CONFIG=/etc/dsfusion/dsfusion.toml
ENV DSFUSION_HISTORY_PATH=/var/lib/dsfusion/history
USER 10001:10001
EXPOSE 8080 9464
ENTRYPOINT ["dsfusion"]
CMD ["worker", "--metrics-host", "0.0.0.0"]
