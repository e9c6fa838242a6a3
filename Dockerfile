# The images in which mgx-bisect builds and replays MIGraphX. The tool picks the stage and passes
# the arguments. It builds through the Docker SDK, so nothing here may need BuildKit.
ARG BASE_IMAGE=debian:13

# Builds without the GPU target. Debian 13's packages stand in for the pinned dependencies.
FROM ${BASE_IMAGE} AS host
RUN apt-get update && DEBIAN_FRONTEND=noninteractive apt-get install -y --no-install-recommends \
        binutils ca-certificates ccache clang cmake g++ git lld make ninja-build python3 \
        libhalf-dev libmsgpack-cxx-dev libprotobuf-dev libsqlite3-dev \
        nlohmann-json3-dev protobuf-compiler rocm-cmake \
    && rm -rf /var/lib/apt/lists/*
# Before f5df0044f4 MIGraphX includes <half/half.hpp>; Debian has the header without the folder.
# Before cd0629973f it wants a package and target named msgpackc-cxx; Debian's is msgpack-cxx.
RUN mkdir -p /usr/include/half /usr/local/lib/cmake/msgpackc-cxx \
    && ln -sf ../half.hpp /usr/include/half/half.hpp \
    && printf '%s\n' \
        'if(NOT TARGET msgpackc-cxx)' \
        '  add_library(msgpackc-cxx INTERFACE IMPORTED)' \
        '  target_compile_definitions(msgpackc-cxx INTERFACE MSGPACK_NO_BOOST)' \
        'endif()' > /usr/local/lib/cmake/msgpackc-cxx/msgpackc-cxx-config.cmake
ENV CC=clang CXX=clang++

# Each stage below is a layer: the tool passes the image so far as BASE_IMAGE.

# Behind a proxy that inspects TLS, downloads need the authorities that SSL_CERT_FILE names.
FROM ${BASE_IMAGE} AS trust
USER root
COPY authorities.crt /etc/ssl/authorities.crt
RUN mkdir -p /etc/apt/apt.conf.d \
    && echo 'Acquire::https::CaInfo "/etc/ssl/authorities.crt";' > /etc/apt/apt.conf.d/99authorities
ENV SSL_CERT_FILE=/etc/ssl/authorities.crt PIP_CERT=/etc/ssl/authorities.crt \
    CURL_CA_BUNDLE=/etc/ssl/authorities.crt GIT_SSL_CAINFO=/etc/ssl/authorities.crt

# For the Python module without the GPU target. 3.10 is the newest Python that every supported commit
# looks for, and Debian 13 lacks it, so it comes from conda-forge. Only the interpreter goes on PATH:
# CMake would take the rest of that prefix for the system's libraries.
FROM ${BASE_IMAGE} AS python
RUN apt-get update && DEBIAN_FRONTEND=noninteractive apt-get install -y --no-install-recommends \
        pybind11-dev python3-pip \
    && rm -rf /var/lib/apt/lists/* \
    && python3 -m pip install --no-cache-dir --target /tmp/installer 'py-rattler>=0.15,<1' \
    && PYTHONPATH=/tmp/installer python3 -c "import asyncio, os, rattler; \
found = asyncio.run(rattler.solve(['conda-forge'], ['python 3.10.*', 'pip'], \
virtual_packages=rattler.VirtualPackage.detect())); \
asyncio.run(rattler.install(found, '/opt/python', show_progress=False)); os._exit(0)" \
    && rm -rf /tmp/installer /root/.cache \
    && for name in python python3 python3.10; do ln -s /opt/python/bin/python3.10 /usr/local/bin/$name; done \
    && printf '#!/bin/sh\nexec /opt/python/bin/python3.10-config "$@"\n' > /usr/local/bin/python3.10-config \
    && chmod +x /usr/local/bin/python3.10-config \
    && ln -s /opt/python/lib/libpython3.10.so.1.0 /usr/local/lib/ && ldconfig

# What a GPU build needs besides ROCm. CMake 4 refuses the projects that older commits pin, and
# hipBLASLt's package needs 3.25.
FROM ${BASE_IMAGE} AS tools
USER root
RUN apt-get update && DEBIAN_FRONTEND=noninteractive apt-get install -y --no-install-recommends \
        build-essential ca-certificates ccache curl git gnupg libatomic1 libnuma-dev libquadmath0 \
        libssl-dev pkg-config python3 python3-dev python3-pip python3-venv zlib1g-dev \
    && rm -rf /var/lib/apt/lists/* \
    && /usr/bin/python3 -m venv /opt/tools \
    && /opt/tools/bin/pip install --no-cache-dir 'cget>=0.2' 'cmake>=3.28,<4' 'ninja>=1.11' \
    && mkdir -p /opt/tools/path \
    && for name in cget cmake ctest ninja; do ln -sf ../bin/$name /opt/tools/path/; done
ENV PATH=/opt/tools/path:${PATH}

# AMD's packages up to ROCm 7.2. The priority keeps Ubuntu's own, older, packages of those names out.
FROM ${BASE_IMAGE} AS rocm-packages
ARG ROCM_VERSION
ARG ROCM_SOURCE
ARG ROCM_KEY
RUN . /etc/os-release && mkdir -p /etc/apt/keyrings \
    && curl -fsSL -o /tmp/key "$ROCM_KEY" && gpg --dearmor < /tmp/key > /etc/apt/keyrings/rocm.gpg \
    && echo "deb [arch=amd64 signed-by=/etc/apt/keyrings/rocm.gpg] $ROCM_SOURCE/$ROCM_VERSION $VERSION_CODENAME main" \
        > /etc/apt/sources.list.d/rocm.list \
    && printf 'Package: *\nPin: release o=repo.radeon.com\nPin-Priority: 600\n' > /etc/apt/preferences.d/rocm \
    && apt-get update && DEBIAN_FRONTEND=noninteractive apt-get install -y \
        half hip-dev hipblas-dev hipblaslt-dev miopen-hip-dev rocblas-dev rocm-cmake rocm-dev \
        rocm-device-libs roctracer-dev \
    && rm -rf /var/lib/apt/lists/* \
    && { [ -e /opt/rocm ] || ln -s /opt/rocm-* /opt/rocm; }
# MIOpen's package may name a librt.so, which glibc 2.34 and later do not have.
RUN sed -i 's|;/usr/lib/x86_64-linux-gnu/librt.so||g' /opt/rocm/lib/cmake/miopen/miopen-targets.cmake

# TheRock's packages, which carry the version and the architecture in their names.
FROM ${BASE_IMAGE} AS rocm-therock
ARG ROCM_VERSION
ARG GPU_ARCH
ARG HEADERS
ARG ROCM_SOURCE
ARG ROCM_KEY
RUN . /etc/os-release && mkdir -p /etc/apt/keyrings \
    && curl -fsSL -o /tmp/key "$ROCM_KEY" && gpg --dearmor < /tmp/key > /etc/apt/keyrings/rocm.gpg \
    && echo "deb [arch=amd64 signed-by=/etc/apt/keyrings/rocm.gpg] $ROCM_SOURCE/$ID$(echo "$VERSION_ID" | tr -d .) stable main" \
        > /etc/apt/sources.list.d/rocm.list \
    && apt-get update && DEBIAN_FRONTEND=noninteractive apt-get install -y $HEADERS \
        $(for part in blas dnn; do \
            echo "amdrocm-$part-host$ROCM_VERSION amdrocm-$part$ROCM_VERSION-$GPU_ARCH"; \
        done) \
    && rm -rf /var/lib/apt/lists/* \
    && for part in amdgcn bin include lib libexec llvm share; do \
        [ -e "/opt/rocm/$part" ] || ln -sfn "core-$ROCM_VERSION/$part" "/opt/rocm/$part"; \
    done

# Debian's own ROCm, under /usr, on top of the host stage. Only Debian unstable has all that MIGraphX
# needs, so ROCm and what it depends on come from there, and the rest stays as the host stage has it.
FROM ${BASE_IMAGE} AS rocm-debian
RUN mirror=$(apt-get indextargets --no-release-info --format '$(REPO_URI)' | grep -v security | head -n 1) \
    && keys=$(ls /usr/share/keyrings/debian-archive-keyring.* | head -n 1) \
    && { apt-get indextargets --no-release-info --format '$(RELEASE)' | grep -qx 'unstable\|sid' \
        || { echo "deb [signed-by=$keys] $mirror unstable main" > /etc/apt/sources.list.d/unstable.list \
            && printf 'Package: *\nPin: release a=unstable\nPin-Priority: 100\n' > /etc/apt/preferences.d/unstable; }; } \
    && echo 'Acquire::Check-Valid-Until "false";' > /etc/apt/apt.conf.d/99unstable \
    && apt-get update && DEBIAN_FRONTEND=noninteractive apt-get install -y --no-install-recommends \
        -o Dpkg::Options::=--force-unsafe-io -t unstable \
        hipcc libamdhip64-dev libhipblas-dev libhipblaslt-dev libhsa-runtime-dev libmiopen-dev \
        librocblas-dev \
    && rm -rf /var/lib/apt/lists/* /var/cache/apt/archives/*.deb
# A later layer may need a package whose library now comes from unstable, so apt may mix the two.
RUN printf '%s\n' 'APT::Solver "3.0";' 'APT::Solver::Strict-Pinning "false";' \
        'APT::Get::allow-downgrades "true";' >> /etc/apt/apt.conf.d/99unstable
# Old commits compile best with the oldest standard library that is here.
RUN clang=$(hipconfig --hipclangpath) && ln -s "$clang" /opt/hip-clang \
    && oldest=$(ls -dv /usr/lib/gcc/*/*/libstdc++.so | head -n 1) \
    && echo "--gcc-install-dir=${oldest%/*}" > "$clang/clang++.cfg"
