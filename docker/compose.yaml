name: mmdet-ext

x-training: &training
  user: ${HOST_USER:-trainer}
  shm_size: 8gb # data loaders pass batches through shared memory
  volumes:
    - ${DATA:-../data}:/project/data:ro
    - ../configs:/project/configs:ro
    - ../work_dirs:/project/work_dirs

services:
  cpu:
    <<: *training
    build:
      context: ..
      dockerfile: docker/Dockerfile

  cuda:
    <<: *training
    build:
      context: ..
      dockerfile: docker/Dockerfile
      args:
        BUILD_BASE: nvidia/cuda:13.0.0-devel-ubuntu24.04
        RUN_BASE: ubuntu:24.04
        CUDA: "yes"
        TORCH_CUDA_ARCH_LIST: ${TORCH_CUDA_ARCH_LIST:-7.5;8.0;9.0+PTX}
    deploy:
      resources:
        reservations:
          devices:
            - { driver: nvidia, count: all, capabilities: [gpu] }
