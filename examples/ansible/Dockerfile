# From the repository's root:
#   docker build -f examples/ansible/Dockerfile --target truce -t truce .
#   docker build -f examples/ansible/Dockerfile -t memcached-operator .
FROM golang:1.26 AS build
WORKDIR /src
# The whole checkout, as go.work joins the command to the library.
COPY . .
RUN --mount=type=cache,target=/go/pkg/mod --mount=type=cache,target=/root/.cache/go-build \
    CGO_ENABLED=0 go build -trimpath -o /out/truce ./cmd/truce

# Only the static binary, for other Dockerfiles to copy.
FROM scratch AS truce
COPY --from=build /out/truce /truce

# An operator's own Dockerfile. The first COPY is all that Truce adds to it.
FROM quay.io/operator-framework/ansible-operator:v1.42.3
COPY --from=truce /truce /usr/local/bin/ansible-operator
RUN ansible-galaxy collection install kubernetes.core:3.2.0 \
 && chmod -R ug+rwx ${HOME}/.ansible
ENV ANSIBLE_GATHERING=explicit
COPY examples/ansible/watches.yaml /opt/ansible/watches.yaml
COPY examples/ansible/roles /opt/ansible/roles