# Kernels are compiled with every warning as an error, and this clang has more than most commits know.
# ROCM_PATH stays unset: with it, clang would miss Debian's device libraries.
ENV MGX_ROCM=debian CC=/opt/hip-clang/clang CXX=/opt/hip-clang/clang++ \
    HIPRTC_COMPILE_OPTIONS_APPEND=-Wno-everything

# For an image of an installed MIGraphX whose ROCm is not where programs would look for it.
FROM ${BASE_IMAGE} AS rocm-path
ARG ROCM_ROOT
ENV ROCM_PATH=${ROCM_ROOT}

# What an image of an installed MIGraphX needs to compile the virtual GPU, or a case's program.
FROM ${BASE_IMAGE} AS headers
USER root
ARG PACKAGES
RUN apt-get -o Acquire::Check-Valid-Until=false update \
    && DEBIAN_FRONTEND=noninteractive apt-get install -y --no-install-recommends --no-upgrade \
        binutils g++ $PACKAGES

# Makes the ROCm under ROCM_ROOT the toolchain, however it got there.
FROM ${BASE_IMAGE} AS rocm
ARG ROCM_VERSION
ARG ROCM_ROOT
RUN { [ -e "$ROCM_ROOT/llvm/bin" ] || ln -sfn lib/llvm "$ROCM_ROOT/llvm"; } \
    && printf '%s\n' "$ROCM_ROOT/lib" "$ROCM_ROOT/llvm/lib" > /etc/ld.so.conf.d/rocm.conf && ldconfig \
    && "$ROCM_ROOT/llvm/bin/clang++" --version
