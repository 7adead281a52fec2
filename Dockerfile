FROM python:3.15-slim

# The CPU build of PyTorch is a tenth of the size of the CUDA build.
# The gpu profile of docker-compose.yml sets TORCH_INDEX to PyPI, which has the CUDA build.
ARG TORCH_INDEX=https://download.pytorch.org/whl/cpu
# Triton compiles its kernel launcher with a C compiler.
RUN case "$TORCH_INDEX" in */cpu) ;; *) \
    apt-get update && apt-get install -y --no-install-recommends gcc libc6-dev \
    && rm -rf /var/lib/apt/lists/* ;; esac
RUN pip install --no-cache-dir --index-url "$TORCH_INDEX" torch
COPY . /src
RUN pip install --no-cache-dir /src \
    && useradd --uid 1000 --create-home stimlab \
    && install -d -o stimlab /ensembles

USER stimlab
WORKDIR /home/stimlab
CMD ["stimlab", "--help"]
