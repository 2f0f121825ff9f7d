# Burnish for NVIDIA GPUs. This recipe has never been built or run; docs/install.md says how it is meant to be used.
ARG BASE=nvidia/cuda:13.0.2-devel-ubuntu24.04
FROM ${BASE}

# For example: -DCMAKE_CUDA_ARCHITECTURES=90
ARG CMAKE_OPTIONS=""

# pip fetches the library that reads Parquet. Naming a module fails the build if what it needs was not found.
COPY . /src
RUN apt-get update \
    && DEBIAN_FRONTEND=noninteractive apt-get install -y --no-install-recommends python3-pip \
    && export CCACHE_DISABLE=1 \
    && /src/scripts/build -DBURNISH_TESTS=OFF -DBURNISH_CUDA=ON ${CMAKE_OPTIONS} \
    && cmake --build /src/build --target burnish_codecs burnish_cuda \
    && cmake --install /src/build --prefix /usr/local \
    && rm -rf /src/build /var/lib/apt/lists/*

# Downloads outlive the container if /work is mounted.
ENV HF_HOME=/work/.cache/huggingface
WORKDIR /work
ENTRYPOINT ["burnish"]
CMD ["doctor", "--device", "cuda"]
