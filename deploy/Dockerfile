# From the repository's root: docker build --file deploy/Dockerfile --tag dsfusion:0.1.0 .
FROM python:3.11-slim AS build
WORKDIR /src
COPY pyproject.toml constraints.txt README.md ./
COPY fusion fusion
COPY workers workers
RUN python -m venv /opt/dsfusion \
    && /opt/dsfusion/bin/pip install --no-cache-dir --constraint constraints.txt '.[mqtt]'
# The kernels are compiled for the plainest CPU of the architecture, so they run on every other.
# With -P it is the installed package that compiles, and not the copy in this folder.
RUN NUMBA_CPU_NAME=generic NUMBA_CACHE_DIR=/opt/dsfusion/kernels \
    /opt/dsfusion/bin/python -P -m workers.daemon.precompile

FROM python:3.11-slim
COPY --from=build /opt/dsfusion /opt/dsfusion
# Only what the service does not use, such as `fit`, compiles later, into this volume.
RUN install -d -o 10001 -g 10001 /var/cache/dsfusion /var/lib/dsfusion
VOLUME /var/cache/dsfusion
ENV PATH=/opt/dsfusion/bin:$PATH
ENV NUMBA_CPU_NAME=generic
ENV DSFUSION_PREBUILT_KERNELS=/opt/dsfusion/kernels
ENV NUMBA_CACHE_DIR=/var/cache/dsfusion
ENV DSFUSION_CONFIG=/etc/dsfusion/dsfusion.toml
ENV DSFUSION_HISTORY_PATH=/var/lib/dsfusion/history
USER 10001:10001
EXPOSE 8080 9464
ENTRYPOINT ["dsfusion"]
CMD ["worker", "--metrics-host", "0.0.0.0"]