ENV MGX_ROCM=${ROCM_VERSION} ROCM_PATH=${ROCM_ROOT} PATH=${PATH}:${ROCM_ROOT}/bin \
    CC=${ROCM_ROOT}/llvm/bin/clang CXX=${ROCM_ROOT}/llvm/bin/clang++

# The Python packages that a case asks for. Those in amd.txt must be AMD's builds for this ROCm, which
# the default index would outbid. Up to 7.2 AMD lists plain files, and the lighter builds of torch
# use ROCm's own libraries.
FROM ${BASE_IMAGE} AS packages
USER root
ARG AMD_FILES
ARG AMD_INDEX
ENV PIP_BREAK_SYSTEM_PACKAGES=1 PIP_NO_CACHE_DIR=1 PIP_ROOT_USER_ACTION=ignore
COPY amd.txt requirements.txt /tmp/
RUN cd /tmp && pip="python3 -m pip" \
    && { $pip --version || { apt-get -o Acquire::Check-Valid-Until=false update \
        && DEBIAN_FRONTEND=noninteractive apt-get install -y --no-install-recommends python3-pip; }; } \
    && if [ ! -s amd.txt ] || $pip install --no-index -r amd.txt > /dev/null 2>&1; then true; \
    elif [ -n "$AMD_INDEX" ]; then $pip install --index-url "$AMD_INDEX" -r amd.txt; \
    else $pip download --no-deps --no-index --find-links "$AMD_FILES" -d wheels -r amd.txt \
        && $pip install --find-links "$AMD_FILES" wheels/*.whl && rm -r wheels; \
    fi \
    && $pip install -r requirements.txt \
    && if grep -qi '^torch' amd.txt; then \
        { python3 -c 'import torch' || { apt-get update \
            && DEBIAN_FRONTEND=noninteractive apt-get install -y rocm-libs && ldconfig; }; } \
        && python3 -c 'import torch; assert torch.version.hip, "this torch is not a build for ROCm"'; \
    fi

# From ROCm 7.14, ONNX Runtime's MIGraphX provider has an index of its own.
FROM ${BASE_IMAGE} AS provider
COPY install_provider.py provider.json /tmp/
RUN python3 /tmp/install_provider.py < /tmp/provider.json
