# The CPU image as it stands; the CUDA image with the arguments in compose.yaml.
ARG BUILD_BASE=debian:bookworm-slim
ARG RUN_BASE=debian:bookworm-slim

FROM ${BUILD_BASE} AS build
RUN apt-get update \
 && apt-get install --yes --no-install-recommends ca-certificates g++ python3-dev python3-venv
RUN python3 -m venv /opt/venv
ENV PATH=/opt/venv/bin:${PATH} PIP_NO_CACHE_DIR=1
COPY docker/requirements.lock /source/
RUN pip install --no-deps --requirement /source/requirements.lock

# No GPU is visible during a build, so the CUDA image names its architectures.
ARG CUDA=no
ARG TORCH_CUDA_ARCH_LIST=
COPY tools/install_mmcv.py /source/
RUN python /source/install_mmcv.py --cuda ${CUDA}

COPY . /source/plugin/
RUN pip install --no-deps --no-build-isolation /source/plugin && pip check

# torch's wheels bring the CUDA libraries, so this stage needs no toolkit.
FROM ${RUN_BASE}
RUN apt-get update \
 && apt-get install --yes --no-install-recommends ca-certificates python3 \
 && rm -rf /var/lib/apt/lists/* \
 && useradd --uid 10001 trainer \
 && install --directory --mode 1777 /project /project/work_dirs
COPY --from=build /opt/venv /opt/venv
COPY configs /project/configs
ENV PATH=/opt/venv/bin:${PATH} HOME=/project/work_dirs USER=trainer
USER trainer
WORKDIR /project
CMD ["python", "-m", "mmdet_ext.cli.demo", "configs/atss/atss_demo.py"]
