# From the repository's root:
#   docker build -f examples/ansible/Dockerfile --target base -t truce-ansible-operator .
#   docker build -f examples/ansible/Dockerfile -t memcached-operator .
FROM golang:1.26 AS build
WORKDIR /src
# The whole checkout, as go.work joins the command to the library.
COPY . .
RUN --mount=type=cache,target=/go/pkg/mod --mount=type=cache,target=/root/.cache/go-build \
    CGO_ENABLED=0 go build -trimpath -o /out/truce ./cmd/truce

# The user, folder and entry point of operator-sdk's ansible-operator image.
FROM debian:12-slim AS base
RUN apt-get update \
 && apt-get install -y --no-install-recommends ansible python3-kubernetes python3-jsonpatch python3-requests ca-certificates tini \
 && rm -rf /var/lib/apt/lists/* \
 && useradd --uid 1001 --gid 0 --home-dir /opt/ansible --create-home ansible \
 && install -d -o 1001 -g 0 /opt/ansible/.ansible \
 && mkdir -p /etc/ansible \
 && printf '[defaults]\nroles_path = /opt/ansible/roles\n' >/etc/ansible/ansible.cfg \
 && ln -s truce /usr/local/bin/ansible-operator
COPY --from=build /out/truce /usr/local/bin/
ENV HOME=/opt/ansible LANG=C.UTF-8
USER 1001
WORKDIR /opt/ansible
ENTRYPOINT ["/usr/bin/tini", "--", "/usr/local/bin/ansible-operator", "run", "--watches-file=./watches.yaml", "--runner-dir=/tmp/ansible-operator/runner"]

# All that an operator's own Dockerfile needs.
FROM base
ENV ANSIBLE_GATHERING=explicit
COPY examples/ansible/watches.yaml /opt/ansible/watches.yaml
COPY examples/ansible/roles /opt/ansible/roles
