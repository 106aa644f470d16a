FROM python:3.11-slim AS build
WORKDIR /source
COPY requirements.lock .
RUN python -m venv /tools && /tools/bin/pip install --no-cache-dir --require-hashes -r requirements.lock \
    && /tools/bin/pip wheel --no-cache-dir --require-hashes -r requirements.lock --wheel-dir /wheels
COPY . .
# Installing from the locked wheels alone keeps their versions and leaves the development tools behind.
RUN /tools/bin/pip wheel --no-deps --no-build-isolation --wheel-dir /dist . \
    && python -m venv /app && /app/bin/pip install --no-index --find-links /wheels /dist/*.whl

FROM python:3.11-slim
# A new volume takes its owner from the folder that it is mounted on.
RUN useradd --uid 10001 --no-create-home tenancy \
    && install -d -o tenancy -g tenancy \
        /volumes/keys /volumes/portal /volumes/worker /volumes/gateway /volumes/litellm \
        /volumes/postgres /volumes/redis /volumes/vault /volumes/nginx \
        /var/lib/tenancy-admin/state /var/lib/tenancy-admin/gateway
COPY --from=build /app /app
ENV PATH=/app/bin:$PATH PYTHONUNBUFFERED=1
USER 10001
WORKDIR /var/lib/tenancy-admin
CMD ["tenancy-admin", "--help"]
