FROM python:3.14-slim-bookworm AS base
# PoCL depends on all of Clang. The paths left out serve only C and C++ programs.
RUN printf 'path-exclude %s\n' '/usr/include/*' '/usr/lib32/*' '/usr/lib/llvm-*/lib/clang/*/lib/*' '*Polly*' \
        '*/libclang-[0-9]*' '*/lib*san.*' '*/libstdc++*.a' > /etc/dpkg/dpkg.cfg.d/barcast \
    && apt-get update \
    && apt-get install -y --no-install-recommends pocl-opencl-icd \
    && rm -rf /var/lib/apt/lists/* /etc/dpkg/dpkg.cfg.d/barcast

FROM base AS build
RUN python3 -m venv --without-pip /opt/barcast
WORKDIR /source
# The dependencies get a layer of their own. PoCL takes the place of Intel's runtime.
COPY pyproject.toml constraints.txt ./
RUN python3 -c "import tomllib; project = tomllib.load(open('pyproject.toml', 'rb'))['project']; \
print(*project['dependencies'], *project['optional-dependencies']['postgres'], sep='\n')" \
        | grep -v '^intel-' > requirements.txt \
    && pip --python /opt/barcast install --no-cache-dir --constraint constraints.txt --requirement requirements.txt
COPY . .
RUN pip --python /opt/barcast install --no-cache-dir --no-deps .

FROM base
# NVIDIA's container toolkit mounts the driver's library, but not the file that tells OpenCL about it.
RUN mkdir -p /etc/OpenCL/vendors && echo libnvidia-opencl.so.1 > /etc/OpenCL/vendors/nvidia.icd \
    && useradd --uid 10001 --user-group --no-log-init --home-dir /data --shell /usr/sbin/nologin barcast \
    && install -d -m 700 -o barcast -g barcast /data
COPY --from=build /opt/barcast /opt/barcast
ENV PATH=/opt/barcast/bin:$PATH \
    BARCAST_HOST=0.0.0.0 \
    BARCAST_PORT=8000 \
    BARCAST_DATA_DIR=/data \
    NVIDIA_DRIVER_CAPABILITIES=compute,utility
USER 10001:10001
WORKDIR /data
VOLUME /data
EXPOSE 8000
# The first start compiles the kernels, which are then kept in the volume.
HEALTHCHECK --interval=10s --timeout=5s --start-period=3m CMD ["python3", "-I", "-c", "import http.client, os, sys; \
server = http.client.HTTPConnection('127.0.0.1', int(os.environ['BARCAST_PORT'])); \
server.request('GET', '/health/ready'); sys.exit(server.getresponse().status != 200)"]
ENTRYPOINT ["barcast"]
CMD ["serve"]
