# Burnish for AMD GPUs. This recipe has never been built or run; docs/install.md says how it is meant to be used.
ARG BASE=rocm/dev-ubuntu-24.04:7.2.4-complete
FROM ${BASE}

# For example: -DCMAKE_HIP_ARCHITECTURES=gfx1151
ARG CMAKE_OPTIONS=""

# pip fetches the library that reads Parquet. Naming a module fails the build if what it needs was not found.
COPY . /src
RUN apt-get update \
    && DEBIAN_FRONTEND=noninteractive apt-get install -y --no-install-recommends python3-pip \
    && export CCACHE_DISABLE=1 \
    && /src/scripts/build -DBURNISH_TESTS=OFF -DBURNISH_HIP=ON ${CMAKE_OPTIONS} \
    && cmake --build /src/build --target burnish_codecs burnish_hip \
    && cmake --install /src/build --prefix /usr/local \
    && rm -rf /src/build /var/lib/apt/lists/*

# Downloads outlive the container if /work is mounted.
ENV HF_HOME=/work/.cache/huggingface
WORKDIR /work
ENTRYPOINT ["burnish"]
CMD ["doctor", "--device", "hip"]
